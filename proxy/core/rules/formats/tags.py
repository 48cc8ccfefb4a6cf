"""The parts of formats that put tags around raw values. Such a value is only text, so something must give its type."""

import contextlib
import html
import re
from dataclasses import dataclass
from typing import Any

from proxy.core.rules.formats.grammar import MAX_DEPTH, NoCall, Reading
from proxy.core.rules.formats.literals import python_literal
from proxy.core.rules.formats.schema import Schema
from proxy.core.text import jsonio
from proxy.core.text.scanner import Step, markers

_LAYOUT = re.compile(r"[ \t]*(\r?\n)")
_CALL_TAGS = ("<tool_call>", "</tool_call>", "<function=", "<invoke ")
_KEY = re.compile(r"[^<>\n]*")
_JSON_SCALAR = re.compile(r"true|false|null|-?(0|[1-9][0-9]{0,99})(\.[0-9]+)?([eE][+-]?[0-9]+)?")
_CONSTANTS = {"true": True, "false": False, "null": None, "none": None}


@dataclass(frozen=True)
class Parameters:
    """`opener` HEADER `header_end` VALUE `closer`, for each, until `end`."""

    opener: str
    header_end: str
    closer: str
    end: str
    header: str = r"(?P<key>[^<>\n]*)"  # a group named `string` or `json` states the type; else the schema does
    has_newlines: bool = False  # one on each side of a value is layout
    has_escaped_keys: bool = False
    may_be_unclosed: bool = False  # these models forget `closer`

    def __call__(self, reading: Reading) -> Step[None]:
        arguments, schema = reading.calls[-1].arguments, reading.schema
        while (yield from reading.word(self.opener)):
            if not (
                found := re.fullmatch(self.header, (yield from reading.up_to(self.header_end)))
            ):
                raise NoCall
            header = found.groupdict()
            key = (
                html.unescape(header["key"])
                if self.has_escaped_keys
                else header["key"].strip(" \t\"'")
            )
            arguments[key] = None  # it counts as given from here on
            value = yield from self._value(reading)
            if self.has_newlines:
                layout = _LAYOUT.match(value)
                value = value[layout.end() if layout else 0 :].removesuffix(
                    layout[1] if layout else "\n"
                )
            if header.get("json"):
                arguments[key] = _parsed(value)
            else:
                arguments[key] = (
                    value if header.get("string") else _typed(value, schema.member(key))
                )

    def _value(self, reading: Reading) -> Step[str]:
        next_line, last_lines = f"\n{self.opener}", f"\n{self.end}\n</tool_call>"
        ends = markers(
            (self.closer, next_line, last_lines) if self.may_be_unclosed else (self.closer,)
        )
        pieces: list[str] = []
        while end := (yield from reading.text.until(ends, pieces.append)):
            if end == self.closer:
                if (yield from reading.sees(self.opener, self.end)) or (
                    yield from reading.is_at_end()
                ):
                    self._check_for_lost_tag(value := "".join(pieces), reading)
                    return value
            else:
                reading.text.unread(end)
                if end == last_lines or (yield from self._opens_another(reading)):
                    return "".join(pieces)
                reading.text.take(len(end))
            pieces.append(end)  # the tag was part of the value
        raise NoCall

    def _check_for_lost_tag(self, value: str, reading: Reading) -> None:
        """Where a closer is missing, a value runs on to that of a later parameter, and must not be taken as it is."""
        before, opener, rest = value.rpartition(self.opener)
        header, header_end, rest = rest.partition(self.header_end)
        if not (
            opener
            and header_end
            and self.closer not in rest
            and (found := re.fullmatch(self.header, header))
        ):
            return
        is_awaited = (
            reading.schema.declares(found["key"])
            and found["key"] not in reading.calls[-1].arguments
        )
        if is_awaited or any(tag in before for tag in (self.closer, self.end, *_CALL_TAGS)):
            raise NoCall

    def _opens_another(self, reading: Reading) -> Step[bool]:
        reading.text.mark()
        yield from reading.word(self.opener)
        key = yield from reading.text.span(_KEY)
        is_tag = (yield from reading.text.peek()) == self.header_end
        reading.text.rewind()
        return is_tag and reading.schema.declares(key) and key not in reading.calls[-1].arguments


@dataclass(frozen=True)
class Elements:
    """`<KEY>VALUE</KEY>`, nested, with `<item>` in lists, up to the end of `parent`. Each tag follows a `prefix`."""

    prefix: str
    parent: str

    def __call__(self, reading: Reading) -> Step[None]:
        text, children = yield from self._content(reading, self.parent, reading.schema, 0)
        if text.strip():
            raise NoCall
        reading.calls[-1].arguments = dict(children)

    def _content(
        self, reading: Reading, tag: str, schema: Schema, depth: int
    ) -> Step[tuple[str, list[Any]]]:
        children: list[tuple[str, Any]] = []
        while depth < MAX_DEPTH:
            text, key = (
                (yield from reading.up_to(f"{self.prefix}<")),
                (yield from reading.up_to(">")),
            )
            if text.strip() and (children or key != f"/{tag}"):
                break
            if key == f"/{tag}":
                return text, children
            if not _KEY.fullmatch(key) or key.startswith("/"):
                break
            inner = (
                schema.item if key == "item" and not schema.declares(key) else schema.member(key)
            )
            children.append(
                (
                    key,
                    self._value(*(yield from self._content(reading, key, inner, depth + 1)), inner),
                )
            )
        raise NoCall

    def _value(self, text: str, children: list[tuple[str, Any]], schema: Schema) -> Any:
        if not children and not schema.types:  # the only sign of a type is how it is spelled
            return (
                jsonio.read_exactly(text) if _JSON_SCALAR.fullmatch(text) else _typed(text, schema)
            )
        if not children:
            is_empty = not text.strip() and schema.wants_container
            return ([] if "array" in schema.types else {}) if is_empty else _typed(text, schema)
        if all(key == "item" for key, _ in children) and not schema.declares("item"):
            return [value for _, value in children]
        if len(members := dict(children)) < len(children):
            raise NoCall
        return members


def _typed(text: str, schema: Schema) -> Any:
    if "string" in schema.types:
        return None if text.strip() == "null" and "null" in schema.types else text
    return value if schema.options and schema.allows(value := _parsed(text)) else text


def _parsed(text: str) -> Any:
    """As JSON, or as Python; else it stays text."""
    spelled = text.strip()
    if spelled[:6].lower() in _CONSTANTS:
        return _CONSTANTS[spelled.lower()]
    for read in (
        (jsonio.read_exactly, python_literal)
        if spelled.lstrip("-") not in ("NaN", "Infinity")
        else ()
    ):
        with contextlib.suppress(ValueError):
            return read(spelled)
    return text
