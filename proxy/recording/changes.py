"""Follows what the rules do in a replay, and pairs the chunks that each took with those it made."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from proxy.core.clients.encoder import Output
from proxy.core.model.chunk import Chunk
from proxy.core.rules.structure.split_content import LargeDelta
from proxy.core.session.attempts import ChatAttempt
from proxy.core.session.observer import Observer


@dataclass
class Change:
    """The chunks that a rule took, and those that it made of them."""

    rule: str
    taken: list[Chunk] = field(default_factory=list)
    made: list[Chunk] = field(default_factory=list)


class _RuleStep(NamedTuple):
    """One call of a rule's `feed` or `flush`."""

    rule: str
    fed: Chunk | None
    made: list[Chunk]


class ChangeListener(Observer):
    needs_chunks = True

    def __init__(self) -> None:
        self.output: list[tuple[float, Output]] = []  # each with its time
        self.chunks: list[tuple[float, Chunk]] = []  # of the latest attempt, before the rules
        self._now = 0.0
        self._steps: list[_RuleStep] = []
        self._released: set[tuple[str, Chunk]] = set()  # by a rule that only held them

    def asked(self, attempt: ChatAttempt, now: float) -> None:
        self.chunks = []

    def received(self, data: bytes, now: float) -> None:
        self._now = now

    def decoded(self, chunk: Chunk) -> None:
        self.chunks.append((self._now, chunk))

    def sent(self, output: Sequence[Output], now: float) -> None:
        self.output.extend((now, item) for item in output)

    def changed(self, rule: str, fed: Chunk | None, result: list[Chunk]) -> None:
        made = []
        for chunk in result:
            if chunk.made_by is None:
                made.append(chunk)
            else:
                self._released.add((rule, chunk))
        self._steps.append(_RuleStep(rule, fed, made))

    def changes(self, repairs: Counter[str]) -> list[Change]:
        """In the order in which they were completed, so what one makes, only a later one takes."""
        complete = []
        incomplete: dict[str, Change] = {}  # by rule: it has taken chunks, and made none yet
        for rule, fed, made in self._steps:
            is_taken = fed is not None and (rule, fed) not in self._released
            if not repairs[rule] or not (is_taken or made) or any(map(_was_left_whole, made)):
                continue
            change = incomplete.setdefault(rule, Change(rule))
            if fed and is_taken:
                change.taken.append(fed)
            for chunk in made:
                change.made.extend(chunk.pieces if isinstance(chunk, LargeDelta) else [chunk])
            if made:
                complete.append(incomplete.pop(rule))
        return complete + list(incomplete.values())


def _was_left_whole(chunk: Chunk) -> bool:
    return isinstance(chunk, LargeDelta) and not chunk.pieces
