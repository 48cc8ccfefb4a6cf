"""Cuts a reply's bytes into JSON values, whatever its content type claims.

It reads SSE in every legal spelling, JSON lines, one JSON value, and the broken forms between them. A value comes out
as soon as its last line is complete. Only CR and LF end a line, since U+2028 stands raw in real streams. How the
bytes are cut into reads makes no difference, and none is searched twice.
"""

import re
from typing import Any, NamedTuple, TypeAlias

from proxy.core.decode import errors
from proxy.core.model.failure import End, Ending, Failure, over_limit
from proxy.core.model.limits import Limits
from proxy.core.text import jsonio
from proxy.core.text.brackets import Brackets

_BOM = b"\xef\xbb\xbf"
_DONE = re.compile(r'"?\[\s*DONE\s*\]"?|DONE\b')
_BETWEEN_VALUES = re.compile(r"(?:[\s,]|data:)*")
_KEEP_ALIVES = {"null", "ping", "keep-alive", "keepalive", "heartbeat", '""', '"ping"'}
_CHUNK_EVENTS = {b"", b"message", b"data", b"chunk", b"chat.completion.chunk"}


class Payload(NamedTuple):
    value: Any
    raw: bytes | None  # its bytes, if they are valid JSON on one line
    foreign: bool = False  # it came in a named event that is not known to hold chunks


class Comment(NamedTuple):
    text: str


class Stray(NamedTuple):
    """A line that belongs to no event, such as one of an error page."""

    text: str


Frame: TypeAlias = Payload | Comment | Stray | Ending


