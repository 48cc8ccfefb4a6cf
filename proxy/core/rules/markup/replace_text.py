from typing import Annotated

from msgspec import Meta, field

from proxy.core.model.stream_state import StreamState
from proxy.core.rules import base
from proxy.core.rules.base import RuleExample, ShortText
from proxy.core.rules.markup.text_rule import TextRule
from proxy.core.text.scanner import Scanner, Step, markers


class ReplaceOptions(base.Options, frozen=True):
    texts: Annotated[
        dict[ShortText, str],
        Meta(description='Each text, with what takes its place; `""` removes it.'),
    ] = field(default_factory=dict)


class ReplaceText(TextRule):
    """Replaces or removes the literal texts that you name.

    Symptom: The answer has a stray marker or character that no other rule knows.

    It reads the content and the reasoning, before the other rules for markup do. Of texts that
    begin at one place the longest counts, and a replacement is not searched again. Only the
    possible start of a text waits.

    Can be wrong: It knows no context, so the text is replaced in code and in quotes too.
    """

    name = "replace_text"
    default = False
    reads_reasoning = True
    Options = ReplaceOptions
    example = RuleExample(["No<|p", "ad|>on."], options={"texts": {"<|pad|>": ""}})

    def __init__(self, stream: StreamState, options: ReplaceOptions) -> None:
        super().__init__(stream, options)
        self._replacements = options.texts
        self._texts = markers(tuple(options.texts))
        self.retired = not options.texts

    def parse(self, text: Scanner) -> Step[None]:
        while True:
            found = yield from text.until(self._texts, self.say)
            if not found:
                return
            self.discard(found)
            self.say(self._replacements[found])
