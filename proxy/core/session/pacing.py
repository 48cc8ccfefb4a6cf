"""Decides when each event is sent. Time is an argument here; the caller owns the clock.

Events leave in order, and at once unless a lump's pieces are ahead of them. Pieces are spread out so that they read
as a stream, closer together as the backlog grows, and none is later than its lump's `max_lag_ms`.
"""

import math
from collections import deque

from proxy.core.clients.chat.encoder import Output
from proxy.core.model.chunk import Chunk
from proxy.core.rules.structure.split_content import LargeDelta

TIMER_RESOLUTION = 0.002

_PIECE_SECONDS = 0.02  # 50 tokens a second: a model's own pace
_SHARE_OF_LAG = 0.9  # the rest is for timers that ring late
_MAX_BACKLOG_CHARS = 8 * 2**20
_EVENT_WEIGHT = 256


class Pacer:
    def __init__(self) -> None:
        self._queue: deque[tuple[float, Output]] = deque()  # with the time at which each came
        self._size = 0
        self.spared = 0  # lumps that were sent as they came
        self._whole: set[LargeDelta] = set()  # of those, the ones that still wait
        self._latest: dict[int, LargeDelta] = {}  # of each choice, while it waits or is being sent
        self._lump: LargeDelta | None = None
        self._pieces: deque[Chunk] = deque()  # of the lump that is being sent
        self._piece_time = self._piece_seconds = 0.0
        self._unpaced = 0  # how many of the queue's items must not wait

    @property
    def is_idle(self) -> bool:
        return not (self._pieces or self._queue)

    @property
    def next_time(self) -> float:
        return self._piece_time if self._pieces else math.inf

    @property
    def needs_tokens(self) -> LargeDelta | None:
        """The lump whose turn it is, if it waits for `split`."""
        item = self._queue[0][1] if self._queue and not self._pieces else None
        return item if isinstance(item, LargeDelta) and item not in self._whole else None

    def add(self, item: Output, now: float) -> None:
        if isinstance(item, Chunk) and item.content and not self.is_idle:
            self._spare_lumps(item.index)
        self._queue.append((now, item))
        self._size += _weight(item)
        if isinstance(item, LargeDelta) and not item.options.every:
            self._latest[item.index] = item
        is_call = isinstance(item, Chunk) and (
            item.delta.get("tool_calls") or item.delta.get("function_call")
        )
        if is_call or self._size > _MAX_BACKLOG_CHARS:  # behind a call, an agent is waiting to act
            self.stop_pacing()

    def stop_pacing(self) -> None:
        """Everything that waits is due now."""
        self._unpaced = len(self._queue)
        if self._pieces:
            self._piece_time = self._piece_seconds = 0

    def split(self, tokens: list[bytes] | None, now: float) -> None:
        is_paced = not self._unpaced
        arrived, lump = self._pop()
        assert isinstance(lump, LargeDelta)
        self._lump, self._pieces = lump, deque(lump.split(tokens))
        self._piece_time = max(now, self._piece_time) if is_paced else 0
        left = arrived + _SHARE_OF_LAG * lump.options.max_lag_ms / 1000 - self._piece_time
        self._piece_seconds = (
            min(_PIECE_SECONDS, max(left, 0) / len(self._pieces)) if is_paced else 0
        )

    def due(self, now: float) -> list[Output]:
        output: list[Output] = []
        while True:
            while self._lump and self._pieces and self._piece_time <= now + TIMER_RESOLUTION:
                output.append(piece := self._pieces.popleft())
                self._lump.pieces.append(piece)
                self._piece_time += self._piece_seconds
            if self.is_idle:
                self._lump, self._latest, self._whole = None, {}, set()
            if self._pieces or not self._queue:
                return output
            if not (lump := self.needs_tokens):
                output.append(self._pop()[1])
            elif self._unpaced or lump.options.tokenizer == "words":
                self.split(None, now)
            else:
                return output

    def _spare_lumps(self, index: int) -> None:
        """More content has come, so the server is streaming, and pacing would only delay it."""
        lump = self._latest.pop(index, None)
        if lump is self._lump and self._pieces:
            rest = self._pieces[0].with_delta(
                content="".join(piece.content for piece in self._pieces)
            )
            self._pieces, self._piece_time, self._piece_seconds = deque([rest]), 0, 0
        elif lump and lump is not self._lump and not lump.pieces:
            self._whole.add(lump)
            self.spared += 1

    def _pop(self) -> tuple[float, Output]:
        self._size -= _weight(self._queue[0][1])
        self._unpaced = max(self._unpaced - 1, 0)
        return self._queue.popleft()


def _weight(item: Output) -> int:
    text = (
        item
        if isinstance(item, bytes)
        else item.raw or item.content
        if isinstance(item, Chunk)
        else item.text
    )
    return _EVENT_WEIGHT + len(text)
