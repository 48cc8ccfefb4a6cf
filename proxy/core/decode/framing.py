"""Cuts a reply's bytes into JSON values, whatever its content type claims.

It reads SSE in every legal spelling, JSON lines, one JSON value, and the broken forms between them.
A value comes out as soon as its last line is complete. Only CR and LF end a line, since U+2028
stands raw in real streams. How the bytes are cut into reads makes no difference, and none is
searched twice.
"""

import re
from typing import Any, NamedTuple, TypeAlias

from proxy.core.decode import errors
from proxy.core.model.failure import End, Ending, Failure, over_limit
from proxy.core.model.limits import Limits
from proxy.core.text import jsonio
from proxy.core.text.brackets import Brackets

_BOM = b"\xef\xbb\xbf"
_CR = ord("\r")
_LF = ord("\n")
_DONE = re.compile(r'"?\[\s*DONE\s*\]"?|DONE\b')  # [DONE], also quoted, spaced or bare
_BETWEEN_VALUES = re.compile(r"(?:[\s,]|data:)*")
_KEEP_ALIVES = {"null", "ping", "keep-alive", "keepalive", "heartbeat", '""', '"ping"'}
_CHUNK_EVENTS = {b"", b"message", b"data", b"chunk", b"chat.completion.chunk"}
_MAX_QUOTE_CHARS = 300


class Payload(NamedTuple):
    """One JSON value of the reply."""

    value: Any
    raw: bytes | None  # its bytes, if they are valid JSON on one line
    in_unknown_event: bool = False  # the event has a name that is not known to hold chunks


class Comment(NamedTuple):
    """An SSE comment, without its colon."""

    text: str


class Stray(NamedTuple):
    """A line that belongs to no event, such as one of an error page."""

    text: str


Frame: TypeAlias = Payload | Comment | Stray | Ending


