"""The parts of formats that put tags around raw values.

Such a value is only text, so its type must come from its tag or from the tool's schema.
"""

import html
import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

from proxy.core.model.schema import Schema
from proxy.core.rules.formats.grammar import MAX_DEPTH, BlockReader, NoCall
from proxy.core.rules.formats.literals import spelled_value
from proxy.core.text import jsonio
from proxy.core.text.scanner import Step, markers

_BLANK_LINE = re.compile(r"[ \t]*(?P<newline>\r?\n)")
_CALL_TAGS = ("<tool_call>", "</tool_call>", "<function=", "<invoke ")
_KEY = re.compile(r"[^<>\n]*")
# A constant, or a number with at most 100 digits before its point.
_JSON_SCALAR = re.compile(r"true|false|null|-?(0|[1-9][0-9]{0,99})(\.[0-9]+)?([eE][+-]?[0-9]+)?")
_CDATA = re.compile(r"\s*<!\[CDATA\[(?P<text>.*)\]\]>\s*", re.DOTALL)


@dataclass(frozen=True)
class TaggedParameters:
    """`opener` HEADER `header_end` VALUE `closer`, for each parameter, until `end`."""

    opener: str
    header_end: str
    closer: str
    end: str
    # A pattern for HEADER. A group named `string` or `json` states the type; else the schema does.
    header: str = r"(?P<key>[^<>\n]*)"
    bare_value: Callable[[str], str] = str  # takes away what stands around a value
    has_escaped_keys: bool = False
    may_be_unclosed: bool = False  # these models forget `closer`

    def __call__(self, reader: BlockReader) -> Step[None]:
        arguments = reader.calls[-1].arguments
        schema = reader.schema
        while (yield from reader.accept(self.opener)):
            header = yield from self._read_header(reader)
            key = self._key_of(header)
            if key in arguments:  # one of its values would be lost
                raise NoCall
            arguments[key] = None  # so that it counts as given while its value is read
            written = yield from self._read_value(reader)
            text = self.bare_value(written)
            if header.get("json"):
                arguments[key] = spelled_value(text)
            elif header.get("string"):
                arguments[key] = text
            else:
                arguments[key] = _typed(text, schema.member(key))

    def _read_header(self, reader: BlockReader) -> Step[dict[str, str]]:
        """Return the named groups of the `header` pattern."""
        text = yield from reader.up_to(self.header_end)
        found = re.fullmatch(self.header, text)
        if not found:
            raise NoCall
        return found.groupdict()

    def _key_of(self, header: dict[str, str]) -> str:
        if self.has_escaped_keys:
            return html.unescape(header["key"])
        return header["key"].strip(" \t\"'")

    def _read_value(self, reader: BlockReader) -> Step[str]:
        """A tag ends the value only if what follows fits. Else the tag is part of the value."""
        next_parameter = f"\n{self.opener}"
        end_of_call = f"\n{self.end}\n</tool_call>"
        if self.may_be_unclosed:
            tags = markers((self.closer, next_parameter, end_of_call))
        else:
            tags = markers((self.closer,))
        pieces: list[str] = []
        while True:
            tag = yield from reader.text.until(tags, pieces.append)
            if not tag:
                raise NoCall
            if tag == self.closer:
                if (yield from self._is_after_parameter(reader)):
                    value = "".join(pieces)
                    self._check_for_lost_closer(value, reader)
                    return value
            else:
                reader.text.unread(tag)
                if tag == end_of_call or (yield from self._sees_missing_parameter(reader)):
                    return "".join(pieces)
                reader.text.take(len(tag))
            pieces.append(tag)

    def _is_after_parameter(self, reader: BlockReader) -> Step[bool]:
        if (yield from reader.sees(self.opener, self.end)):
            return True
        return (yield from reader.is_at_end())

    def _sees_missing_parameter(self, reader: BlockReader) -> Step[bool]:
        reader.text.mark()
        yield from reader.accept(self.opener)
        key = yield from reader.text.span(_KEY)
        following = yield from reader.text.peek()
        reader.text.rewind()
        return following == self.header_end and _is_missing(key, reader)

    def _check_for_lost_closer(self, value: str, reader: BlockReader) -> None:
        """Refuse a value that lacks its closer, and so has run on to that of a later parameter."""
        before, opener, after_opener = value.rpartition(self.opener)
        header, header_end, later_value = after_opener.partition(self.header_end)
        if not opener or not header_end or self.closer in later_value:
            return
        found = re.fullmatch(self.header, header)
        if not found:
            return
        if _is_missing(found["key"], reader):
            raise NoCall
        if any(tag in before for tag in (self.closer, self.end, *_CALL_TAGS)):
            raise NoCall


