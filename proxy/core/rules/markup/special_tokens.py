from typing import Annotated

from msgspec import Meta

from proxy.core.model.stream_state import StreamState
from proxy.core.rules import base
from proxy.core.rules.base import RuleExample
from proxy.core.rules.markup.text_rule import TextRule
from proxy.core.text.scanner import Scanner, Step, markers

_END_OF_TURN = (
    *(
        "<|im_end|>",
        "<|endoftext|>",
        "<|end_of_text|>",
        "<|eot_id|>",
        "<|eom_id|>",
        "<|eot|>",
        "<|end|>",
        "<|return|>",
    ),
    *(
        "<end_of_turn>",
        "<eos>",
        "</s>",
        "<｜end▁of▁sentence｜>",
        "<|END_OF_TURN_TOKEN|>",
        "<|user|>",
        "<|observation|>",
    ),
)
_STRIKETHROUGH = "<s>"


class SpecialOptions(base.Options, frozen=True):
    tokens: Annotated[
        tuple[Annotated[str, Meta(min_length=1, max_length=200)], ...],
        Meta(description="The tokens to drop, in place of the built-in ones."),
    ] = _END_OF_TURN


class SpecialTokens(TextRule):
    """Drops an end-of-turn token at the very end of the answer.

    Symptom: The answer ends in `<|im_end|>` or `</s>`, and JSON output no longer parses.

    A token that more text follows is left alone, and so is a `</s>` that closes an HTML `<s>`.

    Can be wrong: An answer about chat templates that really ends with such a token.
    """

    name = "special_tokens"
    default = False
    Options = SpecialOptions
    example = RuleExample(["Noon.", "<|im_", "end|>"])

    def __init__(self, stream: StreamState, options: SpecialOptions) -> None:
        super().__init__(stream, options)
        self._tokens = markers(options.tokens)
        self._tail = ""
        self._struck = False

    def parse(self, text: Scanner) -> Step[None]:
        while token := (yield from text.until(self._tokens, self.say)):
            if token == "</s>" and self._struck:
                self._struck = False
                self.say(token)
                continue
            run = []
            while token:
                run += [token, (yield from text.span())]
                token = yield from text.accept(self._tokens)
            if (yield from text.peek()) or self.finish is None:
                self.say("".join(run))

    def say(self, text: str) -> None:
        self._struck |= _STRIKETHROUGH in self._tail + text
        self._tail = (self._tail + text)[-2:]
        super().say(text)