class Framer:
    """Takes one reply's bytes and gives frames. A failure is given as a frame, and not raised."""

    def __init__(self, limits: Limits) -> None:
        self.faults = 0  # frames that a client following the SSE standard would choke on or miss
        self.is_sse = False
        self._limits = limits
        self._frames: list[Frame] = []
        # The current line.
        self._unfinished_line = bytearray()
        self._is_first_line = True
        self._after_cr = False
        # The current event.
        self._event_name = b""
        self._event_has_value = False
        self._last_value: Any = None
        # A value that has begun and not yet ended.
        self._open_value: Brackets | None = None
        self._open_lines: list[str] = []
        self._open_bytes = 0

    @property
    def unparsed_bytes(self) -> int:
        return len(self._unfinished_line) + self._open_bytes

    @property
    def is_between_events(self) -> bool:
        if self._unfinished_line or self._after_cr or self._open_value:
            return False
        return not self._event_name and not self._event_has_value

    def feed(self, data: bytes) -> list[Frame]:
        if self._after_cr and data:  # a CRLF may be cut between two reads
            self._after_cr = False
            data = data.removeprefix(b"\n")
        if not data:
            return []
        last_byte = data[-1]
        self._after_cr = last_byte == _CR
        lines = data.splitlines()
        rest = b""
        if last_byte != _LF and last_byte != _CR:
            rest = lines.pop()
        if lines and self._unfinished_line:
            lines[0] = bytes(self._unfinished_line) + lines[0]
            self._unfinished_line.clear()

        try:
            for line in lines:
                if line or self._open_value:
                    self._read_line(line)
                else:
                    self._end_event()
            if rest:
                self._unfinished_line += rest
                if len(self._unfinished_line) + self._open_bytes > self._limits.max_event_bytes:
                    raise _too_large(self._limits)
        except Failure as failure:
            self._frames.append(failure.detached())
        frames = self._frames
        self._frames = []
        return frames

    def close(self) -> list[Frame]:
        """The body has ended: give out a last frame that lacks its line break."""
        last_line = bytes(self._unfinished_line)
        if _could_become_done(last_line):
            if b"DONE" in last_line:
                return [End.DONE]
            return [_cut_off()]

        self._after_cr = False
        frames = []
        if last_line:
            frames += self.feed(b"\n")
        if self._event_name == b"error" and self._event_has_value:
            frames += self.feed(b"\n")  # only the event's end reports that error
        if frames and self.is_sse and self._event_has_value:
            self.faults += 1  # an SSE client drops an event that no blank line ends
        if self._open_value:
            frames.append(_cut_off())
        return frames

    def _read_line(self, line: bytes) -> None:
        if self._is_first_line:
            self._is_first_line = False
            if line.startswith(_BOM):
                self.faults += 1
                line = line.removeprefix(_BOM)
        if len(line) + self._open_bytes > self._limits.max_event_bytes:
            raise _too_large(self._limits)

        # In plain JSON that is spread over lines, a line may begin with a member's colon.
        in_plain_json = self._open_value and not self.is_sse
        if line.startswith(b"data:"):
            self.is_sse = True
            self._read_data(line[6:] if line.startswith(b"data: ") else line[5:])
        elif line.startswith(b":") and not in_plain_json:
            self._frames.append(Comment(line[1:].decode(errors="replace")))
        elif line.startswith(b"event:"):
            self._event_name = line.removeprefix(b"event:").strip()
        elif line.startswith((b"id:", b"retry:")):
            pass
        elif line.startswith(b"error:"):
            raise errors.from_text(line.removeprefix(b"error:").decode(errors="replace"))
        elif self._open_value and self.is_sse and not line:  # the event ends before its value
            raise _unreadable("".join(self._open_lines))
        elif self._open_value or line.lstrip().startswith((b"{", b"[")):
            self._read_data(line)
        elif line.lstrip().startswith(b"data:"):
            self.faults += 1
            self._read_line(line.lstrip())
        elif not line.strip():
            self._end_event()
        else:
            self._frames.append(Stray(line.decode(errors="replace")))

    def _end_event(self) -> None:
        # An event's name may follow its data.
        if self._event_name == b"error" and self._event_has_value:
            raise errors.from_value(self._last_value)
        self._event_name = b""
        self._event_has_value = False
        self._last_value = None

    def _read_data(self, data: bytes) -> None:
        may_be_one_object = not self._open_value and data.startswith(b"{")
        if may_be_one_object and self._try_value(data, is_one_line=True):
            return
        self._scan(data)

    def _scan(self, data: bytes) -> None:
        """The slow way, for a line that is not exactly one object."""
        # Invalid bytes are kept as surrogates, so that `jsonio.read` still sees them.
        text = data.decode(errors="surrogateescape")
        at = 0
        while True:
            if self._open_value is None:
                start = self._skip_to_value(text, at)
                if start is None:
                    return
                at = start
                self._open_value = Brackets()
            end = self._open_value.feed(text, at)
            self._open_lines.append(text[at:end])
            if end is None:
                self._open_bytes += len(data) + 1  # with the line break
                return
            self._end_open_value()
            at = end

    def _skip_to_value(self, text: str, at: int) -> int | None:
        """Read up to the line's next object or array, and return where it starts, if it has one."""
        while True:
            gap = _BETWEEN_VALUES.match(text, at)
            if gap:
                at = gap.end()
            done = _DONE.match(text, at)
            if not done:
                break
            self._frames.append(End.DONE)
            at = done.end()
        if text.startswith(("{", "["), at):
            return at
        if at < len(text) or not text:
            self._read_non_json(text[at:].strip())
        return None

    def _end_open_value(self) -> None:
        text = "\n".join(self._open_lines)
        is_one_line = len(self._open_lines) == 1
        self._open_value = None
        self._open_lines = []
        self._open_bytes = 0
        if not self._try_value(text.encode(errors="surrogateescape"), is_one_line):
            raise _unreadable(text)

    def _try_value(self, data: bytes, is_one_line: bool) -> bool:
        """Give out `data` as a payload. Return False if it is not one JSON value."""
        try:
            value, valid = jsonio.read(data, self._limits)
        except jsonio.OverLimit as error:
            what = f"{error.what} of the upstream's reply"
            raise over_limit(what, self._limits, error.key) from None
        except ValueError:
            return False
        if self._event_name == b"error":
            raise errors.from_value(value)

        shares_event = self._event_has_value and self.is_sse
        if not valid or shares_event:
            self.faults += 1
        raw = data if valid and is_one_line else None
        in_unknown_event = self._event_name not in _CHUNK_EVENTS
        self._frames.append(Payload(value, raw, in_unknown_event))
        self._event_name = b""
        self._event_has_value = True
        self._last_value = value
        return True

    def _read_non_json(self, text: str) -> None:
        text = jsonio.mend_surrogates(text)
        if self._event_name == b"error" or text.lower().startswith("error"):
            raise errors.from_text(text.removeprefix("error:"))
        is_filler = text in ("", "]") or text.lower() in _KEEP_ALIVES
        if text.startswith(":"):
            self._frames.append(Comment(text[1:]))
        elif not is_filler and self._event_name in _CHUNK_EVENTS:
            raise _unreadable(text)
        self.faults += 1


def _could_become_done(line: bytes) -> bool:
    """Whether an unfinished line reads as `data: [DONE]` so far."""
    if not line.startswith(b"data:"):
        return False
    data = line.removeprefix(b"data:").strip()
    return b"[DONE".startswith(data) or data.startswith(b"[DONE")


def _too_large(limits: Limits) -> Failure:
    return over_limit("an event of the upstream", limits, "max_event_bytes")


def _unreadable(text: str) -> Failure:
    quoted = jsonio.mend_surrogates(text[:_MAX_QUOTE_CHARS])
    message = f"the upstream sent an event that is not JSON: {quoted}"
    return Failure(message, "unreadable_event", quotes=True)


def _cut_off() -> Failure:
    message = "the upstream's reply ended in the middle of an event"
    return Failure(message, "stream_cut", broke_off=True)