class Framer:
    def __init__(self, limits: Limits) -> None:
        self.faults = 0  # frames that a client following the SSE standard would choke on or miss
        self.is_sse = False
        self._limits = limits
        self._frames: list[Frame] = []
        self._unfinished_line = bytearray()
        self._at_start = True
        self._after_cr = False
        self._event = b""
        self._event_has_value = False
        self._last_value: Any = None
        # A value that is spread over several lines.
        self._brackets: Brackets | None = None
        self._parts: list[str] = []
        self._size = 0

    @property
    def unparsed_bytes(self) -> int:
        return len(self._unfinished_line) + self._size

    @property
    def is_between_events(self) -> bool:
        return not (
            self._unfinished_line
            or self._brackets
            or self._event
            or self._event_has_value
            or self._after_cr
        )

    def feed(self, data: bytes) -> list[Frame]:
        if self._after_cr and data:
            self._after_cr, data = False, data.removeprefix(b"\n")
        if not data:
            return []
        self._after_cr = data[-1] == 13
        lines = data.splitlines()
        rest = b"" if data[-1] in (10, 13) else lines.pop()
        if lines and self._unfinished_line:
            lines[0] = bytes(self._unfinished_line) + lines[0]
            self._unfinished_line.clear()
        try:
            for line in lines:
                if line or self._brackets:
                    self._line(line)
                else:
                    self._end_event()
            if rest:
                self._unfinished_line += rest
                self._check_size(len(self._unfinished_line))
        except Failure as failure:
            self._frames.append(failure.detached())
        frames, self._frames = self._frames, []
        return frames

    def close(self) -> list[Frame]:
        """The body has ended: give out a last frame that lacks its line break."""
        unfinished = bytes(self._unfinished_line)
        if unfinished.startswith(b"data:") and b"[DONE]".startswith(unfinished[5:].strip()[:5]):
            return [End.DONE] if b"DONE" in unfinished else [self._cut_off()]
        self._after_cr = False
        frames = self.feed(b"\n") if unfinished else []
        frames += self.feed(b"\n") if self._event == b"error" and self._event_has_value else []
        self.faults += self.is_sse and (self._event_has_value and bool(frames))
        return [*frames, self._cut_off()] if self._brackets else frames

    def _line(self, line: bytes) -> None:
        if self._at_start:
            self._at_start = False
            self.faults += line.startswith(_BOM)
            line = line.removeprefix(_BOM)
        if len(line) + self._size > self._limits.max_event_bytes:
            self._check_size(len(line))
        if line.startswith(b"data:"):
            self.is_sse = True
            self._data(line[6:] if line.startswith(b"data: ") else line[5:])
        elif line.startswith(b":") and not (self._brackets and not self.is_sse):
            self._frames.append(Comment(line[1:].decode(errors="replace")))
        elif line.startswith(b"event:"):
            self._event = line[6:].strip()
        elif line.startswith((b"id:", b"retry:")):
            pass
        elif line.startswith(b"error:"):
            raise errors.from_text(line[6:].decode(errors="replace"))
        elif self._brackets and self.is_sse and not line:
            raise self._unreadable("".join(self._parts))
        elif self._brackets or line.lstrip().startswith((b"{", b"[")):
            self._data(line)
        elif line.lstrip().startswith(b"data:"):
            self.faults += 1
            self._line(line.lstrip())
        elif not line.strip():
            self._end_event()
        else:
            self._frames.append(Stray(line.decode(errors="replace")))

    def _end_event(self) -> None:
        if self._event == b"error" and self._event_has_value:  # an event's name may follow its data
            raise errors.from_value(self._last_value)
        self._event, self._event_has_value, self._last_value = b"", False, None

    def _data(self, data: bytes) -> None:
        if self._brackets or not data.startswith(b"{") or not self._value(data, verbatim=True):
            # Invalid bytes ride along as surrogates, so that `jsonio.read` still sees them.
            self._scan(data.decode(errors="surrogateescape"), len(data))

    def _scan(self, text: str, size: int) -> None:
        """The slow way, for a line that is not exactly one value."""
        at = 0
        while True:
            if self._brackets is None:
                gap = _BETWEEN_VALUES.match(text, at)
                at = gap.end() if gap else at
                if done := _DONE.match(text, at):
                    self._frames.append(End.DONE)
                    at = done.end()
                    continue
                if not text.startswith(("{", "["), at):
                    if at < len(text) or not text:
                        self._not_json(text[at:].strip())
                    return
                self._brackets = Brackets()
            end = self._brackets.feed(text, at)
            self._parts.append(text[at:end])
            if end is None:
                self._size += size + 1
                return
            whole, one_line = "\n".join(self._parts), len(self._parts) == 1
            self._brackets, self._parts, self._size, at = None, [], 0, end
            if not self._value(whole.encode(errors="surrogateescape"), verbatim=one_line):
                raise self._unreadable(whole)

    def _value(self, data: bytes, verbatim: bool) -> bool:
        try:
            value, valid = jsonio.read(data, self._limits)
        except jsonio.OverLimit as error:
            raise over_limit(
                f"{error.what} of the upstream's reply", self._limits, error.key
            ) from None
        except ValueError:
            return False
        if self._event == b"error":
            raise errors.from_value(value)
        if not valid or (self._event_has_value and self.is_sse):
            self.faults += 1
        self._event_has_value, self._last_value = True, value
        self._frames.append(
            Payload(value, data if valid and verbatim else None, self._event not in _CHUNK_EVENTS)
        )
        self._event = b""
        return True

    def _not_json(self, text: str) -> None:
        text = jsonio.mend_surrogates(text)
        if self._event == b"error" or text.lower().startswith("error"):
            raise errors.from_text(text.removeprefix("error:"))
        if text.startswith(":"):
            self._frames.append(Comment(text[1:]))
        elif (
            text not in ("", "]")
            and text.lower() not in _KEEP_ALIVES
            and self._event in _CHUNK_EVENTS
        ):
            raise self._unreadable(text)
        self.faults += 1

    def _check_size(self, line_size: int) -> None:
        if line_size + self._size > self._limits.max_event_bytes:
            raise over_limit("an event of the upstream", self._limits, "max_event_bytes")

    @staticmethod
    def _unreadable(text: str) -> Failure:
        message = (
            f"the upstream sent an event that is not JSON: {jsonio.mend_surrogates(text[:300])}"
        )
        return Failure(message, "unreadable_event", quotes=True)

    @staticmethod
    def _cut_off() -> Failure:
        return Failure(
            "the upstream's reply ended in the middle of an event", "stream_cut", broke_off=True
        )
