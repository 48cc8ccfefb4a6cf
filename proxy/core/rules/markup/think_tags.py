from collections.abc import Mapping
from typing import Annotated

from msgspec import Meta, field

from proxy.core.model.stream_state import StreamState
from proxy.core.rules import base
from proxy.core.rules.base import RuleExample, ShortText
from proxy.core.rules.markup.text_rule import TextRule
from proxy.core.text.scanner import NEWLINES, Scanner, Step, markers

THINK_TAGS = {
    "<think>": "</think>",
    "<seed:think>": "</seed:think>",
    "<mm:think>": "</mm:think>",
    "[THINK]": "[/THINK]",
    "◁think▷": "◁/think▷",
    "<|START_THINKING|>": "<|END_THINKING|>",
    "<|open|>think<|sep|>": "<|close|>think<|sep|>",
}
_BEDROCK_OPENER = "<reasoning>"
_BEDROCK_CLOSER = "</reasoning>"
_NO_REASONING = "</mm:think>"  # a reply that opens with this closer has no block
_APRIEL_ANSWER = "[BEGIN FINAL RESPONSE]"
_APRIEL_ANSWER_END = "[END FINAL RESPONSE]"
_K3_ANSWER_END = "<|close|>response<|sep|>"
_LINE_BREAKS = ("\n", "\r")

# Wrappers around the answer, each with its closers. Those that are control tokens may also open
# an answer that has no reasoning.
_CONTROL_WRAPPERS = {
    "<|START_RESPONSE|>": ("<|END_RESPONSE|>",),
    "<|START_TEXT|>": ("<|END_TEXT|>",),
    "<|open|>response<|sep|>": (_K3_ANSWER_END, _K3_ANSWER_END + "<|close|>message<|sep|>"),
}
_WRAPPERS = {"<response>": ("</response>",), **_CONTROL_WRAPPERS}


class ThinkBlock(TextRule):
    """The base of the rules that take a leading block as reasoning."""

    def read_reasoning(self, text: Scanner, *closers: str) -> Step[str | None]:
        """Read up to one of the closers, and return it. The newlines around it are dropped."""
        closer_or_line_break = markers((*closers, *_LINE_BREAKS))
        while True:
            marker = yield from text.until(closer_or_line_break, self.think)
            if marker is None or marker in closers:
                break
            more_newlines = yield from text.span(NEWLINES)
            newlines = marker + more_newlines
            marker = yield from text.accept(markers(closers))
            if marker:
                break
            self.think(newlines)
        yield from text.span(NEWLINES)
        return marker

    def read_answer(self, text: Scanner, *closers: str) -> Step[None]:
        """Pass on the rest of the text. A closer is dropped only at its very end."""
        while True:
            closer = yield from text.until(markers(closers), self.say)
            if not closer:
                return
            blank = yield from text.span()
            following = yield from text.peek()
            if following:
                self.say(closer + blank)


class ThinkOptions(base.Options, frozen=True):
    starts_inside: Annotated[
        bool,
        Meta(
            description="The prompt template has already opened the block, so only its closing "
            "tag appears."
        ),
    ] = False
    keep: Annotated[
        bool, Meta(description="The block stays in the content, and only a wrapper after it goes.")
    ] = False
    extra_tags: Annotated[
        dict[ShortText, ShortText],
        Meta(description="More opening tags, each with its closing tag."),
    ] = field(default_factory=dict)


class ThinkTags(ThinkBlock):
    """Turns a leading `<think>` block into `reasoning_content`. On with the `granite` profile.

    Symptom: The answer starts with `<think>` and the model's reasoning, or with that reasoning
    alone.

    It also knows `<seed:think>`, `<mm:think>`, `[THINK]`, `◁think▷`, Command's and Kimi K3's tags,
    and the `<reasoning>` that Amazon Bedrock puts around each delta. With `starts_inside`, Apriel's
    `[BEGIN FINAL RESPONSE]` ends the block too. The newlines around the block go, and so does a
    wrapper around the answer, such as Granite's `<response>`. Tags later in the answer are text. A
    block that never closes is all reasoning.

    Can be wrong: An answer that really opens with such a tag, say because the prompt asked for
    `<reasoning>`. With `starts_inside`, a reply with thinking turned off never closes the block,
    and all of it becomes reasoning.
    """

    name = "think_tags"
    default = False
    Options = ThinkOptions
    example = RuleExample(["<th", "ink>\nCheck.", "\n</think>\n\nNoon."])

    def __init__(self, stream: StreamState, options: ThinkOptions) -> None:
        super().__init__(stream, options)
        self._starts_inside = options.starts_inside
        self._keeps_block = options.keep
        self._tags = THINK_TAGS | options.extra_tags

    def parse(self, text: Scanner) -> Step[None]:
        is_inside = self._starts_inside and not self.saw_reasoning
        self._starts_inside = False  # it does not hold for text that is parsed anew after a call
        blank = yield from text.span()
        opener = yield from text.accept(markers((*self._tags, _BEDROCK_OPENER, _NO_REASONING)))
        if self._keeps_block:
            self.say(blank + (opener or ""))
            if opener in self._tags or is_inside:
                yield from self._keep_block(text, opener)
                yield from self._unwrap(text, _WRAPPERS)
        elif opener == _BEDROCK_OPENER and opener not in self._tags:
            yield from self._read_bedrock_deltas(text)
        elif opener == _NO_REASONING:
            yield from text.span(NEWLINES)
        elif opener or is_inside:
            if opener:
                yield from text.span(NEWLINES)
            else:
                self.think(blank.lstrip("\r\n"))
            closer = yield from self.read_reasoning(text, *self._closers_of(opener))
            if closer == _APRIEL_ANSWER:
                yield from self.read_answer(text, _APRIEL_ANSWER_END)
            yield from self._unwrap(text, _WRAPPERS)
        else:
            yield from self._unwrap(text, _CONTROL_WRAPPERS, blank)

    def _keep_block(self, text: Scanner, opener: str | None) -> Step[None]:
        closer = yield from text.until(markers(self._closers_of(opener)), self.say)
        if closer:
            self.say(closer)

    def _read_bedrock_deltas(self, text: Scanner) -> Step[None]:
        """Each delta has its own pair of tags, so the reasoning goes on while another follows."""
        while True:
            closer = yield from text.until(markers((_BEDROCK_CLOSER,)), self.think)
            if not closer:
                return
            opener = yield from text.accept(markers((_BEDROCK_OPENER,)))
            if not opener:
                return

    def _unwrap(
        self, text: Scanner, wrappers: Mapping[str, tuple[str, ...]], blank: str = ""
    ) -> Step[None]:
        """Drop a wrapper around the answer. `blank` is white space that has been read before it."""
        blank += yield from text.span()
        wrapper = yield from text.accept(markers(tuple(wrappers)))
        if wrapper:
            yield from self.read_answer(text, *wrappers[wrapper])
        else:
            self.say(blank)

    def _closers_of(self, opener: str | None) -> tuple[str, ...]:
        """A block that the prompt has opened may end with any closer."""
        if opener in self._tags:
            return (self._tags[opener],)
        return (*self._tags.values(), _APRIEL_ANSWER)
