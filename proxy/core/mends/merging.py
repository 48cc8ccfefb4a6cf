"""Makes one message of several, and keeps all that they say."""

import itertools
from collections import defaultdict
from typing import Any

from proxy.core.model.chunk import REASONING_KEYS
from proxy.core.text.jsonio import Json, as_text

_GAP = "\n\n"


def merge(run: list[Json]) -> Json:
    if len(run) == 1:
        return run[0]
    speaker, merged = run[0].get("name"), dict[str, Any]()
    run = [each if each.get("name") in (None, speaker) else _signed(each) for each in run]
    given: defaultdict[str, list[Any]] = defaultdict(list)
    for message in run:
        for key, value in message.items():
            given[key].append(value)
    for key, all_values in given.items():
        values = [value for value in all_values if value]
        if not values:
            merged[key] = all_values[0]
        elif key in ("content", "refusal", *REASONING_KEYS) or isinstance(values[0], list):
            merged[key] = _joined(values)
        else:
            merged[key] = values[0]
    return merged


def _signed(message: Json) -> Json:
    """The merged message has the first one's name, so another speaker's goes into the text."""
    content = _joined([f"{as_text(message['name'])}:", message.get("content") or ""])
    return {key: value for key, value in message.items() if key != "name"} | {"content": content}


def _joined(values: list[Any]) -> str | list[Any]:
    if all(isinstance(value, str) for value in values):
        return _GAP.join(values)
    return list(itertools.chain.from_iterable(map(_parts, values)))


def _parts(value: Any) -> list[Any]:
    return (
        value
        if isinstance(value, list)
        else [{"type": "text", "text": value} if isinstance(value, str) else value]
    )
