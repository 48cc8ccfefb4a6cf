"""Masks API keys. Servers quote a key that they refuse, escaped as in JSON, a URL or HTML.

A key may be a client's, of any length, so it is never made into a pattern. The text's escapes are
undone instead.
"""

import bisect
import html
import re
from array import array
from collections.abc import Iterable, Iterator
from functools import cached_property
from typing import Any, NamedTuple

_MIN_KEY_CHARS = 8  # masking a key such as "none" would damage ordinary words
_ERROR = re.compile(
    rb'"(?:error|error_message|detail)"(?!\s*:\s*null)'  # a JSON member that is not null
    rb"|^(?:event: ?)?error\b",  # an SSE event's name or field
    re.MULTILINE,
)
_EVENT_ENDS = (b"\n\n", b"\n\r\n")
_PLACEHOLDER = b"\xff"  # no UTF-8 has this byte
_PLACEHOLDERS = re.compile(_PLACEHOLDER + b"+")
_NEVER_ESCAPED = re.compile(rb"[\w-]+")
# An escape has several backslashes where JSON is quoted inside JSON.
_ESCAPE_OR_TEXT = re.compile(
    rb"\\{1,8}u(?P<unicode>[0-9a-fA-F]{4})"
    rb"|\\{1,8}(?P<escaped>[^\\%&])"
    rb"|%(?P<byte>[0-9a-fA-F]{2})"
    rb"|(?P<entity>&#?\w{2,6};)"
    rb"|.[^\\%&]{0,65536}",  # plain text, in bounded matches so that other threads run
    re.DOTALL,
)


class _Key(NamedTuple):
    text: bytes
    plain_part: bytes  # its longest part that reads the same however the key is escaped


class Secrets:
    """The keys that must not reach a client, a log or a recording."""

    def __init__(self, keys: Iterable[str] = ()) -> None:
        self.keys = list(keys)

    def __bool__(self) -> bool:
        return bool(self.keys)

    def mask(self, data: bytes) -> bytes:
        """The length stays the same, so that a Content-Length still holds."""
        return self._overwritten(data, b"*")

    def mask_errors(self, data: bytes) -> bytes:
        """For a reply that is passed on unparsed: a model's own words are left alone."""
        if not self.keys:
            return data
        error = _ERROR.search(data)
        if not error:
            return data
        start = 0  # of the event that has the error
        for event_end in _EVENT_ENDS:
            start = max(start, data.rfind(event_end, 0, error.start()))
        return data[:start] + self.mask(data[start:])

    def mask_value(self, value: Any) -> Any:
        if isinstance(value, dict):
            names = map(self.mask_value, value)
            members = map(self.mask_value, value.values())
            return dict(zip(names, members, strict=True))
        if isinstance(value, list):
            return list(map(self.mask_value, value))
        if isinstance(value, str) and len(value) >= _MIN_KEY_CHARS:
            marked = self._overwritten(value.encode(errors="surrogatepass"), _PLACEHOLDER)
            return _PLACEHOLDERS.sub(b"***", marked).decode(errors="surrogatepass")
        return value

    def _overwritten(self, data: bytes, filler: bytes) -> bytes:
        suspects = [key for key in self._keys if key.plain_part in data]
        if not suspects:
            return data
        result = bytearray(data)
        unescaped = _Unescaped(data)
        for key in suspects:
            for start, end in _spans(key.text, data, unescaped):
                result[start:end] = filler * (end - start)
        return bytes(result)

    @cached_property
    def _keys(self) -> list[_Key]:
        texts = {key.encode() for key in self.keys if len(key) >= _MIN_KEY_CHARS}
        keys = []
        for text in texts:
            plain_part = max(_NEVER_ESCAPED.findall(text), key=len, default=b"")
            keys.append(_Key(text, plain_part))
        return keys


class _Unescaped:
    """A text with the escapes of JSON, URLs and HTML undone, which maps positions back."""

    def __init__(self, data: bytes) -> None:
        text = bytearray()
        self._escape_ends = array("q", [0])  # in `text`
        self._original_ends = array("q", [0])  # of the same escapes, in `data`
        for piece in _ESCAPE_OR_TEXT.finditer(data):
            text += _unescape(piece)
            if piece.lastgroup:
                self._escape_ends.append(len(text))
                self._original_ends.append(piece.end())
        self.text = bytes(text)

    def original_position(self, position: int) -> int:
        last_escape = bisect.bisect_right(self._escape_ends, position) - 1
        distance = position - self._escape_ends[last_escape]
        return self._original_ends[last_escape] + distance


def _unescape(piece: re.Match[bytes]) -> bytes:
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


def _spans(key: bytes, data: bytes, unescaped: _Unescaped) -> Iterator[tuple[int, int]]:
    """The start and end of each place where `data` has the key, escaped or not."""
    for start in _starts(key, data):
        yield start, start + len(key)
    # A key may itself hold what looks like an escape, as cookies do.
    for spelling in {key, _Unescaped(key).text}:
        for start in _starts(spelling, unescaped.text):
            end = start + len(spelling)
            yield unescaped.original_position(start), unescaped.original_position(end)


def _starts(needle: bytes, data: bytes) -> Iterator[int]:
    if not needle:
        return
    start = data.find(needle)
    while start >= 0:
        yield start
        start = data.find(needle, start + len(needle))
