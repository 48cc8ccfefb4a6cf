"""Finds the rule behind each changed delta.

The proxy does not note that while it serves. A replay does, and its marks are laid over the real
deltas by their place in the text, since the real ones may have been cut or encoded otherwise.
"""

import bisect
from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple, TypeAlias

from proxy.core.model.chunk import Chunk
from proxy.recording.changes import Change
from proxy.recording.parts import ChunkPart, PartKind, parts_of
from proxy.recording.replay import Outcome

_RulesByChunk: TypeAlias = dict[Chunk, set[str]]


class Mark(NamedTuple):
    """The rules that have touched a delta."""

    edited: frozenset[str] = frozenset()  # they changed what it says, or where it is cut
    tidied: frozenset[str] = frozenset()  # they changed only the rest


class _Track(NamedTuple):
    """One choice's text of one kind. The deltas without text are a track too."""

    choice: int
    kind: PartKind | None


class _Place(NamedTuple):
    track: _Track
    offset: int


def parts_with_text(chunk: Chunk) -> list[ChunkPart]:
    return [part for part in parts_of(chunk) if part.text]


class RuleMarks:
    def __init__(self, outcome: Outcome) -> None:
        self._edited: _RulesByChunk = {}
        self._tidied: _RulesByChunk = {}
        for change in outcome.changes:
            _inherit_marks(self._edited, change)
            _inherit_marks(self._tidied, change)
            marks = self._edited if _is_visible(change) else self._tidied
            for chunk in change.made + outcome.origins(change.taken):
                marks[chunk] = marks.get(chunk, set()) | {change.rule}

    def laid_over(self, real: list[Chunk], replayed: list[Chunk]) -> list[Mark]:
        """A mark for each of `real`."""
        offsets = defaultdict(list)
        chunks = defaultdict(list)
        for chunk, place in zip(replayed, _places(replayed), strict=True):
            offsets[place.track].append(place.offset)
            chunks[place.track].append(chunk)

        marks = []
        for place in _places(real):
            position = bisect.bisect_right(offsets[place.track], place.offset) - 1
            marks.append(self._mark(chunks[place.track][position]) if position >= 0 else Mark())
        return marks

    def _mark(self, chunk: Chunk) -> Mark:
        return Mark(frozenset(self._edited.get(chunk, ())), frozenset(self._tidied.get(chunk, ())))


def _places(chunks: Iterable[Chunk]) -> list[_Place]:
    """Where each chunk's first part begins."""
    lengths: defaultdict[_Track, int] = defaultdict(int)
    places = []
    for chunk in chunks:
        parts = parts_with_text(chunk)
        track = _Track(max(chunk.index, 0), parts[0].kind if parts else None)
        places.append(_Place(track, lengths[track]))
        if not parts:
            lengths[track] += 1
        for part in parts:
            lengths[track._replace(kind=part.kind)] += len(part.text)
    return places


def _inherit_marks(marks: _RulesByChunk, change: Change) -> None:
    inherited: set[str] = set()
    for chunk in change.taken:
        inherited.update(marks.get(chunk, ()))
    for chunk in change.made:
        marks[chunk] = inherited


def _is_visible(change: Change) -> bool:
    before = [parts for parts in map(parts_with_text, change.taken) if parts]
    after = [parts for parts in map(parts_with_text, change.made) if parts]
    return before != after
