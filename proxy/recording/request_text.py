"""A request, or what mends have changed in one, as text for the inspector."""

import json
from typing import Any

from proxy.core.text import jsonio
from proxy.core.text.jsonio import Json, as_list
from proxy.recording.parts import shortened

_MAX_STRING_CHARS = 2000  # the recording has the rest
_MAX_REQUEST_CHARS = 200_000
_ABSENT = object()


def request_text(body: Json) -> str:
    text = json.dumps(_with_short_strings(body), ensure_ascii=False, indent=2)
    return shortened(text, _MAX_REQUEST_CHARS)


def difference_text(body: Json, other: Json) -> str:
    """The members of `body` that `other` lacks or has otherwise."""
    members = {key: value for key, value in body.items() if other.get(key, _ABSENT) != value}
    for key, value in members.items():
        if isinstance(value, list):
            members[key] = _own_items(value, as_list(other.get(key))) or value
    return request_text(members)


def _own_items(items: list[Any], others: list[Any]) -> list[Any]:
    shared = {jsonio.write(item) for item in others}
    return [item for item in items if jsonio.write(item) not in shared]


def _with_short_strings(value: Any) -> Any:
    # `map` takes no stack frame, as a comprehension would, and requests can be deeply nested.
    if isinstance(value, dict):
        return dict(zip(value, map(_with_short_strings, value.values()), strict=True))
    if isinstance(value, list):
        return list(map(_with_short_strings, value))
    if isinstance(value, str):
        return shortened(value, _MAX_STRING_CHARS)
    return value
