"""Decides when each event is sent. Time is an argument here; the caller owns the clock.

Events leave in order, and at once unless a lump's pieces are ahead of them. Pieces are spread out so that they read
as a stream, closer together as the backlog grows, and none is later than its lump's `max_lag_ms`.
"""

from collections import deque

from proxy.core.chunk import Chunk
from proxy.core.framing import Comment
from proxy.core.rules.split_content import Lump

_PIECE_SECONDS = 0.02  # 50 tokens a second: a model's own pace
_SHARE_OF_LAG = 0.9  # the rest is for timers that ring late
_TIMER_RESOLUTION = 0.001
_MAX_BACKLOG_CHARS = 8 * 2**20
_EVENT_WEIGHT = 256


class Pacer:
    def __init__(self) -> None:
        self.backlog: deque[tuple[float, Chunk | Comment]] = deque()
        self._size = 0
        self._hurried = False

    @property
    def next_time(self) -> float | None:
        return self.backlog[0][0] if self.backlog else None

    def add(self, item: Chunk | Comment, tokens: list[bytes] | None, arrived: float, now: float) -> None:
        start = max(now, self.backlog[-1][0]) if self.backlog else now
        if not isinstance(item, Lump):
            self._append(start, item)
            if isinstance(item, Chunk) and (item.delta.get("tool_calls") or item.delta.get("function_call")):
                self.hurry()  # an agent is waiting to act
            return
        pieces = item.split(tokens)
        deadline = arrived + _SHARE_OF_LAG * item.options.max_lag_ms / 1000
        step = min(_PIECE_SECONDS, max(deadline - start, 0) / len(pieces))
        for position, piece in enumerate(pieces, 1 if self.backlog else 0):
            self._append(start + position * step, piece)

    def hurry(self) -> None:
        """Everything that waits is due now."""
        self._hurried = bool(self.backlog)

    def due(self, now: float) -> list[Chunk | Comment]:
        events = []
        while self.backlog and (self._hurried or self.backlog[0][0] <= now + _TIMER_RESOLUTION):
            events.append(self.backlog.popleft()[1])
            self._size -= _weight(events[-1])
        self._hurried = False
        return events

    def _append(self, time: float, item: Chunk | Comment) -> None:
        self.backlog.append((time, item))
        self._size += _weight(item)
        self._hurried |= self._size > _MAX_BACKLOG_CHARS


def _weight(item: Chunk | Comment) -> int:
    return _EVENT_WEIGHT + (len(item.text) if isinstance(item, Comment) else len(item.raw or item.content))
