"""Finds the JSON objects and arrays that stand in prose."""

import re
from typing import Any, NamedTuple

from proxy.core.text import jsonio
from proxy.core.text.brackets import Brackets

_OPENER = re.compile(r"[{\[]")
_LOOKS_LIKE_JSON = re.compile(r"""[\[\s]*+\{\s*["']""")


class EmbeddedValue(NamedTuple):
    start: int
    end: int
    value: Any  # None if it looks like JSON, but is cut or invalid


def embedded_values(text: str) -> list[EmbeddedValue]:
    """The outermost ones. Brackets that hold only prose, as in `[see below]`, are passed over."""
    values: list[EmbeddedValue] = []
    at = 0
    while True:
        opener = _OPENER.search(text, at)
        if not opener:
            return values
        start = opener.start()
        end = Brackets().feed(text, start)
        if end is None:
            return [*values, EmbeddedValue(start, len(text), None)]
        written = text[start:end]
        value = jsonio.read_strictly(written)
        if value is not None or _LOOKS_LIKE_JSON.match(written):
            values.append(EmbeddedValue(start, end, value))
        at = end
