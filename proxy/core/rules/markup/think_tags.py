from collections.abc import Mapping
from typing import Annotated

from msgspec import Meta

from proxy.core.model.stream_state import StreamState
from proxy.core.rules import base
from proxy.core.rules.base import RuleExample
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
_EACH_DELTA, _EACH_DELTA_END = "<reasoning>", "</reasoning>"
_NO_REASONING = "</mm:think>"
_APRIEL = "[BEGIN FINAL RESPONSE]"
_K3_ANSWER_END = "<|close|>response<|sep|>"
_CONTROL_WRAPPERS = {  # these may also open an answer that has no reasoning
    "<|START_RESPONSE|>": ("<|END_RESPONSE|>",),
    "<|START_TEXT|>": ("<|END_TEXT|>",),
    "<|open|>response<|sep|>": (_K3_ANSWER_END, _K3_ANSWER_END + "<|close|>message<|sep|>"),
}
_WRAPPERS = {"<response>": ("</response>",), **_CONTROL_WRAPPERS}


class ThinkBlock(TextRule):
    """What the rules share that take a leading block as reasoning."""

    def read_reasoning(self, text: Scanner, *closers: str) -> Step[str | None]:
        """Up to one of the closers, which it returns. The newlines around that go."""
        while (marker := (yield from text.until(markers((*closers, "\n", "\r")), self.think))) in (
            "\n",
            "\r",
        ):
            newlines = f"{marker}{(yield from text.span(NEWLINES))}"
            if marker := (yield from text.accept(markers(closers))):
                break
            self.think(newlines)
        yield from text.span(NEWLINES)
        return marker

    def read_answer(self, text: Scanner, *closers: str) -> Step[None]:
        """Only a closer at the very end goes."""
        while tag := (yield from text.until(markers(closers), self.say)):
            blank = yield from text.span()
            if (yield from text.peek()):
                self.say(tag + blank)


class ThinkOptions(base.Options, frozen=True):
    starts_inside: Annotated[
        bool,
        Meta(
            description="The prompt template has already opened the block, so only its closing tag appears."
        ),
    ] = False
    keep: Annotated[
        bool, Meta(description="The block stays in the content, and only a wrapper after it goes.")
    ] = False


class ThinkTags(ThinkBlock):
    """Turns a leading `<think>` block into `reasoning_content`. On with the `granite` profile.

    Symptom: The answer starts with `<think>` and the model's reasoning, or with that reasoning alone.

    It also knows `<seed:think>`, `<mm:think>`, `[THINK]`, `◁think▷`, Command's and Kimi K3's tags, and the
    `<reasoning>` that Amazon Bedrock puts around each delta. With `starts_inside`, Apriel's `[BEGIN FINAL RESPONSE]`
    ends the block too. The newlines around the block go, and so does a wrapper around the answer, such as Granite's
    `<response>`. Tags later in the answer are text. A block that never closes is all reasoning.

    Can be wrong: An answer that really opens with such a tag, say because the prompt asked for `<reasoning>`. With
    `starts_inside`, a reply with thinking turned off never closes the block, and all of it becomes reasoning.
    """

    name = "think_tags"
    default = False
    Options = ThinkOptions
    example = RuleExample(["<th", "ink>\nCheck.", "\n</think>\n\nNoon."])

    def __init__(self, stream: StreamState, options: ThinkOptions) -> None:
        super().__init__(stream, options)
        self._starts_inside = options.starts_inside
        self._keeps_block = options.keep

    def parse(self, text: Scanner) -> Step[None]:
        inside, self._starts_inside = self._starts_inside and not self.saw_reasoning, False
        blank = yield from text.span()
        opener = yield from text.accept(markers((*THINK_TAGS, _EACH_DELTA, _NO_REASONING)))
        closers = (THINK_TAGS[opener],) if opener in THINK_TAGS else (*THINK_TAGS.values(), _APRIEL)
        if self._keeps_block:
            self.say(blank + (opener or ""))
            if opener in THINK_TAGS or inside:
                self.say((yield from text.until(markers(closers), self.say)) or "")
                yield from self._unwrap(text, _WRAPPERS)
        elif opener == _EACH_DELTA:
            while (yield from text.until(markers((_EACH_DELTA_END,)), self.think)):
                if not (yield from text.accept(markers((_EACH_DELTA,)))):
                    break
        elif opener == _NO_REASONING:
            yield from text.span(NEWLINES)
        elif opener or inside:
            if opener:
                yield from text.span(NEWLINES)
            else:
                self.think(blank.lstrip("\r\n"))
            if (yield from self.read_reasoning(text, *closers)) == _APRIEL:
                yield from self.read_answer(text, "[END FINAL RESPONSE]")
            yield from self._unwrap(text, _WRAPPERS)
        else:
            yield from self._unwrap(text, _CONTROL_WRAPPERS, blank)

    def _unwrap(
        self, text: Scanner, wrappers: Mapping[str, tuple[str, ...]], blank: str = ""
    ) -> Step[None]:
        blank += yield from text.span()
        if wrapper := (yield from text.accept(markers(tuple(wrappers)))):
            yield from self.read_answer(text, *wrappers[wrapper])
        else:
            self.say(blank)
