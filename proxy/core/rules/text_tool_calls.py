import re
from typing import Annotated

from msgspec import Meta

from proxy.core import jsonio
from proxy.core.jsonio import as_object
from proxy.core.rules import base
from proxy.core.rules.base import Example
from proxy.core.rules.call_formats import FORMATS, Format
from proxy.core.rules.text_rule import TextRule
from proxy.core.scanner import Markers, Scanner, Step, markers
from proxy.core.stream import Stream

_FENCE = 3
_MAX_RUN = 64
_MARKS = re.compile(r"`+|~{3,}|\n|</?think>")
_UNFINISHED = re.compile(r"(?:`+|~+|</?[think]{0,5})\Z")


class CallOptions(base.Options, frozen=True):
    formats: Annotated[
        tuple[str, ...],
        Meta(
            description="The formats to look for. "
            + "; ".join(f"`{name}`: {form.parse.__doc__}" for name, form in FORMATS.items())
            + ".",
            extra={"choices": tuple(FORMATS)},
        ),
    ] = tuple(FORMATS)


class TextToolCalls(TextRule):
    """Turns tool calls that were written into the content into `tool_calls`.

    Symptom: The agent prints XML or JSON and stops, and no tool runs.

    A block becomes a call only if it names a declared tool that `tool_choice` allows, parses, and stands outside code
    and reasoning. Otherwise its text is released as it was. Prose streams without delay; a block is held
    until it is whole. XML values get their types from the tool's schema.

    Can be wrong: This rule turns text into an action. A model that quotes a well-formed call without a code fence, say
    from a web page that it has read, has it run. A server that sends a call both as text and as `tool_calls` has it run
    twice. Reasoning without an opening tag counts as prose, unless `think_tags` has `starts_inside`. An XML value
    ends early at a line that opens one of the same tool's parameters, if that one has not been given yet.
    """

    name = "text_tool_calls"
    default = False
    Options = CallOptions
    example = Example(
        ['<tool_call>{"name": "tide", ', '"arguments": {"port": "Hull"}}</tool_call>'],
        {"tools": [{"type": "function", "function": {"name": "tide"}}]},
    )

    def __init__(self, stream: Stream, options: CallOptions) -> None:
        super().__init__(stream, options)
        self._tools = stream.request.callable_tools
        self.retired = not self._tools
        formats = [FORMATS[name] for name in options.formats]
        wants_json = as_object(stream.request.body.get("response_format")).get("type") not in (None, "text")
        self._anywhere = [form for form in formats if not form.whole_message]
        self._at_start = self._anywhere if wants_json else formats
        self._quoting = _Quoting()

    def parse(self, text: Scanner) -> Step[None]:
        openers = _openers(self._anywhere)
        blank = yield from text.span()  # held, since space before, between and after calls is only their layout
        opener, formats = (yield from text.accept(_openers(self._at_start))), self._at_start
        while True:
            if opener and (yield from self._block(text, opener, formats, blank)):
                blank = yield from text.span()
                opener = yield from text.accept(openers)
                if not opener and not (yield from text.peek()):
                    return
            else:
                self.say("" if opener else blank)
                blank, opener = "", (yield from text.until(openers, self.say))
                if not opener:
                    return
            formats = self._anywhere

    def _block(self, text: Scanner, opener: str, formats: list[Format], blank: str) -> Step[bool]:
        """Read what follows an opener as calls, or else release it as prose."""
        furthest = len(opener)
        text.unread(opener)
        for form in formats:
            if opener in form.openers and not self._quoting.is_open():
                text.mark()
                if calls := (yield from form.parse(text, self._tools)):
                    text.unmark()
                    for name, arguments in calls:
                        self.call(name, jsonio.write_text(arguments))
                    return True
                furthest = max(furthest, text.rewind())
        # What a parser has read is not searched again: that keeps time linear, and a call quoted in it inert.
        self.say(blank + text.take(furthest))
        return False

    def say(self, text: str) -> None:
        self._quoting.feed(text)
        super().say(text)


def _openers(formats: list[Format]) -> Markers:
    return markers(tuple(opener for form in formats for opener in form.openers))


class _Quoting:
    """Follows the prose, to tell whether it is now inside code or a `<think>` block. It holds nothing back."""

    def __init__(self) -> None:
        self._opened_by = ""
        self._unfinished = ""  # a run of marks, or the start of a tag, that may go on in the next text

    def feed(self, text: str) -> None:
        text = self._unfinished + text
        found = _UNFINISHED.search(text, max(len(text) - _MAX_RUN, 0))
        end = found.start() if found else len(text)
        self._unfinished = text[end:]
        for mark in _MARKS.findall(text, 0, end):
            self._opened_by = self._after(mark)

    def is_open(self) -> bool:
        return bool(self._after(self._unfinished) if _MARKS.fullmatch(self._unfinished) else self._opened_by)

    def _after(self, mark: str) -> str:
        opened_by = self._opened_by
        if not opened_by:
            return "" if mark in ("\n", "</think>") else mark
        if opened_by == "<think>":
            return "" if mark == "</think>" else opened_by
        if len(opened_by) < _FENCE:  # inline code, which ends with its line
            return "" if mark in (opened_by, "\n") else opened_by
        return "" if mark.startswith(opened_by) else opened_by
