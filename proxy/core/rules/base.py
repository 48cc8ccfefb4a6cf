"""What a rule is: a small object that lives for one stream, with `feed` and `flush`.

A rule's docstring is its page in the manual: a one-line summary, then paragraphs that open with "Symptom:" and
"Can be wrong:". Its `example` is run to make the before and after on that page.
"""

import re
from dataclasses import dataclass, field
from typing import Any, ClassVar

from msgspec import Struct

from proxy.core.model.chunk import Chunk
from proxy.core.model.documented import Documented
from proxy.core.model.failure import Ending, over_limit
from proxy.core.model.stream_state import StreamState
from proxy.core.text.jsonio import Json

ALWAYS = re.compile("")
NEVER = re.compile("(?!)")


class Options(Struct, frozen=True):
    pass


@dataclass(frozen=True)
class RuleExample:
    """Each of `chunks` is a content string, a delta, or a whole chunk (which has "choices")."""

    chunks: list[str | Json]
    request: Json = field(default_factory=dict)
    finish: str | None = "stop"


class Rule(Documented):
    name: ClassVar[str]
    default: ClassVar[bool]
    default_options: ClassVar[Json] = {}  # in force when it is on by default, and not by name
    example: ClassVar[RuleExample]
    Options: ClassVar[type[Options]] = Options
    per_choice: ClassVar[bool] = True  # else one instance sees every chunk of the stream
    reads_text: ClassVar[bool] = True  # else, what it does with a chunk never depends on the text
    outlives_attempt: ClassVar[bool] = False  # it keeps its state when the upstream is asked again

    def __init__(self, stream: StreamState, options: Any) -> None:
        self.stream = stream
        self.retired = (
            False  # set this once nothing is held or left to do, and the rule costs no more time
        )

    def feed(self, chunk: Chunk) -> list[Chunk]:
        """Return `[chunk]` to leave it alone, `[]` to hold or drop it, or what should stand in its place."""
        return [chunk]

    def flush(self, finish: str | None) -> list[Chunk]:
        """Release what is held: the choice ends with this reason, or with None because the stream failed.

        It is called once. All that the rule is fed afterwards is the chunk with that finish.
        """
        return []

    def trigger(self, chunk: Chunk) -> re.Pattern[str]:
        """Optional, for speed. `chunk` has just been fed; one that differs only in its text would be treated alike,
        unless this pattern is found in that text. Chunks that skip the rule for that reason are fed later, as one.
        """
        return ALWAYS if self.reads_text else NEVER

    def judge(self, ending: Ending) -> Ending:
        """For rules that see the whole stream: say how it really ended."""
        return ending

    def check_held(self, characters: int) -> None:
        self.stream.note_held(characters)
        if characters > self.stream.limits.max_held_chars:
            raise over_limit(
                f"the text held by rule {self.name}", self.stream.limits, "max_held_chars"
            )
