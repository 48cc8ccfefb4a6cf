from proxy.core.rules.base import RuleExample
from proxy.core.rules.markup.think_tags import ThinkBlock
from proxy.core.text.scanner import NEWLINES, Markers, Scanner, Step

_CLOSE = "<channel|>"
_OPEN = Markers(["<|channel>thought\n", "<|channel>thought" + _CLOSE])


class ThoughtChannel(ThinkBlock):
    """Turns Gemma 4's leaked thought channel into `reasoning_content`.

    Symptom: The answer starts with `<|channel>thought`.

    It acts only on content that opens with the channel. The block may be empty. A stray `<channel|>` at the very end
    of the answer goes too.

    Can be wrong: An answer that really opens with these control tokens.
    """

    name = "thought_channel"
    default = True
    example = RuleExample(["<|channel>", "thought\n", "Check.", "<channel|>", "Noon."])

    def parse(self, text: Scanner) -> Step[None]:
        blank = (
            "" if self.saw_reasoning else (yield from text.span())
        )  # many answers open with newlines after it
        if not (opener := (yield from text.accept(_OPEN))):
            self.say(blank)
            return
        if opener.endswith(_CLOSE):
            text.unread(_CLOSE)
        yield from text.span(NEWLINES)
        yield from self.read_reasoning(text, _CLOSE)
        yield from self.read_answer(text, _CLOSE)
