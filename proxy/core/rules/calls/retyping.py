"""Copies one call's arguments as they arrive, and respells each value that misses its schema."""

import enum
import re
from collections.abc import Callable
from typing import NamedTuple

from proxy.core.model.schema import Schema
from proxy.core.rules.formats.grammar import MAX_DEPTH
from proxy.core.rules.formats.literals import read_python, spelled_value
from proxy.core.rules.formats.unwrapping import unwrapped
from proxy.core.text import jsonio
from proxy.core.text.brackets import Brackets
from proxy.core.text.jsonio import as_object, as_text
from proxy.core.text.scanner import Markers, Scanner, Sink, Step, markers

_PUNCTUATION = Markers('"{}[],:')
_END_OF_TEXT = Markers([])  # with nothing to find, a search runs to the end
_SCALAR = re.compile(r"[\w.+\-]*")
_BEFORE_VALUE = re.compile(r"[\s:]*")
_START_OF_NUMBER = frozenset("-0123456789")
_START_OF_BOOLEAN = frozenset("tf")
_START_OF_PYTHON = frozenset("'(TFN")  # no JSON value opens with these


class _Opening(enum.Enum):
    PLAIN = enum.auto()
    PYTHON = enum.auto()
    WRAPPER = enum.auto()  # or so it seems


class _OpenContainer(NamedTuple):
    bracket: str
    schema: Schema


