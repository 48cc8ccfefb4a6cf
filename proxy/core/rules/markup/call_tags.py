"""Tells, by its words, whether a tag or a control token has to do with calls."""

import re
from dataclasses import dataclass
from functools import cached_property

from proxy.core.rules.markup.think_tags import THINK_TAGS
from proxy.core.text.scanner import Scanner, Step, markers

_BRACKETS = {"<": ">", "[": "]"}
_NAME = re.compile(r"[\w/|｜▁:.\-]*")
_ATTRIBUTES = re.compile(r"[^<>\n]*")
_WHOLE_TAG = re.compile(
    rf"<(?P<angled>{_NAME.pattern}+){_ATTRIBUTES.pattern}>|\[(?P<square>{_NAME.pattern})\]"
)
# Words are whole, so that `<recall>` and `<transaction>` are no such tags.
_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")
_ABOUT_CALLS = re.compile(r"(tool|function|func|call|action|invoke)+s?")
_A_CALL_IS_MADE = re.compile(r"\w*(call|action|invoke)s?")
# A tag with one of these speaks of a call, and makes none.
_NO_CALL = re.compile(r"(response|result|output|error|example|rejected|definition|schema)s?")
_PARTS_OF_A_CALL = {"name", "arguments", "args", "parameters", "input"}
_ENDINGS = {"end", "suffix"}
# Such as `<|eot_id|>`, `<turn|>`, `<SPECIAL_12>`, `<end_of_turn>` and `</s>`.
_CONTROL_TOKEN = re.compile(
    r"<([|｜][a-zA-Z][\w▁]*[|｜]?|\w+\||[A-Z]+_[A-Z\d_]+|end_of_\w+|eos|/s)>"
)


@dataclass(frozen=True)
class Tag:
    """`<NAME ATTRIBUTES>` or `[NAME]`. The name includes slashes, bars and a namespace."""

    text: str
    name: str
    attributes: str = ""

    @cached_property
    def _words(self) -> list[str]:
        return [word.lower() for word in _WORD.findall(self.name)]

    @property
    def is_about_calls(self) -> bool:
        if any(map(_NO_CALL.fullmatch, self._words)):
            return False
        return any(map(_ABOUT_CALLS.fullmatch, self._words))

    @property
    def announces_call(self) -> bool:
        """`<tool_call>` does. `<tools>` does not, since it may also hold a list of tools."""
        return self.is_about_calls and any(map(_A_CALL_IS_MADE.fullmatch, self._words))

    @property
    def is_closing(self) -> bool:
        has_only_closing_bar = self.name.endswith("|") and not self.name.startswith("|")
        if has_only_closing_bar or self.name.lstrip("|｜").startswith("/"):
            return True
        return not _ENDINGS.isdisjoint(self._words)

    @property
    def is_control_token(self) -> bool:
        if self.text in THINK_TAGS or self.text in THINK_TAGS.values():
            return False
        return bool(_CONTROL_TOKEN.fullmatch(self.text))

    @property
    def is_markup_of_call(self) -> bool:
        """Whether it may stand around a call, or between its parts."""
        if self.is_about_calls or self.is_control_token:
            return True
        return self.name.lstrip("/") in _PARTS_OF_A_CALL

    @property
    def may_follow_call(self) -> bool:
        return self.is_control_token or (self.is_closing and self.is_markup_of_call)


def ends_inside_call(text: str) -> bool:
    """Whether a tag about calls is still open. Those in a think block that has ended are not."""
    depth = 0
    for found in _WHOLE_TAG.finditer(text):
        name = found["angled"] or found["square"] or ""
        tag = Tag(found[0], name)
        if tag.text in THINK_TAGS.values():
            depth = 0
        elif tag.is_about_calls and tag.is_closing:
            depth = max(depth - 1, 0)
        elif tag.is_about_calls:
            depth += 1
    return depth > 0


def peek_tag(text: Scanner) -> Step[Tag | None]:
    """The tag that stands right here. Nothing is taken."""
    text.mark()
    tag = yield from _read_tag(text)
    text.rewind()
    return tag


def _read_tag(text: Scanner) -> Step[Tag | None]:
    bracket = yield from text.accept(markers(tuple(_BRACKETS)))
    if not bracket:
        return None
    name = yield from text.span(_NAME)
    attributes = ""
    # Other tags are of no interest, so their attributes are not waited for.
    if bracket == "<" and Tag("", name).is_about_calls:
        attributes = yield from text.span(_ATTRIBUTES)
    end = yield from text.accept(markers((_BRACKETS[bracket],)))
    if not end:
        return None
    return Tag(bracket + name + attributes + end, name, attributes)
