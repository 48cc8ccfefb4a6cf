from proxy.core.rules.base import RuleExample
from proxy.core.rules.markup.think_tags import ThinkBlock
from proxy.core.text.scanner import NEWLINES, Markers, Scanner, Step

_CLOSER = "<channel|>"
_EMPTY_BLOCK = "<|channel>thought" + _CLOSER
_OPENERS = Markers(["<|channel>thought\n", _EMPTY_BLOCK])


class ThoughtChannel(ThinkBlock):
    """Turns Gemma 4's leaked thought channel into `reasoning_content`.

    Symptom: The answer starts with `<|channel>thought`.

    It acts only on content that opens with the channel. The block may be empty. A stray
    `<channel|>` at the very end of such an answer goes too.

    Can be wrong: An answer that really opens with these control tokens.
    """

    name = "thought_channel"
    default = True
    example = RuleExample(["<|channel>", "thought\n", "Check.", "<channel|>", "Noon."])

    def parse(self, text: Scanner) -> Step[None]:
        blank = ""
        # Many healthy answers open with newlines after their reasoning, and those must not wait.
        if not self.saw_reasoning:
            blank = yield from text.span()
        opener = yield from text.accept(_OPENERS)
        if not opener:
            self.say(blank)
            return
        if opener == _EMPTY_BLOCK:
            text.unread(_CLOSER)
        yield from text.span(NEWLINES)
        yield from self.read_reasoning(text, _CLOSER)
        yield from self.read_answer(text, _CLOSER)
