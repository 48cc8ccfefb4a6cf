"""What a format is made of. A call is a row of parts, and white space may stand before each.

A part is a marker, or a function that reads on. It raises `NoCall` as soon as the text cannot be a
call to a declared tool, so that prose is held no longer than it must be.
"""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Protocol, TypeAlias

from proxy.core.model.offered_tools import OfferedTools
from proxy.core.model.schema import Schema
from proxy.core.text.jsonio import Json
from proxy.core.text.scanner import Scanner, Step, markers

MAX_DEPTH = 64  # of a value that is not JSON

_NAME = re.compile(r"[\w.\-]*")
_ID = re.compile(r"[\w\-]*")
_ATTRIBUTES = re.compile(r'[\w\s="]*')
SEPARATORS = (",", ";")

Part: TypeAlias = str | Callable[["BlockReader"], Step[None]]


class NoCall(ValueError):
    """The text is not a call in this format."""


@dataclass
class ParsedCall:
    name: str
    arguments: Json = field(default_factory=dict)
    id: str | None = None


@dataclass
class BlockReader:
    """One attempt to read a block of calls in one format. It collects the calls."""

    text: Scanner
    tools: OfferedTools
    # Whether it was the model that ended the text, and not a limit or a failure.
    has_stopped: Callable[[], bool]
    calls: list[ParsedCall] = field(default_factory=list)

    @property
    def schema(self) -> Schema:
        """The schema of the latest call's arguments."""
        return Schema.of(self.tools.schemas.get(self.calls[-1].name, {}))

    def begin_call(self, written_name: str) -> ParsedCall:
        name = self.tools.find(written_name)
        if not name:
            raise NoCall
        self.calls.append(ParsedCall(name))
        return self.calls[-1]

    def next_character(self) -> Step[str]:
        """Skip white space, and look at what follows: "" at the end of the text."""
        yield from self.text.span()
        return (yield from self.text.peek())

    def accept(self, *words: str) -> Step[str | None]:
        """Skip white space, and take one of the words if it stands there."""
        yield from self.text.span()
        return (yield from self.text.accept(markers(words)))

    def expect(self, *words: str) -> Step[str]:
        """Like `accept`, but one of the words must stand there."""
        found = yield from self.accept(*words)
        if not found:
            raise NoCall
        return found

    def sees(self, *words: str) -> Step[bool]:
        """Like `accept`, but it takes nothing."""
        self.text.mark()
        found = yield from self.accept(*words)
        self.text.rewind()
        return bool(found)

    def is_at_end(self) -> Step[bool]:
        """Whether only white space is left."""
        self.text.mark()
        yield from self.text.span()
        following = yield from self.text.peek()
        self.text.rewind()
        return not following

    def up_to(self, marker: str) -> Step[str]:
        """Take the text through the marker, and return what stood before it."""
        pieces: list[str] = []
        found = yield from self.text.until(markers((marker,)), pieces.append)
        if not found:
            raise NoCall
        return "".join(pieces)

    def read(self, parts: Sequence[Part]) -> Step[None]:
        for part in parts:
            if isinstance(part, str):
                yield from self.expect(part)
            else:
                yield from part(self)


class CallFormat(Protocol):
    """How some families of models write a block of calls."""

    @property
    def families(self) -> str: ...

    @property
    def openers(self) -> tuple[str, ...]:
        """All that a block may begin with."""

    def read(self, reader: BlockReader) -> Step[None]:
        """Read one block, from its opener."""


