"""The parts of formats that write values in Python's notation or Gemma's. They are parsed, and never evaluated."""

import codecs
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from proxy.core.rules.formats.grammar import MAX_DEPTH, NoCall, Reading
from proxy.core.text import jsonio
from proxy.core.text.jsonio import Json
from proxy.core.text.scanner import Markers, Scanner, Step, markers

_WORD = re.compile(r"[\w.+\-]*")
_BARE_KEY = re.compile(r"""[^:=,(){}\[\]<"'\n]*""")
_INTEGER = re.compile(r"[+-]?\d+")
_NUMBER = re.compile(r"[+-]?(\d+(\.\d*)?|\.\d+)([eE][+-]?\d{1,2})?")
_JSON_NUMBER = re.compile(r"-?(0|[1-9][0-9]*)(\.[0-9]+)?([eE][+-]?[0-9]+)?")
_CONSTANTS = {
    "true": True,
    "True": True,
    "false": False,
    "False": False,
    "null": None,
    "None": None,
}
_PYTHON_ESCAPE = re.compile(
    r"""\\([\n\\'"abfnrtv]|[0-3]?[0-7]{1,2}|x[0-9a-fA-F]{2}|(u|U00[01][0-9a-fA-F])[0-9a-fA-F]{4})"""
)
_BRACKETS = {"[": "]", "(": ")", "{": "}"}


@dataclass(frozen=True)
class _Notation:
    quotes: Mapping[
        str, Callable[[str], str] | None
    ]  # how to undo the escapes between them, if they have any

    def value(self, reading: Reading, depth: int) -> Step[Any]:
        opener = yield from reading.word(*self.quotes, *_BRACKETS)
        if opener is None:
            return _scalar((yield from reading.text.span(_WORD)))
        if opener in self.quotes:
            return (yield from self._string(reading, opener))
        if depth >= MAX_DEPTH:
            raise NoCall
        if opener == "{":
            return (yield from self.members(reading, ":", "}", depth + 1))
        items: list[Any] = []
        while (yield from _has_more(reading, _BRACKETS[opener], items)):
            items.append((yield from self.value(reading, depth + 1)))
            if (
                opener == "(" and len(items) == 1 and (yield from reading.word(")"))
            ):  # no comma, so no tuple
                return items[0]
        return items

    def members(self, reading: Reading, sign: str, end: str, depth: int = 0) -> Step[Json]:
        members: Json = {}
        while (yield from _has_more(reading, end, members)):
            if quote := (yield from reading.word(*self.quotes)):
                key = yield from self._string(reading, quote)
            elif not (key := (yield from reading.text.span(_BARE_KEY)).strip()) or key.startswith(
                "*"
            ):
                raise NoCall
            yield from reading.expect(sign)
            members[key] = yield from self.value(reading, depth)
        return members

    def _string(self, reading: Reading, quote: str) -> Step[str]:
        if not (unescape := self.quotes[quote]):
            return (yield from reading.up_to(quote))
        pieces: list[str] = []
        while (
            found := (yield from reading.text.until(markers((quote, "\\")), pieces.append))
        ) != quote:
            if not found or not (yield from reading.text.peek()):
                raise NoCall
            pieces += [found, reading.text.take(1)]
        return unescape("".join(pieces))


def _unescape_python(text: str) -> str:
    return _PYTHON_ESCAPE.sub(lambda found: codecs.decode(found[0], "unicode_escape"), text)


def _unescape_json(text: str) -> str:
    return str(jsonio.read_exactly(f'"{text}"'))


_PYTHON = _Notation(dict.fromkeys(['"', "'", '"""', "'''"], _unescape_python))


def python_arguments(reading: Reading) -> Step[None]:
    """`(KEY=VALUE, …)`"""
    yield from reading.expect("(")
    reading.calls[-1].arguments = yield from _PYTHON.members(reading, "=", ")")


def python_literal(text: str) -> Any:
    """Raises ValueError unless all of the text is one."""
    scanner = Scanner.of(text)
    try:
        next(_PYTHON.value(Reading(scanner, {}, Markers([]), lambda: True), 0))
    except StopIteration as done:
        if not scanner.take():
            return done.value
    raise NoCall


class Gemma:
    """`{KEY:VALUE,…}`, where a string stands raw between two quotes."""

    def __init__(self, quote: str) -> None:
        self._notation = _Notation({quote: None, '"': _unescape_json, "'": _unescape_python})

    def __call__(self, reading: Reading) -> Step[None]:
        yield from reading.expect("{")
        reading.calls[-1].arguments = yield from self._notation.members(reading, ":", "}")


def _has_more(reading: Reading, end: str, so_far: object) -> Step[bool]:
    if so_far and (yield from reading.expect(",", end)) == end:
        return False
    return not (yield from reading.word(end))


def _scalar(word: str) -> Any:
    if word in _CONSTANTS:
        return _CONSTANTS[word]
    if _JSON_NUMBER.fullmatch(word):
        return jsonio.read_exactly(word)
    if not _NUMBER.fullmatch(word):
        raise NoCall
    return int(word) if _INTEGER.fullmatch(word) else float(word)
