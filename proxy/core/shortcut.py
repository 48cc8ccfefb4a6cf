"""Lets a healthy stream's tokens skip parsing.

Most events differ from the one before only in their text. Once an event has passed every rule untouched, the next one
with the same bytes around its text needs just two checks: that the text is a valid JSON string, and that the rules
which read text have nothing against it. Any other event takes the full way.
"""

import re

import orjson

from proxy.core.chunk import Chunk
from proxy.core.rules.base import Rule

_CONTENT = re.compile(rb'"content": ?("[^"\\]*(?:\\.[^"\\]*)*")')
_MAX_EVENT_BYTES = 2048


class Shortcut:
    def __init__(self, before: bytes, after: bytes, index: int, readers: list[Rule]) -> None:
        self._before, self._after = before, after
        self._text = slice(len(before), -len(after))
        self._index = index
        self._readers = readers

    @classmethod
    def after(cls, chunk: Chunk, data: bytes, readers: list[Rule]) -> "Shortcut | None":
        """`chunk` has just passed untouched, as the last event in `data`."""
        if not chunk.raw or len(chunk.raw) > _MAX_EVENT_BYTES or chunk.extras or any(chunk.choice_extras.values()):
            return None
        event = chunk.encode()
        found = _CONTENT.search(event)
        if not found or not data.endswith(event) or sum(map(bool, chunk.delta.values())) > 1:
            return None
        before, after = event[: found.start(1)], event[found.end(1) :]
        # With one such key and no escapes to spell another, the match is the delta's content.
        is_certain = (before + after).count(b'"content"') == 1 and b"\\" not in before + after
        return cls(before, after, chunk.index, readers) if is_certain else None

    def takes(self, data: bytes) -> bool:
        """Whether `data` is one whole event that every rule would leave as it is."""
        if not (data.startswith(self._before) and data.endswith(self._after)) or len(data) > _MAX_EVENT_BYTES:
            return False
        spelled = data[self._text]
        try:
            text = orjson.loads(spelled)
        except orjson.JSONDecodeError:
            return False
        if type(text) is not str or not text or spelled[0] != 34 or spelled[-1] != 34:
            return False
        for rule in self._readers:  # noqa: SIM110  (a generator would double the cost)
            if not rule.skim(self._index, text):
                return False
        return True
