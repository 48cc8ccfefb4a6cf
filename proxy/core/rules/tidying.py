"""Tells a rule that has only tidied from one that has changed what a client reads."""

from collections import Counter

from proxy.core.model.chunk import PAYLOAD_KEYS, Chunk, is_payload
from proxy.core.rules.base import Rule


class TidyingLedger:
    """Balances what went into each rule that tidies against what came out of it.

    A rule may hold a chunk, or part it in two, so the sums are compared and not the single edits.
    """

    def __init__(self) -> None:
        self._balances: Counter[str] = Counter()

    @property
    def tidy_rules(self) -> set[str]:
        return {name for name, balance in self._balances.items() if balance == 0}

    def note_edit(self, rule: Rule, fed: Chunk | None, result: list[Chunk]) -> None:
        if not rule.tidies:
            return
        went_in = _checksum(fed) if fed else 0
        came_out = sum(map(_checksum, result))
        self._balances[rule.name] += went_in - came_out


def _checksum(chunk: Chunk) -> int:
    """Of what a client reads in it."""
    total = 0
    for key, value in chunk.delta.items():
        if key in PAYLOAD_KEYS and is_payload(key, value):
            total += hash((chunk.index, key, repr(value)))
    if chunk.finish:
        total += hash((chunk.index, repr(chunk.finish)))
    return total
