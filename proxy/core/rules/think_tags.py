from typing import Annotated

from msgspec import Meta

from proxy.core.rules import base
from proxy.core.rules.base import Example
from proxy.core.rules.text_rule import TextRule
from proxy.core.scanner import NEWLINES, Markers, Scanner, Step
from proxy.core.stream import Stream

_OPEN = Markers(["<think>"])
_CLOSE = Markers(["</think>"])
_CLOSE_OR_NEWLINE = Markers(["</think>", "\n", "\r"])
_OPEN_RESPONSE = Markers(["<response>"])
_CLOSE_RESPONSE = Markers(["</response>"])


class ThinkOptions(base.Options, frozen=True):
    starts_inside: Annotated[
        bool, Meta(description="The prompt template has already opened the block, so only `</think>` appears.")
    ] = False
    keep: Annotated[bool, Meta(description="The block stays in the content, and only a wrapper after it goes.")] = False


class ThinkTags(TextRule):
    """Turns a leading `<think>` block into `reasoning_content`. On with the `granite` profile.

    Symptom: The answer starts with `<think>` and the model's reasoning.

    The newlines around the block go, and so does Granite's `<response>` wrapper after it. Tags later in the answer are
    text. A block that never closes is all reasoning.

    Can be wrong: An answer that really opens with `<think>`. With `starts_inside`, a reply with thinking turned off
    never closes the block, and all of it becomes reasoning.
    """

    name = "think_tags"
    default = False
    Options = ThinkOptions
    example = Example(["<th", "ink>\nCheck.", "\n</think>\n\nNoon."])

    def __init__(self, stream: Stream, options: ThinkOptions) -> None:
        super().__init__(stream, options)
        self._starts_inside = options.starts_inside
        self._keeps_block = options.keep

    def parse(self, text: Scanner) -> Step[None]:
        inside, self._starts_inside = self._starts_inside and not self.saw_reasoning, False
        blank = yield from text.span()
        if self._keeps_block:
            self.say(blank + ((opener := (yield from text.accept(_OPEN))) or ""))
            if opener or inside:
                self.say((yield from text.until(_CLOSE, self.say)) or "")
                yield from self._answer(text)
            return
        if (yield from text.accept(_OPEN)):
            yield from text.span(NEWLINES)
        elif inside:
            self.think(blank.lstrip("\r\n"))
        else:
            self.say(blank)
            return
        yield from self._reasoning(text)
        yield from text.span(NEWLINES)
        yield from self._answer(text)

    def _answer(self, text: Scanner) -> Step[None]:
        blank = yield from text.span()
        if (yield from text.accept(_OPEN_RESPONSE)):
            yield from self._response(text)
        else:
            self.say(blank)

    def _reasoning(self, text: Scanner) -> Step[None]:
        while (marker := (yield from text.until(_CLOSE_OR_NEWLINE, self.think))) in ("\n", "\r"):
            newlines = f"{marker}{(yield from text.span(NEWLINES))}"
            if (yield from text.accept(_CLOSE)):
                return
            self.think(newlines)

    def _response(self, text: Scanner) -> Step[None]:
        while tag := (yield from text.until(_CLOSE_RESPONSE, self.say)):
            blank = yield from text.span()
            if (yield from text.peek()):  # only the last one is the wrapper's
                self.say(tag + blank)
