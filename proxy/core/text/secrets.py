"""Masks keys. Servers quote a key that they refuse, in whatever spelling their JSON, URL or page gives it.

A key may be a client's, of any length, so it is never made into a pattern. The text's escapes are undone instead.
"""

import bisect
import html
import re
from array import array
from collections.abc import Iterable, Iterator
from functools import cached_property
from typing import Any, NamedTuple

_SHORTEST = 8  # masking a key such as "none" would damage ordinary words
_ERROR = re.compile(
    rb'"(?:error|error_message|detail)"(?!\s*:\s*null)|^(?:event: ?)?error\b', re.MULTILINE
)
_EVENT_ENDS = (b"\n\n", b"\n\r\n")
_MARK = b"\xff"  # no UTF-8 has this byte
_MARKS = re.compile(_MARK + b"+")
_PLAIN_RUN = re.compile(rb"[\w-]+")  # no spelling escapes these
# The last branch keeps each match short, so that other threads run.
_PIECE = re.compile(
    rb"\\{1,8}u(?P<unicode>[0-9a-fA-F]{4})|\\{1,8}(?P<escaped>[^\\%&])|%(?P<byte>[0-9a-fA-F]{2})"
    rb"|(?P<entity>&#?\w{2,6};)|.[^\\%&]{0,65536}",
    re.DOTALL,
)


class _Key(NamedTuple):
    text: bytes
    sign: bytes  # stands in every spelling of it


class Secrets:
    def __init__(self, keys: Iterable[str] = ()) -> None:
        self.keys = list(keys)

    def __bool__(self) -> bool:
        return bool(self.keys)

    def mask(self, data: bytes) -> bytes:
        """The length stays the same, so that a Content-Length still holds."""
        return self._overwritten(data, b"*")

    def mask_errors(self, data: bytes) -> bytes:
        """For a reply that is passed on unparsed: a model's own words are left alone."""
        error = _ERROR.search(data) if self.keys else None
        if not error:
            return data
        start = max(0, *(data.rfind(end, 0, error.start()) for end in _EVENT_ENDS))
        return data[:start] + self.mask(data[start:])

    def mask_value(self, value: Any) -> Any:
        if isinstance(value, dict):
            return dict(
                zip(map(self.mask_value, value), map(self.mask_value, value.values()), strict=True)
            )
        if isinstance(value, list):
            return list(map(self.mask_value, value))
        if isinstance(value, str) and len(value) >= _SHORTEST:
            marked = self._overwritten(value.encode(errors="surrogatepass"), _MARK)
            return _MARKS.sub(b"***", marked).decode(errors="surrogatepass")
        return value

    def _overwritten(self, data: bytes, filler: bytes) -> bytes:
        suspects = [key for key in self._keys if key.sign in data]
        if not suspects:
            return data
        result = bytearray(data)
        unescaped = _Unescaped(data)
        for key in suspects:
            for start, end in _places(key.text, data, unescaped):
                result[start:end] = filler * (end - start)
        return bytes(result)

    @cached_property
    def _keys(self) -> list[_Key]:
        texts = {key.encode() for key in self.keys if len(key) >= _SHORTEST}
        return [_Key(text, max(_PLAIN_RUN.findall(text), key=len, default=b"")) for text in texts]


class _Unescaped:
    """A text with the escapes of JSON, URLs and HTML undone, and the way back to its places in the original."""

    def __init__(self, data: bytes) -> None:
        text = bytearray()
        self._escape_ends = array("q", [0])  # in `text`
        self._original_ends = array("q", [0])
        for piece in _PIECE.finditer(data):
            text += _meaning(piece)
            if piece.lastgroup:
                self._escape_ends.append(len(text))
                self._original_ends.append(piece.end())
        self.text = bytes(text)

    def original(self, position: int) -> int:
        latest = bisect.bisect_right(self._escape_ends, position) - 1
        return self._original_ends[latest] + position - self._escape_ends[latest]


def _meaning(piece: re.Match[bytes]) -> bytes:
    match piece.lastgroup:
        case "unicode":
            return chr(int(piece["unicode"], 16)).encode(errors="replace")
        case "escaped":
            return piece["escaped"]
        case "byte":
            return bytes([int(piece["byte"], 16)])
        case "entity":
            return html.unescape(piece["entity"].decode()).encode()
        case _:
            return piece[0]


def _places(key: bytes, data: bytes, unescaped: _Unescaped) -> Iterator[tuple[int, int]]:
    for start in _starts(key, data):
        yield start, start + len(key)
    # A key may itself hold what looks like an escape, as cookies do.
    for spelling in {key, _Unescaped(key).text}:
        for start in _starts(spelling, unescaped.text):
            yield unescaped.original(start), unescaped.original(start + len(spelling))


def _starts(needle: bytes, data: bytes) -> Iterator[int]:
    start = data.find(needle)
    while needle and start >= 0:
        yield start
        start = data.find(needle, start + len(needle))