class Retyper:
    """Feed it the fragments of one call's arguments."""

    def __init__(self, tool: str, schema: Schema, depth: int = 0) -> None:
        """`depth` counts the respelled values that this text is a part of."""
        self.held_chars = 0
        self.has_edited = False
        self._tool = tool
        self._depth = depth
        self._brackets = Brackets()
        self._text = Scanner()
        self._output: list[str] = []
        self._parser = self._read(schema)

    @property
    def streams_a_string(self) -> bool:
        """Whether all that could come next, short of a quotation mark, is sent as it is."""
        return not self.held_chars and self._brackets.is_in_string

    def feed(self, fragment: str) -> str:
        """Return the text to send now."""
        self._brackets.feed(fragment)
        self.held_chars += len(fragment)
        self._text.push(fragment)
        next(self._parser, None)
        output = "".join(self._output)
        self._output.clear()
        return output

    def close(self) -> str:
        self._text.close()
        return self.feed("")

    def _read(self, schema: Schema) -> Step[None]:
        if self._depth == 0:
            yield from self._copy_space()
            yield from self._respell(self._read_whole_arguments, schema)
        if self._depth < MAX_DEPTH:
            yield from self._walk(schema)
        yield from self._text.until(_END_OF_TEXT, self._copy)

    def _walk(self, schema: Schema) -> Step[None]:
        """Follow the JSON's nesting, so that each value is read with its own schema."""
        stack: list[_OpenContainer] = []
        wanted: Schema | None = schema  # of the value that comes next; None where a key does
        key = ""
        while len(stack) < MAX_DEPTH:
            if wanted and (stack or self._depth):
                yield from self._check_value(wanted)
            mark = yield from self._text.until(_PUNCTUATION, self._copy)
            if not mark:
                return
            if mark == '"':
                self._text.unread(mark)
                if wanted:
                    yield from self._text.copy_json(self._copy)
                else:
                    key = yield from _read_key(self._text, self._copy)
                wanted = None
                continue
            self._copy(mark)
            if mark in "{[":
                stack.append(_OpenContainer(mark, wanted or Schema.of({})))
            elif mark in "}]" and stack:
                stack.pop()
            wanted = None
            if stack and stack[-1].bracket == "[" and mark in "[,":
                wanted = stack[-1].schema.item
            elif stack and mark == ":":
                wanted = stack[-1].schema.member(key)

    def _check_value(self, wanted: Schema) -> Step[None]:
        """A value's first character shows its type. Only one of a wrong type is held."""
        yield from self._copy_space()
        first = yield from self._text.peek()
        if first == '"' and not wanted.takes("string"):
            yield from self._respell(self._read_quoted, wanted)
        elif first in _START_OF_PYTHON:
            yield from self._respell(self._read_python, wanted)
        elif first == "{" and wanted.takes("array") and not wanted.takes("object"):
            yield from self._respell(self._read_wrapped_items, wanted)
        elif wanted.takes("string"):
            is_wrong_number = first in _START_OF_NUMBER and not wanted.takes("number")
            is_wrong_boolean = first in _START_OF_BOOLEAN and not wanted.takes("boolean")
            if is_wrong_number or is_wrong_boolean:
                yield from self._respell(self._read_unquoted, wanted)

    def _respell(self, read: Callable[[Schema], Step[str]], wanted: Schema) -> Step[None]:
        """Put what `read` returns in place of what it has read. If that is "", nothing is read."""
        self._text.mark()
        try:
            replacement = yield from read(wanted)
        except ValueError:
            # It is neither JSON nor Python, so there is no telling where the next value begins.
            self._text.rewind()
            yield from self._text.until(_END_OF_TEXT, self._copy)
            return
        length = self._text.rewind()
        if replacement:
            self._text.take(length)
            self.held_chars -= length
            self.has_edited = True
            self._output.append(replacement)

    def _read_quoted(self, wanted: Schema) -> Step[str]:
        pieces: list[str] = []
        yield from self._text.copy_json(pieces.append)
        text = as_text(jsonio.read_strictly("".join(pieces)))
        value = spelled_value(text)
        if isinstance(value, str) or not wanted.fits(value):
            return ""
        if not isinstance(value, dict | list):
            return jsonio.write_text(value)
        if jsonio.read_strictly(text) is None:
            text = jsonio.write_text(value)
        return self._retyped(text.strip(), wanted)

    def _read_unquoted(self, wanted: Schema) -> Step[str]:
        word = yield from self._text.span(_SCALAR)
        is_cut = not self._depth and not (yield from self._text.peek())
        if is_cut or jsonio.read_strictly(word) is None or not wanted.fits(word):
            return ""
        return jsonio.write_text(word)

    def _read_wrapped_items(self, wanted: Schema) -> Step[str]:
        """A parser of XML turns a row of `<item>` elements into an object with that one key."""
        wrapper = as_object(jsonio.read_strictly((yield from self._text.json()) or ""))
        items = wrapper.get("item")
        if len(wrapper) != 1 or not isinstance(items, list):
            return ""
        return self._retyped(jsonio.write_text(items), wanted)

    def _read_python(self, wanted: Schema) -> Step[str]:
        value = yield from read_python(self._text)
        return self._retyped(jsonio.write_text(value), wanted)

    def _read_whole_arguments(self, schema: Schema) -> Step[str]:
        """Their first key shows whether they are in Python's notation, or may be wrapped."""
        self._text.mark()
        opening = yield from _read_opening(self._text, schema)
        self._text.rewind()
        if opening is _Opening.PYTHON:
            arguments = yield from read_python(self._text)
        elif opening is _Opening.WRAPPER:
            arguments = jsonio.read_strictly((yield from self._text.json()) or "")
        else:
            return ""
        if not isinstance(arguments, dict):
            return ""
        inner = unwrapped(arguments, self._tool, schema)
        if inner is arguments and opening is _Opening.WRAPPER:
            return ""
        return self._retyped(jsonio.write_text(inner), schema)

    def _retyped(self, text: str, schema: Schema) -> str:
        retyper = Retyper(self._tool, schema, self._depth + 1)
        return retyper.feed(text) + retyper.close()

    def _copy_space(self) -> Step[None]:
        # `span` would hold the space until its end.
        while (yield from self._text.peek()).isspace():
            self._copy(self._text.take(1))

    def _copy(self, text: str) -> None:
        self.held_chars -= len(text)
        self._output.append(text)


def _read_opening(text: Scanner, schema: Schema) -> Step[_Opening]:
    if not (yield from text.accept(markers(("{",)))):
        return _Opening.PLAIN
    yield from text.span()
    first = yield from text.peek()
    if first == "'":
        return _Opening.PYTHON
    if first != '"' or not schema.lists_its_members:
        return _Opening.PLAIN
    key = yield from _read_key(text)
    if schema.declares(key):
        return _Opening.PLAIN
    yield from text.span(_BEFORE_VALUE)
    holds_object = yield from text.accept(markers(("{", '"{')))
    if holds_object or key == "name":
        return _Opening.WRAPPER
    return _Opening.PLAIN


def _read_key(text: Scanner, *sinks: Sink) -> Step[str]:
    pieces: list[str] = []
    yield from text.copy_json(pieces.append, *sinks)
    quoted = "".join(pieces)
    if "\\" not in quoted:  # as in nearly every key, and the JSON reader takes long to start
        return quoted[1:-1]
    return as_text(jsonio.read_strictly(quoted))
