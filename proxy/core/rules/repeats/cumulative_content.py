import re
from typing import Any

from proxy.core.model.chunk import REASONING_KEYS, Chunk
from proxy.core.model.stream_state import StreamState
from proxy.core.rules.base import ALWAYS, NEVER, Rule, RuleExample
from proxy.core.text.jsonio import as_text

_KEYS = ("content", *REASONING_KEYS)
_GROWTHS_THAT_PROVE = 2
_MAX_HELD_CHUNKS = 8
_TELLING_LENGTH = 3  # of a first delta, for a text that ends after one growth


class CumulativeContent(Rule):
    """Cuts deltas that restate the text so far down to what is new.

    Symptom: The text snowballs: "HighHigh tideHigh tide is".

    It decides once for the content and once for the reasoning, at their start. Deltas that begin with the one before
    are held until two of them have grown, which proves the fault, or one does not, which releases them untouched.
    Overlaps are never matched, and a later delta that does not restate the text ends the rule's work.

    Can be wrong: A healthy answer whose first three tokens each extend the last, such as "1", "10", "100".
    """

    name = "cumulative_content"
    default = False
    example = RuleExample(["High", "High tide", "High tide at noon."])

    def __init__(self, stream: StreamState, options: Any) -> None:
        super().__init__(stream, options)
        self._cumulative: dict[str, bool] = {}  # the keys that are decided
        self._said: dict[str, str] = {}
        self._held: list[Chunk] = []
        self._held_key = ""

    def feed(self, chunk: Chunk) -> list[Chunk]:
        texts = {key: text for key in _KEYS if (text := as_text(chunk.delta.get(key)))}
        if not texts:
            return [*self._release(), chunk] if chunk.has_payload else [chunk]
        key, text = next(iter(texts.items()))
        output = self._release() if key != self._held_key else []
        if key in self._cumulative:
            return output + (self._cut(chunk, key) if self._cumulative[key] else [chunk])
        if key not in self._said:
            self._said[key] = text
            return [*output, chunk]
        extends = text.startswith(self._held[-1].delta[key] if self._held else self._said[key])
        self._held.append(chunk)
        self._held_key = key
        if (
            not extends
            or self._growths() >= _GROWTHS_THAT_PROVE
            or len(self._held) >= _MAX_HELD_CHUNKS
        ):
            output += self._decide(extends and self._growths() >= _GROWTHS_THAT_PROVE)
        return output

    def flush(self, finish: str | None) -> list[Chunk]:
        return self._release()

    def trigger(self, chunk: Chunk) -> re.Pattern[str]:
        is_healthy = all(
            self._cumulative.get(key) is False for key in _KEYS if chunk.delta.get(key)
        )
        return NEVER if is_healthy and not self._held else ALWAYS

    def _release(self) -> list[Chunk]:
        if not self._held:
            return []
        return self._decide(
            self._growths() > 0 and len(self._said[self._held_key].strip()) >= _TELLING_LENGTH
        )

    def _growths(self) -> int:
        return (
            len(
                {
                    len(self._said[self._held_key]),
                    *(len(chunk.delta[self._held_key]) for chunk in self._held),
                }
            )
            - 1
        )

    def _decide(self, cumulative: bool) -> list[Chunk]:
        held, key, self._held = self._held, self._held_key, []
        self._cumulative[key] = cumulative
        return [rest for chunk in held for rest in self._cut(chunk, key)] if cumulative else held

    def _cut(self, chunk: Chunk, key: str) -> list[Chunk]:
        said, text = self._said[key], chunk.delta[key]
        said = (
            said if text.startswith(said) else said.rstrip("\ufffd").rstrip()
        )  # half a character, now made whole
        if not text.startswith(said):
            self._cumulative[key] = False
            return [chunk]
        self._said[key] = text
        twins = [
            name for name in _KEYS if chunk.delta.get(name) == text
        ]  # both reasoning keys may hold the text
        new = text[len(said) :]
        return (
            [chunk.with_delta(**dict.fromkeys(twins, new))]
            if new
            else chunk.without(*twins).unless_blank()
        )