@dataclass(frozen=True)
class Format:
    """A format that is known by its exact markers."""

    families: str
    call: tuple[Part, ...]
    # What opens a block of calls, and what then closes it.
    wrappers: Mapping[str, str] = field(default_factory=dict)
    needs_wrapper: bool = False  # else a call that opens with a marker may stand alone
    bare_opener: str = ""  # how a call that has no marker opens, if it may stand alone
    is_list: bool = False  # the calls may stand in brackets
    trailer: str = ""  # may follow the block

    @property
    def call_opener(self) -> str:
        first = self.call[0]
        if isinstance(first, str):
            return first
        return self.bare_opener

    @property
    def openers(self) -> tuple[str, ...]:
        if self.call_opener and not self.needs_wrapper:
            return (*self.wrappers, self.call_opener)
        return tuple(self.wrappers)

    def read(self, reader: BlockReader) -> Step[None]:
        wrapper = yield from reader.accept(*self.wrappers)
        closer = self.wrappers[wrapper] if wrapper else ""
        if self.is_list and (yield from reader.accept("[")):
            yield from self._read_calls(reader, closer, end="]")
            yield from reader.expect("]")
        else:
            yield from self._read_calls(reader, closer, end=closer)
        yield from self._read_closer(reader, closer)
        if self.trailer:
            yield from reader.read([maybe(self.trailer)])

    def _read_calls(self, reader: BlockReader, closer: str, end: str) -> Step[None]:
        yield from reader.read(self.call)
        may_have_several = closer or self.bare_opener
        if not may_have_several:
            return
        while (yield from self._has_another_call(reader, end)):
            yield from reader.read(self.call)

    def _has_another_call(self, reader: BlockReader, end: str) -> Step[bool]:
        may_have_separators = not isinstance(self.call[0], str)
        if may_have_separators and (yield from reader.sees(*SEPARATORS)):
            yield from reader.expect(*SEPARATORS)
        if self.call_opener:
            return (yield from reader.sees(self.call_opener))
        if (yield from reader.sees(end, *self.wrappers)):
            return False
        return not (yield from reader.is_at_end())

    def _read_closer(self, reader: BlockReader, closer: str) -> Step[None]:
        if closer:
            closers = [closer]
        else:
            # A block that lacks its wrapper's opener may still have the closer.
            closers = [each for each in self.wrappers.values() if each]
        if (yield from reader.sees(*closers)):
            yield from reader.expect(*closers)
        elif closer and (yield from reader.is_at_end()):
            # A server may have taken a closing tag as its stop string, but not a bracket.
            may_be_missing = reader.has_stopped() and closer != "]"
            if not may_be_missing:
                raise NoCall


def tool_name(reader: BlockReader) -> Step[None]:
    """The name of an offered tool. It begins a new call."""
    yield from reader.text.span()
    # An offered name may have characters that would end another.
    exact = yield from reader.text.accept(reader.tools.names)
    rest = yield from reader.text.span(_NAME)
    reader.begin_call((exact or "") + rest)


def call_id(keep_as: str = "") -> Part:
    """An id, which is dropped unless `keep_as` gives a template for it.

    Kimi's chat template names a past call only by its id, so that one is kept.
    """

    def read(reader: BlockReader) -> Step[None]:
        call = reader.calls[-1]
        written_id = yield from reader.text.span(_ID)
        if keep_as:
            call.id = keep_as.format(name=call.name, id=written_id)

    return read


def maybe(first: Part, *rest: Part, otherwise: Part | None = None) -> Part:
    """If the first part stands here, all must. If it does not, `otherwise` must."""

    def read(reader: BlockReader) -> Step[None]:
        reader.text.mark()
        try:
            yield from reader.read([first])
        except NoCall:
            reader.text.rewind()
            if otherwise:
                yield from reader.read([otherwise])
        else:
            reader.text.unmark()
            yield from reader.read(rest)

    return read


def closing(tag: str) -> Part:
    """A tag that may be missing at the end: a server that has it as a stop string drops it."""

    def read(reader: BlockReader) -> Step[None]:
        if (yield from reader.accept(tag)):
            return
        following = yield from reader.text.peek()
        if following or not reader.has_stopped():
            raise NoCall
        # A name with neither arguments nor the tag may well be prose.
        if not reader.calls[-1].arguments:
            raise NoCall

    return read


def skip_to(marker: str) -> Part:
    """Attributes that the call does not need, and then the marker."""

    def read(reader: BlockReader) -> Step[None]:
        yield from reader.text.span(_ATTRIBUTES)
        yield from reader.expect(marker)

    return read
