"""Masks keys. Servers quote a key that they refuse, in whatever spelling their JSON, URL or page gives it."""

import re
from collections.abc import Iterable
from dataclasses import replace
from functools import cached_property
from typing import Any

from proxy.core.failure import Failure

_SHORTEST = 8  # masking a key such as "none" would damage ordinary words
_ERROR = re.compile(rb'"(?:error|error_message|detail)"(?!\s*:\s*null)|^(?:event: ?)?error\b', re.MULTILINE)
_EVENT_ENDS = (b"\n\n", b"\n\r\n")


class Secrets:
    def __init__(self, keys: Iterable[str] = ()) -> None:
        self.keys = list(keys)

    def __bool__(self) -> bool:
        return bool(self.keys)

    def mask(self, data: bytes) -> bytes:
        """The length stays the same, so that a Content-Length still holds."""
        return self._pattern.sub(lambda found: b"*" * len(found[0]), data) if self.keys else data

    def mask_errors(self, data: bytes) -> bytes:
        """For a reply that is passed on unparsed: a model's own words are left alone."""
        error = _ERROR.search(data) if self.keys else None
        if not error:
            return data
        start = max(0, *(data.rfind(end, 0, error.start()) for end in _EVENT_ENDS))
        return data[:start] + self.mask(data[start:])

    def mask_failure(self, failure: Failure) -> Failure:
        parts = [failure.message, failure.code, failure.type, failure.members]
        if not self.keys or (masked := self._mask_value(parts)) == parts:
            return failure
        return replace(failure, message=masked[0], code=masked[1], type=masked[2], members=masked[3], raw=None)

    def _mask_value(self, value: Any) -> Any:
        if isinstance(value, dict):
            return dict(zip(map(self._mask_value, value), map(self._mask_value, value.values()), strict=True))
        if isinstance(value, list):
            return list(map(self._mask_value, value))
        if isinstance(value, str):
            return self._pattern.sub(b"***", value.encode(errors="surrogatepass")).decode(errors="surrogatepass")
        return value

    @cached_property
    def _pattern(self) -> re.Pattern[bytes]:
        keys = sorted({key for key in self.keys if len(key) >= _SHORTEST}, key=len, reverse=True)
        return re.compile(("|".join("".join(map(_spellings, key)) for key in keys) or "(?!)").encode())


def _spellings(character: str) -> str:
    if character.isalnum() or character in "-_":
        return re.escape(character)
    code = ord(character)
    return rf"(?:\\{{0,7}}{re.escape(character)}|(?i:\\{{1,4}}u{code:04x}|%{code:02x}|&#?\w{{2,6}};))"
