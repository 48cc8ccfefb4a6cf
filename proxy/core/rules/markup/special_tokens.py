from typing import Annotated, ClassVar

from msgspec import Meta

from proxy.core.model.stream_state import StreamState
from proxy.core.rules import base
from proxy.core.rules.base import RuleExample, ShortText
from proxy.core.rules.markup.text_rule import TextRule
from proxy.core.text.jsonio import Json
from proxy.core.text.scanner import Scanner, Step, markers

_END_OF_TURN = (
    "<|im_end|>",
    "<|endoftext|>",
    "<|end_of_text|>",
    "<|eot_id|>",
    "<|eom_id|>",
    "<|eot|>",
    "<|end|>",
    "<|return|>",
    "<end_of_turn>",
    "<turn|>",
    "<eos>",
    "</s>",
    "<｜end▁of▁sentence｜>",
    "<|END_OF_TURN_TOKEN|>",
    "<|user|>",
    "<|observation|>",
)
_STRIKETHROUGH = "<s>"
_STRIKETHROUGH_END = "</s>"
_TAIL_LENGTH = len(_STRIKETHROUGH) - 1


class SpecialOptions(base.Options, frozen=True):
    tokens: Annotated[
        tuple[ShortText, ...],
        Meta(description="The tokens to drop, in place of the built-in ones."),
    ] = _END_OF_TURN
    extra_tokens: Annotated[
        tuple[ShortText, ...], Meta(description="More tokens to drop, beside those.")
    ] = ()


class SpecialTokens(TextRule):
    """Drops an end-of-turn token at the very end of the answer.

    Symptom: The answer ends in a token such as `<|im_end|>`, and JSON output no longer parses.

    A token that more text follows is left alone. `</s>` is also HTML, so it goes only if you turn
    the rule on by name, and even then not where it closes an `<s>`.

    Can be wrong: An answer about chat templates that really ends with such a token, outside
    backticks.
    """

    name = "special_tokens"
    default = True
    default_options: ClassVar[Json] = {
        "tokens": [token for token in _END_OF_TURN if token != _STRIKETHROUGH_END]
    }
    Options = SpecialOptions
    example = RuleExample(["Noon.", "<|im_", "end|>"])

    def __init__(self, stream: StreamState, options: SpecialOptions) -> None:
        super().__init__(stream, options)
        self._tokens = markers(options.tokens + options.extra_tokens)
        self._tail = ""  # of the text so far, since a `<s>` may be cut in two
        self._in_strikethrough = False

    def parse(self, text: Scanner) -> Step[None]:
        while True:
            token = yield from text.until(self._tokens, self.say)
            if not token:
                return
            if token == _STRIKETHROUGH_END and self._in_strikethrough:
                self._in_strikethrough = False
                self.say(token)
                continue
            run = yield from self._read_run(text, token)
            following = yield from text.peek()
            ends_answer = not following and self.finish is not None
            if not ends_answer:
                self.say(run)

    def say(self, text: str) -> None:
        recent = self._tail + text
        if _STRIKETHROUGH in recent:
            self._in_strikethrough = True
        self._tail = recent[-_TAIL_LENGTH:]
        super().say(text)

    def _read_run(self, text: Scanner, token: str | None) -> Step[str]:
        """Return this token with the white space and the other tokens that follow it."""
        pieces = []
        while token:
            blank = yield from text.span()
            pieces.append(token + blank)
            token = yield from text.accept(self._tokens)
        return "".join(pieces)
