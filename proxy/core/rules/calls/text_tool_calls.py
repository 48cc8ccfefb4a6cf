import functools
import re
from collections import defaultdict
from dataclasses import dataclass, field
from typing import Annotated, ClassVar

from msgspec import Meta

from proxy.core.model.chunk import Chunk
from proxy.core.model.offered_tools import OfferedTools
from proxy.core.model.stream_state import StreamState
from proxy.core.rules import base
from proxy.core.rules.base import RuleExample
from proxy.core.rules.formats import FORMATS, NAMED_FORMATS, ORDINARY_OPENERS
from proxy.core.rules.formats.grammar import BlockReader, CallFormat, ParsedCall
from proxy.core.rules.formats.shape import FENCE
from proxy.core.rules.markup.call_tags import peek_tag
from proxy.core.rules.markup.quoting import Quoting
from proxy.core.rules.markup.text_rule import TextRule
from proxy.core.rules.markup.think_tags import THINK_TAGS
from proxy.core.text import jsonio
from proxy.core.text.jsonio import Json
from proxy.core.text.scanner import Scanner, Step, markers

MAX_PROSE_BETWEEN_CALLS = 4096  # characters
_PLAIN_NAME = re.compile(r"[\w.\-]{1,64}")
_THINK_CLOSERS = tuple(THINK_TAGS.values())


@dataclass
class _Passage:
    """A piece of the text: prose, or calls with their layout."""

    text: str
    calls: list[ParsedCall] = field(default_factory=list)