class _Element(NamedTuple):
    """What stands between two tags: either text, or the keys and values of other elements."""

    text: str
    children: list[tuple[str, Any]]


@dataclass(frozen=True)
class NestedElements:
    """`<KEY>VALUE</KEY>`, nested, with `<item>` in lists, up to the end of `parent`."""

    prefix: str  # stands before each tag
    parent: str

    def __call__(self, reader: BlockReader) -> Step[None]:
        element = yield from self._read_element(reader, self.parent, reader.schema, depth=0)
        if element.text.strip():
            raise NoCall
        reader.calls[-1].arguments = dict(element.children)

    def _read_element(
        self, reader: BlockReader, name: str, schema: Schema, depth: int
    ) -> Step[_Element]:
        """Read from after the opening tag through the closing one."""
        if depth >= MAX_DEPTH:
            raise NoCall
        children: list[tuple[str, Any]] = []
        while True:
            text = yield from reader.up_to(f"{self.prefix}<")
            tag = yield from reader.up_to(">")
            if tag == f"/{name}":
                if text.strip() and children:
                    raise NoCall
                return _Element(text, children)
            if text.strip() or tag.startswith("/") or not _KEY.fullmatch(tag):
                raise NoCall
            if tag == "item" and not schema.declares("item"):
                child_schema = schema.item
            else:
                child_schema = schema.member(tag)
            child = yield from self._read_element(reader, tag, child_schema, depth + 1)
            children.append((tag, _element_value(child, child_schema)))


def _element_value(element: _Element, schema: Schema) -> Any:
    if not element.children:
        return _leaf_value(element.text, schema)
    has_only_items = all(key == "item" for key, _ in element.children)
    if has_only_items and not schema.declares("item"):
        return [value for _, value in element.children]
    members = dict(element.children)
    if len(members) < len(element.children):  # a repeated key would lose a value
        raise NoCall
    return members


def _leaf_value(text: str, schema: Schema) -> Any:
    # Where the schema gives no type, the spelling is the only sign of one.
    if not schema.types and _JSON_SCALAR.fullmatch(text):
        return jsonio.read_exactly(text)
    if schema.wants_container and not text.strip():
        return [] if "array" in schema.types else {}
    return _typed(text, schema)


def _is_missing(key: str, reader: BlockReader) -> bool:
    """Whether the tool has this parameter, and the latest call has not given it yet."""
    return reader.schema.declares(key) and key not in reader.calls[-1].arguments


def without_layout(text: str) -> str:
    """Remove one newline from each end."""
    first_line = _BLANK_LINE.match(text)
    if not first_line:
        return text.removesuffix("\n")
    return text[first_line.end() :].removesuffix(first_line["newline"])


def without_paired_layout(text: str) -> str:
    """For models that mostly write no layout: a newline counts as such only at both ends."""
    if text.startswith("\n") and text.endswith("\n") and len(text) > 1:
        return text[1:-1]
    return text


def without_cdata(text: str) -> str:
    section = _CDATA.fullmatch(text)
    if section and "]]>" not in section["text"]:
        return section["text"]
    return text


def _typed(text: str, schema: Schema) -> Any:
    """The value that the text spells, if the schema asks for such a one; else the text."""
    if "string" in schema.types:
        if "null" in schema.types and text.strip() == "null":
            return None
        return text
    if not schema.options:
        return text
    value = spelled_value(text)
    if schema.allows(value):
        return value
    return text
