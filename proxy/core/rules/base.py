"""What a rule is: a small object that lives for one stream, with `feed` and `flush`.

A rule's docstring is its page in the manual: a summary, then paragraphs that open with "Symptom:"
and "Can be wrong:". Its `example` is run to make the before and after on that page.
"""

import re
from dataclasses import dataclass, field
from typing import Annotated, Any, ClassVar, TypeAlias

from msgspec import Meta, Struct

from proxy.core.model.chunk import Chunk
from proxy.core.model.documented import Documented
from proxy.core.model.failure import Ending, over_limit
from proxy.core.model.stream_state import StreamState
from proxy.core.text.jsonio import Json

# The triggers of a rule that must see every text, and of one that needs to see none.
ALWAYS = re.compile("")
NEVER = re.compile("(?!)")

# A marker or a key that the config adds.
ShortText: TypeAlias = Annotated[str, Meta(min_length=1, max_length=200)]


class Options(Struct, frozen=True):
    """What the config may set for a rule. A rule that has options subclasses it."""


@dataclass(frozen=True)
class RuleExample:
    """Each of `chunks` is a content string, a delta, or a whole chunk (which has "choices")."""

    chunks: list[str | Json]
    request: Json = field(default_factory=dict)
    finish: str | None = "stop"
    options: Json = field(default_factory=dict)


class Rule(Documented):
    """Repairs one fault. A subclass overrides only the methods that it needs."""

    name: ClassVar[str]
    example: ClassVar[RuleExample]
    Options: ClassVar[type[Options]] = Options

    # Whether it runs when no setting names it, and with which options it then does.
    default: ClassVar[bool]
    default_options: ClassVar[Json] = {}
    # If False, one instance sees every chunk of the stream.
    per_choice: ClassVar[bool] = True
    # If False, what it does with a chunk never depends on the text.
    reads_text: ClassVar[bool] = True
    # If True, it keeps its state when the upstream is asked again.
    outlives_attempt: ClassVar[bool] = False
    # If True, its edits are mere tidying as long as the text, the calls and the finish stay.
    tidies: ClassVar[bool] = False

    def __init__(self, stream: StreamState, options: Any) -> None:
        self.stream = stream
        # A rule sets this once it holds nothing and has nothing left to do. It is then skipped.
        self.retired = False

    def feed(self, chunk: Chunk) -> list[Chunk]:
        """Return `[chunk]` to leave it alone, `[]` to hold or drop it, or what replaces it."""
        return [chunk]

    def flush(self, finish: str | None) -> list[Chunk]:
        """Release what is held. `finish` is the choice's reason, or None if the stream failed.

        It is called once. All that the rule is fed afterwards is the chunk with that finish.
        """
        return []

    def trigger(self, chunk: Chunk) -> re.Pattern[str]:
        """Tell the fast path which texts this rule has to see. Overriding it is optional.

        `chunk` has just been fed. The rule promises to treat alike a chunk that differs only in
        its text, unless the pattern is found in that text. Such chunks skip the rule, and are fed
        to it later, joined into one.
        """
        if self.reads_text:
            return ALWAYS
        return NEVER

    def judge(self, ending: Ending) -> Ending:
        """For rules that see the whole stream: say how it really ended."""
        return ending

    def check_held(self, characters: int) -> None:
        """Note how much text the rule holds, and fail the stream if that is over the limit."""
        self.stream.note_held(characters)
        limits = self.stream.limits
        if characters > limits.max_held_chars:
            raise over_limit(f"the text held by rule {self.name}", limits, "max_held_chars")
