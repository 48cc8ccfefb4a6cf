"""What a format is made of. A call is a row of parts, and white space may stand before each.

A part is a marker, or a function that reads on. It raises `NoCall` as soon as the text cannot be a call to a declared
tool, so that prose is held no longer than it must be.
"""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TypeAlias

from proxy.core.rules.formats.schema import Schema
from proxy.core.text.jsonio import Json
from proxy.core.text.scanner import Markers, Scanner, Step, markers

MAX_DEPTH = 64  # of a value that is not JSON

_ID = re.compile(r"[\w\-]*")
_ATTRIBUTES = re.compile(r'[\w\s="]*')


class NoCall(ValueError):
    pass


@dataclass
class ParsedCall:
    name: str
    arguments: Json = field(default_factory=dict)
    id: str | None = None


@dataclass
class Reading:
    """One try at one block."""

    text: Scanner
    tools: Mapping[str, Json]
    names: Markers
    has_stopped: Callable[
        [], bool
    ]  # whether it was the model that ended the text, and not a limit or a failure
    calls: list[ParsedCall] = field(default_factory=list)

    @property
    def schema(self) -> Schema:
        """Of the arguments of the latest call."""
        return Schema.of(self.tools[self.calls[-1].name])

    def word(self, *words: str) -> Step[str | None]:
        yield from self.text.span()
        return (yield from self.text.accept(markers(words)))

    def expect(self, *words: str) -> Step[str]:
        if found := (yield from self.word(*words)):
            return found
        raise NoCall

    def sees(self, *words: str) -> Step[bool]:
        self.text.mark()
        found = yield from self.word(*words)
        self.text.rewind()
        return bool(found)

    def is_at_end(self) -> Step[bool]:
        self.text.mark()
        yield from self.text.span()
        following = yield from self.text.peek()
        self.text.rewind()
        return not following

    def up_to(self, marker: str) -> Step[str]:
        pieces: list[str] = []
        if not (yield from self.text.until(markers((marker,)), pieces.append)):
            raise NoCall
        return "".join(pieces)

    def read(self, parts: Sequence["Part"]) -> Step[None]:
        for part in parts:
            yield from self.expect(part) if isinstance(part, str) else part(self)


Part: TypeAlias = str | Callable[[Reading], Step[None]]


@dataclass(frozen=True)
class Format:
    families: str
    call: tuple[Part, ...]
    wrappers: Mapping[str, str] = field(
        default_factory=dict
    )  # what opens a block of calls, and what then closes it
    needs_wrapper: bool = False  # else a call that opens with a marker may stand alone
    bare: str = ""  # how a call that has no marker opens, if it may stand alone
    is_list: bool = False  # the calls may stand in brackets
    trailer: str = ""  # may follow the block

    @property
    def marker(self) -> str:
        return self.call[0] if isinstance(self.call[0], str) else self.bare

    @property
    def openers(self) -> tuple[str, ...]:
        return (
            (*self.wrappers, self.marker)
            if self.marker and not self.needs_wrapper
            else tuple(self.wrappers)
        )

    def read(self, reading: Reading) -> Step[None]:
        """Read one block, from its opener."""
        closer = self.wrappers.get((yield from reading.word(*self.wrappers)) or "")
        in_list = self.is_list and (yield from reading.word("["))
        yield from reading.read(self.call)
        while (yield from self._goes_on(reading, closer, "]" if in_list else closer)):
            yield from reading.read(self.call)
        if in_list:
            yield from reading.expect("]")
        closers = [closer] if closer else [each for each in self.wrappers.values() if each]
        if (yield from reading.sees(*closers)):
            yield from reading.expect(*closers)
        elif (
            closer
            and (yield from reading.is_at_end())
            and not (reading.has_stopped() and closer != "]")
        ):
            raise NoCall
        if self.trailer:
            yield from maybe(self.trailer)(reading)

    def _goes_on(self, reading: Reading, closer: str | None, end: str | None) -> Step[bool]:
        if not (closer or self.bare):
            return False
        if not isinstance(self.call[0], str) and (yield from reading.sees(",", ";")):
            yield from reading.expect(",", ";")
        if self.marker:
            return (yield from reading.sees(self.marker))
        return not (
            (yield from reading.sees(end or "", *self.wrappers)) or (yield from reading.is_at_end())
        )


def name(reading: Reading) -> Step[None]:
    yield from reading.text.span()
    if not (found := (yield from reading.text.accept(reading.names))):
        raise NoCall
    reading.calls.append(ParsedCall(found))


def call_id(keep_as: str = "") -> Part:
    """Kimi's template names a past call only by its id, so that one is kept."""

    def read(reading: Reading) -> Step[None]:
        call, found = reading.calls[-1], (yield from reading.text.span(_ID))
        call.id = keep_as.format(name=call.name, id=found) or None

    return read


def maybe(
    first: Part, *rest: Part, otherwise: Part | None = None
) -> Callable[[Reading], Step[None]]:
    """If the first part stands here, all must."""

    def read(reading: Reading) -> Step[None]:
        reading.text.mark()
        try:
            yield from reading.read([first])
        except NoCall:
            reading.text.rewind()
            yield from reading.read([otherwise] if otherwise else [])
        else:
            reading.text.unmark()
            yield from reading.read(rest)

    return read


def closing(tag: str) -> Part:
    """A server that has the tag as a stop string never sends it. But a mere name does not make a call."""

    def read(reading: Reading) -> Step[None]:
        if (yield from reading.word(tag)):
            return
        if (yield from reading.text.peek()) or not (
            reading.has_stopped() and reading.calls[-1].arguments
        ):
            raise NoCall

    return read


def skip_to(marker: str) -> Part:
    """Attributes that say nothing new."""

    def read(reading: Reading) -> Step[None]:
        yield from reading.text.span(_ATTRIBUTES)
        yield from reading.expect(marker)

    return read
