import re
from typing import Any

from proxy.core.model.chunk import REASONING_KEYS, Chunk
from proxy.core.model.stream_state import StreamState
from proxy.core.rules.base import ALWAYS, NEVER, Rule, RuleExample
from proxy.core.text.jsonio import as_text

_TEXT_KEYS = ("content", *REASONING_KEYS)
_GROWTHS_THAT_PROVE = 2
_MAX_HELD_CHUNKS = 8
# If the text ends after one growth, that counts as proof only for a first delta of this length.
_MIN_FIRST_DELTA_LENGTH = 3


class CumulativeContent(Rule):
    """Cuts deltas that restate the text so far down to what is new.

    Symptom: The text snowballs: "HighHigh tideHigh tide is".

    It decides once for the content and once for the reasoning, at their start. Deltas that begin
    with the one before are held until two of them have grown, which proves the fault, or one does
    not, which releases them untouched. Overlaps are never matched, and a later delta that does not
    restate the text ends the rule's work.

    Can be wrong: A healthy answer whose first three tokens each extend the last, such as "1", "10",
    "100".
    """

    name = "cumulative_content"
    default = False
    example = RuleExample(["High", "High tide", "High tide at noon."])

    def __init__(self, stream: StreamState, options: Any) -> None:
        super().__init__(stream, options)
        self._is_cumulative: dict[str, bool] = {}  # by delta key, once that is decided
        self._sent_text: dict[str, str] = {}  # by delta key
        self._held: list[Chunk] = []
        self._held_key = ""  # the key whose text the held chunks have

    def feed(self, chunk: Chunk) -> list[Chunk]:
        key = _first_text_key(chunk)
        if key is None:
            if chunk.has_payload:
                return [*self._release(), chunk]
            return [chunk]

        output = []
        if key != self._held_key:
            output = self._release()
        if key not in self._sent_text:
            self._sent_text[key] = chunk.delta[key]
            output.append(chunk)
        elif key not in self._is_cumulative:
            output += self._hold(chunk, key)
        elif self._is_cumulative[key]:
            output += self._cut(chunk, key)
        else:
            output.append(chunk)
        return output

    def flush(self, finish: str | None) -> list[Chunk]:
        return self._release()

    def trigger(self, chunk: Chunk) -> re.Pattern[str]:
        if self._held:
            return ALWAYS
        for key in _TEXT_KEYS:
            is_healthy = self._is_cumulative.get(key) is False
            if chunk.delta.get(key) and not is_healthy:
                return ALWAYS
        return NEVER

    def _hold(self, chunk: Chunk, key: str) -> list[Chunk]:
        """Add a chunk to the evidence, and release them all if that settles the question."""
        previous_text = self._sent_text[key]
        if self._held:
            previous_text = self._held[-1].delta[key]
        self._held.append(chunk)
        self._held_key = key

        if not chunk.delta[key].startswith(previous_text):
            return self._decide(is_cumulative=False)
        if self._growths() >= _GROWTHS_THAT_PROVE:
            return self._decide(is_cumulative=True)
        if len(self._held) >= _MAX_HELD_CHUNKS:
            return self._decide(is_cumulative=False)
        return []

    def _release(self) -> list[Chunk]:
        """The held text has ended, so decide on the evidence that there is."""
        if not self._held:
            return []
        first_text = self._sent_text[self._held_key]
        is_long_enough = len(first_text.strip()) >= _MIN_FIRST_DELTA_LENGTH
        return self._decide(is_cumulative=is_long_enough and self._growths() > 0)

    def _growths(self) -> int:
        """How many of the held deltas are longer than the one before."""
        lengths = {len(chunk.delta[self._held_key]) for chunk in self._held}
        lengths.add(len(self._sent_text[self._held_key]))
        return len(lengths) - 1

    def _decide(self, is_cumulative: bool) -> list[Chunk]:
        self._is_cumulative[self._held_key] = is_cumulative
        held = self._held
        self._held = []
        if not is_cumulative:
            return held
        output = []
        for chunk in held:
            output += self._cut(chunk, self._held_key)
        return output

    def _cut(self, chunk: Chunk, key: str) -> list[Chunk]:
        text = chunk.delta[key]
        sent_text = self._sent_text[key]
        if not text.startswith(sent_text):
            # It may have ended in half a character, which is now whole.
            sent_text = sent_text.rstrip("\ufffd").rstrip()
        if not text.startswith(sent_text):
            self._is_cumulative[key] = False
            return [chunk]

        self._sent_text[key] = text
        new_text = text[len(sent_text) :]
        # Both reasoning keys may have the text.
        keys = [name for name in _TEXT_KEYS if chunk.delta.get(name) == text]
        if not new_text:
            return chunk.without(*keys).unless_blank()
        return [chunk.with_delta(**dict.fromkeys(keys, new_text))]


def _first_text_key(chunk: Chunk) -> str | None:
    for key in _TEXT_KEYS:
        if as_text(chunk.delta.get(key)):
            return key
    return None