class CallOptions(base.Options, frozen=True):
    formats: Annotated[
        tuple[str, ...],
        Meta(
            description="Those to look for, of the [formats](#formats-of-tool-calls).",
            extra={"choices": tuple(NAMED_FORMATS)},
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

    It goes by [shape](#formats-of-tool-calls). A block becomes a call only if it parses, names a
    tool that the request offers and `tool_choice` allows, and is not quoted: in a fence, in
    backticks, in a block quote, or in code that is indented below other text. With no config the
    rule is `guarded`: the reply must end with a call, which only white space and control tokens may
    follow, and the server must have sent none of its own. Earlier calls then count too, with up to
    4,096 characters of prose before the next.
    `rules.text_tool_calls = true` takes calls anywhere in the answer, and so does a table of
    options, unless it has `guarded = true`. A call in reasoning, or in a think block, counts only
    at the very end of a reply that has no answer.

    Prose streams on. A chunk that ends in a possible opener waits for the next, and a block waits
    until it is settled, with the prose that follows it. What was no call leaves in the chunks that
    it came in. A request without tools is not searched.

    Can be wrong: This rule turns text into an action. A model that quotes a well-formed call has it
    run, if its answer ends with that call or another; also if the quote is from a web page that it
    has read. A code fence or backticks prevent that, unless the one fenced call is the whole
    answer. If your tools must never run so, set the rule to `false`. Guarded, a real call that only
    prose follows stays text. Unguarded, any quoted call runs, and one that the server also sends as
    `tool_calls` runs twice. `parallel_tool_calls: false` is not enforced. A call whose raw value
    holds the format's own tags may stay text, or have that value end early; one that lacks a
    closing tag stays text where that shows, and else the value runs on.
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
        self._is_guarded = options.guarded
        self._formats = _formats_by_opener(options.formats)
        self._landmarks_at_start = markers((*self._formats, *_THINK_CLOSERS))
        anywhere = sorted(self._formats.keys() - ORDINARY_OPENERS)
        self._landmarks = markers((*anywhere, *_THINK_CLOSERS))
        self._tools = OfferedTools(stream.request.tools)
        self._callable_names = set(stream.request.callable_tools)
        self.retired = not self._callable_names
        self._quoting: defaultdict[str, Quoting] = defaultdict(Quoting)  # by field
        self._has_answered = False
        self._has_ended_thought = False
        # From the first call that is not yet known to count, and how much prose may follow.
        self._held: list[_Passage] = []
        self._prose_allowed = 0

    def feed(self, chunk: Chunk) -> list[Chunk]:
        output = super().feed(chunk)
        if self._is_guarded and self.saw_call:
            self.retired = True
        return output

    def parse(self, text: Scanner) -> Step[None]:
        if self.field == "content" and not self._has_answered:
            yield from self._read_start(text)
        while True:
            landmark = yield from text.until(self._landmarks, self.say)
            if not landmark:
                break
            if landmark in _THINK_CLOSERS:
                yield from self._read_after_thought(text, landmark)
            else:
                text.unread(landmark)
                yield from self._read_calls(text, landmark)
        ends_with_call = self._held and self._held[-1].calls
        if ends_with_call and self.has_stopped() and not self.saw_call:
            self._release_as_calls()
        else:
            self._release_as_text()

    def say(self, text: str) -> None:
        if not self._has_answered and self.field == "content" and text.strip():
            self._has_answered = True
        self._quoting[self.field].feed(text)
        if not self._held:
            super().say(text)
        elif text:
            self._held.append(_Passage(text))
            self._prose_allowed -= len(text)
            if self._prose_allowed < 0:
                self._release_as_text()

    def _read_start(self, text: Scanner) -> Step[None]:
        """Here the ordinary openers count too, unless the client has asked for JSON."""
        blank = yield from text.span()
        wants_json = self.stream.request.json_schema is not None
        opener = yield from text.accept(self._landmarks if wants_json else self._landmarks_at_start)
        text.unread(opener or "")
        if opener and opener not in _THINK_CLOSERS:
            yield from self._read_calls(text, opener, blank)
        else:
            self.say(blank)

    def _read_after_thought(self, text: Scanner, closer: str) -> Step[None]:
        """The answer starts here, and calls before it were only drafts."""
        is_quoted = self._quoting[self.field].is_in_code
        self._release_as_text()
        self.say(closer)
        if self.field == "content" and not is_quoted and not self._has_ended_thought:
            self._has_ended_thought = True
            yield from self._read_start(text)

    def _read_calls(self, text: Scanner, opener: str, blank: str = "") -> Step[None]:
        """Read what an opener starts, as calls or else as prose. `blank` stands before it."""
        quoting = self._quoting[self.field]
        in_reasoning = self.field != "content"
        is_quoted = quoting.is_in_code or quoting.is_set_off
        if is_quoted or (in_reasoning and self._has_answered):
            self.say(blank + text.take(len(opener)))
            return
        must_be_last = in_reasoning or quoting.is_thinking or opener in ORDINARY_OPENERS
        block = yield from self._read_block(text, opener)
        if not block.calls:
            self.say(blank + block.text)
            return
        self._prose_allowed = 0 if must_be_last else MAX_PROSE_BETWEEN_CALLS
        while block.calls:
            self._held.append(_Passage(blank + block.text, block.calls))
            if not must_be_last and not self._is_guarded:
                self._release_as_calls()
            blank, block = yield from self._read_after_call(text)
            if block.calls and opener == FENCE:  # a fence quotes, unless it is the whole answer
                self._release_as_text()
                self.say(blank)
                text.unread(block.text)
                return
        # White space and control tokens after a call are its layout, unless prose follows.
        if block.text or (yield from text.peek()):
            self.say(blank + block.text)
        elif self._held:
            self._held[-1].text += blank

    def _read_after_call(self, text: Scanner) -> Step[tuple[str, _Passage]]:
        """Return the layout that follows a call, and the block after that, if one opens there."""
        layout = []
        while True:
            layout.append((yield from text.span()))
            tag = yield from peek_tag(text)
            text.mark()
            block = yield from self._read_block_if_any(text)
            # A control token may also open a block, and is layout only if no more of one follows.
            is_only_tag = tag and len(block.text.rstrip()) <= len(tag.text)
            if not tag or not tag.may_follow_call or not is_only_tag:
                text.unmark()
                return "".join(layout), block
            text.rewind()
            layout.append(text.take(len(tag.text)))

    def _read_block_if_any(self, text: Scanner) -> Step[_Passage]:
        landmark = yield from text.accept(self._landmarks)
        text.unread(landmark or "")
        if not landmark or landmark in _THINK_CLOSERS:
            return _Passage("")
        return (yield from self._read_block(text, landmark))

    def _read_block(self, text: Scanner, opener: str) -> Step[_Passage]:
        """If no format fits, the passage is prose, and goes as far as any of them has read.

        That text is not searched again. So the time stays linear, and a call that is quoted inside
        it does not run.
        """
        furthest = len(opener)
        for form in self._formats[opener]:
            reader = BlockReader(text, self._tools, self.has_stopped)
            text.mark()
            try:
                yield from form.read(reader)
            except ValueError:
                furthest = max(furthest, text.rewind())
                continue
            written = text.take(text.rewind())
            if all(self._may_call(call.name) for call in reader.calls):
                return _Passage(written, reader.calls)
            return _Passage(written)
        return _Passage(text.take(furthest))

    def _may_call(self, name: str) -> bool:
        return name in self._callable_names

    def _release_as_calls(self) -> None:
        for passage in self._held:
            if not passage.calls:
                super().say(passage.text)
            for call in passage.calls:
                self.call(call.name, jsonio.write_text(call.arguments), call.id)
        self._held = []

    def _release_as_text(self) -> None:
        for passage in self._held:
            super().say(passage.text)
        self._held = []


class CallsOfAnyTool(TextToolCalls):
    """For hints alone: it also reads the calls of tools that were not offered."""

    def __init__(self, stream: StreamState, options: CallOptions) -> None:
        super().__init__(stream, options)
        self._tools = _AnyTool(self._tools.schemas)

    def _may_call(self, name: str) -> bool:
        return super()._may_call(name) or name not in self._tools.schemas


class _AnyTool(OfferedTools):
    def find(self, written: str) -> str | None:
        if _PLAIN_NAME.fullmatch(written):
            return super().find(written) or written
        return super().find(written)


@functools.lru_cache(maxsize=64)
def _formats_by_opener(names: tuple[str, ...]) -> dict[str, list[CallFormat]]:
    """For each opener, the formats that may begin there, in the order in which they are tried."""
    forms = [NAMED_FORMATS[name] for name in names]
    openers = {opener for form in forms for opener in form.openers}
    return {opener: [form for form in forms if _may_begin(form, opener)] for opener in openers}


def _may_begin(form: CallFormat, opener: str) -> bool:
    if opener in form.openers:
        return True
    return any(opener.startswith(own) for own in form.openers if own not in ORDINARY_OPENERS)
