import functools
from collections import defaultdict
from functools import cached_property
from typing import Annotated, ClassVar

from msgspec import Meta

from proxy.core.model.chunk import Chunk
from proxy.core.model.stream_state import StreamState
from proxy.core.rules import base
from proxy.core.rules.base import RuleExample
from proxy.core.rules.formats import FORMATS, ORDINARY_OPENERS
from proxy.core.rules.formats.grammar import BlockReader, Format, ParsedCall
from proxy.core.rules.markup.quoting import Quoting
from proxy.core.rules.markup.text_rule import TextRule
from proxy.core.text import jsonio
from proxy.core.text.jsonio import Json, as_object
from proxy.core.text.scanner import Markers, Scanner, Step, markers


class CallOptions(base.Options, frozen=True):
    formats: Annotated[
        tuple[str, ...],
        Meta(
            description="Those to look for, of the [formats](#formats-of-tool-calls).",
            extra={"choices": tuple(FORMATS)},
        ),
    ] = tuple(FORMATS)
    guarded: Annotated[
        bool,
        Meta(
            description="Only calls that end the reply count, and only if the server sent none "
            "of its own."
        ),
    ] = False


class TextToolCalls(TextRule):
    """Turns tool calls that were written as text into `tool_calls`.

    Symptom: The agent prints XML or JSON and stops, and no tool runs.

    A block becomes a call only if it parses, names a tool that the request offers and `tool_choice`
    allows, and stands outside fenced and inline code. With no config the rule is `guarded`: the
    model must stop right after the calls, and the server must have sent none of its own.
    `rules.text_tool_calls = true` takes calls anywhere in the answer, and so does a table of
    options, unless it has `guarded = true`. A call in reasoning, or in a think block, counts only
    at the very end of a reply that has no answer.

    Prose streams on. A chunk that ends in a possible opener waits for the next, and a block waits
    until it is settled. What was no call leaves in the chunks that it came in. A request without
    tools is not searched.

    Can be wrong: This rule turns text into an action. A model that ends its answer by quoting a
    well-formed call has it run, unless that stands in a code fence or backticks; also if the quote
    is from a web page that it has read. If your tools must never run so, set the rule to `false`.
    Guarded, a real call that other text follows stays text, while a later one may run. Unguarded,
    any quoted call runs, and one that the server also sends as `tool_calls` runs twice.
    `parallel_tool_calls: false` is not enforced. A call whose raw value holds the format's own tags
    may stay text, or have that value end early; one that lacks a closing tag stays text where that
    shows, and else the value runs on.
    """

    name = "text_tool_calls"
    default = True
    default_options: ClassVar[Json] = {"guarded": True}
    reads_reasoning = True
    Options = CallOptions
    example = RuleExample(
        ['<tool_call>{"name": "tide", ', '"arguments": {"port": "Hull"}}</tool_call>'],
        {"tools": [{"type": "function", "function": {"name": "tide"}}]},
    )

    def __init__(self, stream: StreamState, options: CallOptions) -> None:
        super().__init__(stream, options)
        self._options = options
        self._openers = _openers_anywhere(options.formats)
        self._tools = stream.request.callable_tools
        self.retired = not self._tools
        self._quoting: defaultdict[str, Quoting] = defaultdict(Quoting)  # by field
        self._has_answered = False

    def feed(self, chunk: Chunk) -> list[Chunk]:
        output = super().feed(chunk)
        if self._options.guarded and self.saw_call:
            self.retired = True
        return output

    def parse(self, text: Scanner) -> Step[None]:
        # White space before, between and after calls is only their layout, so it is held.
        blank = ""
        opener = None
        if self.field == "content" and not self._has_answered:
            blank = yield from text.span()
            opener = yield from text.accept(self._openers_at_start())
        while True:
            if not opener:
                self.say(blank)
                blank = ""
                opener = yield from text.until(self._openers, self.say)
                if not opener:
                    return
            has_called = yield from self._read_calls(text, opener, blank)
            if has_called:
                blank = yield from text.span()
                opener = yield from text.accept(self._openers)
                if not opener and not (yield from text.peek()):
                    return
            else:
                blank = ""
                opener = None

    def say(self, text: str) -> None:
        if not self._has_answered and self.field == "content" and text.strip():
            self._has_answered = True
        self._quoting[self.field].feed(text)
        super().say(text)

    def _read_calls(self, text: Scanner, opener: str, blank: str) -> Step[bool]:
        """Pass on what an opener starts as calls and return True, or else pass it on as prose."""
        quoting = self._quoting[self.field]
        in_reasoning = self.field != "content"
        if quoting.is_in_code or (in_reasoning and self._has_answered):
            self.say(blank + opener)
            return False
        is_guarded = self._options.guarded or in_reasoning or quoting.is_thinking
        text.unread(opener)
        text.mark()
        if is_guarded or opener in ORDINARY_OPENERS:
            calls = yield from self._read_last_blocks(text, opener)
        else:
            calls = yield from self._read_block(text, opener)
        fails_guard = is_guarded and (self.saw_call or not self.has_stopped())
        if not calls or fails_guard:
            # What has been read is not searched again. That keeps the time linear, and a call
            # that is quoted inside it does not run.
            length = text.rewind()
            self.say(blank + text.take(length))
            return False
        text.unmark()
        for call in calls:
            self.call(call.name, jsonio.write_text(call.arguments), call.id)
        return True

    def _read_last_blocks(self, text: Scanner, opener: str) -> Step[list[ParsedCall]]:
        """Return no calls, unless blocks and white space are all that is left of the text."""
        calls: list[ParsedCall] = []
        while True:
            block = yield from self._read_block(text, opener)
            if not block:
                return []
            calls.extend(block)
            yield from text.span()
            next_opener = yield from text.accept(self._openers)
            if not next_opener:
                break
            text.unread(next_opener)
            opener = next_opener
        following = yield from text.peek()
        if following:
            return []
        return calls

    def _read_block(self, text: Scanner, opener: str) -> Step[list[ParsedCall]]:
        """If no format fits, the text is left as far on as any of them has read."""
        furthest = len(opener)
        for form in _formats_by_opener(self._options.formats)[opener]:
            reader = BlockReader(text, self._tools, self._tool_names, self.has_stopped)
            text.mark()
            try:
                yield from form.read(reader)
            except ValueError:
                length = text.rewind()
                furthest = max(furthest, length)
            else:
                text.unmark()
                return reader.calls
        text.take(furthest)
        return []

    def _openers_at_start(self) -> Markers:
        """The ordinary openers count here too, unless the client has asked for JSON."""
        response_format = as_object(self.stream.request.body.get("response_format"))
        wants_json = response_format.get("type") not in (None, "text")
        if wants_json:
            return self._openers
        return markers(tuple(_formats_by_opener(self._options.formats)))

    @cached_property
    def _tool_names(self) -> Markers:
        return Markers(self._tools)


@functools.lru_cache(maxsize=64)
def _formats_by_opener(names: tuple[str, ...]) -> dict[str, list[Format]]:
    by_opener: dict[str, list[Format]] = {}
    for name in names:
        form = FORMATS[name]
        for opener in form.openers:
            by_opener.setdefault(opener, []).append(form)
    return by_opener


@functools.lru_cache(maxsize=64)
def _openers_anywhere(names: tuple[str, ...]) -> Markers:
    """The openers of these formats that count anywhere in the text."""
    openers = _formats_by_opener(names)
    return Markers(opener for opener in openers if opener not in ORDINARY_OPENERS)
