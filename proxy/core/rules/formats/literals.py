"""The parts of formats that write values in Python's notation or Gemma's.

The values are parsed, and never evaluated.
"""

import codecs
import contextlib
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from proxy.core.model.offered_tools import OfferedTools
from proxy.core.rules.formats.grammar import MAX_DEPTH, BlockReader, NoCall
from proxy.core.text import jsonio
from proxy.core.text.jsonio import Json
from proxy.core.text.scanner import Scanner, Step, markers

_SCALAR = re.compile(r"[\w.+\-]*")
# A key without quotes runs up to the next punctuation or the end of its line.
_BARE_KEY = re.compile(r"""[^:=,(){}\[\]<"'\n]*""")
_JSON_NUMBER = re.compile(r"-?(0|[1-9][0-9]*)(\.[0-9]+)?([eE][+-]?[0-9]+)?")
# These also match what JSON forbids, such as +1, 007, 1. and .5
_INTEGER = re.compile(r"[+-]?\d+")
_NUMBER = re.compile(r"[+-]?(\d+(\.\d*)?|\.\d+)([eE][+-]?\d{1,2})?")
_CONSTANTS = {
    "true": True,
    "True": True,
    "false": False,
    "False": False,
    "null": None,
    "None": None,
}
_ANY_CASE_CONSTANTS = {word.lower(): value for word, value in _CONSTANTS.items()}
_LONGEST_CONSTANT = max(map(len, _CONSTANTS))
_PYTHON_ESCAPE = re.compile(
    r"""
    \\(
        [\n\\'"abfnrtv]                          # one character, or a continued line
        | [0-3]?[0-7]{1,2}                       # octal
        | x[0-9a-fA-F]{2}                        # hexadecimal
        | (u|U00[01][0-9a-fA-F])[0-9a-fA-F]{4}   # a code point
    )
    """,
    re.VERBOSE,
)
_BRACKETS = {"[": "]", "(": ")", "{": "}"}


@dataclass(frozen=True)
class _Notation:
    """Reads literals. Notations differ only in how they quote strings."""

    # For each quote, how to undo the escapes in its strings; None if they are raw.
    quotes: Mapping[str, Callable[[str], str] | None]

    def read_value(self, reader: BlockReader, depth: int) -> Step[Any]:
        opener = yield from reader.accept(*self.quotes, *_BRACKETS)
        if opener is None:
            word = yield from reader.text.span(_SCALAR)
            return _scalar(word)
        if opener in self.quotes:
            return (yield from self._read_string(reader, opener))
        if depth >= MAX_DEPTH:
            raise NoCall
        if opener == "{":
            return (yield from self.read_members(reader, ":", "}", depth + 1))
        return (yield from self._read_items(reader, opener, depth + 1))

    def read_members(self, reader: BlockReader, sign: str, end: str, depth: int = 0) -> Step[Json]:
        """`sign` stands between a key and its value."""
        members: Json = {}
        while (yield from _has_more(reader, end, is_first=not members)):
            key = yield from self._read_key(reader)
            yield from reader.expect(sign)
            members[key] = yield from self.read_value(reader, depth)
        return members

    def _read_items(self, reader: BlockReader, opener: str, depth: int) -> Step[Any]:
        items: list[Any] = []
        while (yield from _has_more(reader, _BRACKETS[opener], is_first=not items)):
            item = yield from self.read_value(reader, depth)
            # One value in parentheses, with no comma, is not a tuple.
            if opener == "(" and not items and (yield from reader.accept(")")):
                return item
            items.append(item)
        return items

    def _read_key(self, reader: BlockReader) -> Step[str]:
        quote = yield from reader.accept(*self.quotes)
        if quote:
            return (yield from self._read_string(reader, quote))
        written = yield from reader.text.span(_BARE_KEY)
        key = written.strip()
        if not key or key.startswith("*"):  # a star unpacks, as in `**options`
            raise NoCall
        return key

    def _read_string(self, reader: BlockReader, quote: str) -> Step[str]:
        unescape = self.quotes[quote]
        if unescape is None:
            return (yield from reader.up_to(quote))
        quote_or_backslash = markers((quote, "\\"))
        pieces: list[str] = []
        while True:
            found = yield from reader.text.until(quote_or_backslash, pieces.append)
            if found == quote:
                return unescape("".join(pieces))
            if not found or not (yield from reader.text.peek()):
                raise NoCall
            escaped = reader.text.take(1)
            pieces.append(found + escaped)


def _unescape_python(text: str) -> str:
    return _PYTHON_ESCAPE.sub(lambda found: codecs.decode(found[0], "unicode_escape"), text)


def _unescape_json(text: str) -> str:
    return str(jsonio.read_exactly(f'"{text}"'))


_PYTHON = _Notation(dict.fromkeys(['"', "'", '"""', "'''"], _unescape_python))


def python_arguments(reader: BlockReader) -> Step[None]:
    """`(KEY=VALUE, …)`"""
    yield from reader.expect("(")
    reader.calls[-1].arguments = yield from _PYTHON.read_members(reader, "=", ")")


def read_python(text: Scanner) -> Step[Any]:
    """Take one literal. Raises ValueError if none stands here."""
    reader = BlockReader(text, OfferedTools({}), has_stopped=lambda: True)
    return (yield from _PYTHON.read_value(reader, depth=0))


def python_literal(text: str) -> Any:
    """Raises ValueError unless all of the text is one literal."""
    scanner = Scanner.of(text)
    try:
        # The scanner is closed, so the parser runs to its end without a pause.
        next(read_python(scanner))
    except StopIteration as done:
        rest = scanner.take()
        if not rest:
            return done.value
    raise NoCall


def spelled_value(text: str) -> Any:
    """Read the text as JSON, or as Python; else it stays text."""
    spelled = text.strip()
    if len(spelled) <= _LONGEST_CONSTANT and spelled.lower() in _ANY_CASE_CONSTANTS:
        return _ANY_CASE_CONSTANTS[spelled.lower()]
    if spelled.lstrip("-") in ("NaN", "Infinity"):  # JSON has no such numbers
        return text
    with contextlib.suppress(ValueError):
        return jsonio.read_exactly(spelled)
    with contextlib.suppress(ValueError):
        return python_literal(spelled)
    if spelled.startswith(("[", "{")):
        # JSON that is escaped as if it stood in a string.
        with contextlib.suppress(ValueError):
            return jsonio.read_exactly(_unescape_json(spelled))
    return text


class GemmaArguments:
    """`{KEY:VALUE,…}`, where a string stands raw between two quotes."""

    def __init__(self, quote: str) -> None:
        self._notation = _Notation({quote: None, '"': _unescape_json, "'": _unescape_python})

    def __call__(self, reader: BlockReader) -> Step[None]:
        yield from reader.expect("{")
        reader.calls[-1].arguments = yield from self._notation.read_members(reader, ":", "}")


def _has_more(reader: BlockReader, end: str, is_first: bool) -> Step[bool]:
    """Take the comma before the next item, or else the end. A trailing comma is allowed."""
    if not is_first:
        found = yield from reader.expect(",", end)
        if found == end:
            return False
    return not (yield from reader.accept(end))


def _scalar(word: str) -> Any:
    if word in _CONSTANTS:
        return _CONSTANTS[word]
    if _JSON_NUMBER.fullmatch(word):
        return jsonio.read_exactly(word)
    if _INTEGER.fullmatch(word):
        return int(word)
    if _NUMBER.fullmatch(word):
        return float(word)
    raise NoCall
