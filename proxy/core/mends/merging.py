"""Makes one message or one content of several, and keeps all that they say."""

from collections import defaultdict
from typing import Any

from proxy.core.mends.base import without
from proxy.core.model.chunk import REASONING_KEYS
from proxy.core.text.jsonio import Json, as_text

_SEPARATOR = "\n\n"
_TEXT_KEYS = ("content", "refusal", *REASONING_KEYS)


def merge_messages(messages: list[Json]) -> Json:
    if len(messages) == 1:
        return messages[0]

    first_speaker = messages[0].get("name")
    values_by_key: defaultdict[str, list[Any]] = defaultdict(list)
    for message in messages:
        # The merged message has only one `name`, so another speaker's goes into the text.
        if message.get("name") not in (None, first_speaker):
            message = with_name_in_content(message)
        for key, value in message.items():
            values_by_key[key].append(value)
    return {key: _merge_values(key, values) for key, values in values_by_key.items()}


def join_contents(*contents: Any, separator: str = _SEPARATOR) -> Any:
    """One string if all are strings, and else a list of parts. Empty ones are left out."""
    non_empty = [content for content in contents if content]
    if all(isinstance(content, str) for content in non_empty):
        return separator.join(non_empty)
    parts = []
    for content in non_empty:
        if isinstance(content, list):
            parts.extend(content)
        elif isinstance(content, str):
            parts.append({"type": "text", "text": content})
        else:
            parts.append(content)
    return parts


def with_name_in_content(message: Json) -> Json:
    label = f"{as_text(message['name'])}:"
    return without(message, "name") | {"content": join_contents(label, message.get("content"))}


def _merge_values(key: str, values: list[Any]) -> Any:
    """Texts and lists are joined. Of other values, the first that is not empty stands."""
    non_empty = [value for value in values if value]
    if not non_empty:
        return values[0]
    if key in _TEXT_KEYS or isinstance(non_empty[0], list):
        return join_contents(*non_empty)
    return non_empty[0]
