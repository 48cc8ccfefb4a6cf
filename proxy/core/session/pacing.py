"""Decides when each event is sent. Time is an argument here; the caller owns the clock.

Events leave in order, and at once unless the pieces of a large delta are ahead of them. Pieces are
spread out so that they read as a stream, closer together as the backlog grows, and none is later
than its delta's `max_lag_ms`.
"""

import math
from collections import deque
from typing import NamedTuple

from proxy.core.clients.encoder import Output
from proxy.core.model.chunk import Chunk
from proxy.core.rules.structure.split_content import LargeDelta

TIMER_RESOLUTION = 0.002

_PIECE_SECONDS = 0.02  # 50 tokens a second: a model's own pace
_SHARE_OF_LAG = 0.9  # the rest is for timers that ring late
_MAX_BACKLOG_CHARS = 8 * 2**20
_EVENT_OVERHEAD_CHARS = 256
_MAX_TOKENIZED_CHARS = 2**17  # a longer delta is split into words


class _Waiting(NamedTuple):
    """An item in the queue, with the time at which it came."""

    item: Output
    since: float


class Pacer:
    """The queue between the rules and the encoder."""

    def __init__(self) -> None:
        self.unsplit_count = 0  # of large deltas that were sent as they came
        self._queue: deque[_Waiting] = deque()
        self._size = 0
        self._unpaced = 0  # how many items at the head of the queue must not wait
        self._unsplit: set[LargeDelta] = set()  # those in the queue that will leave as they came
        self._latest: dict[int, LargeDelta] = {}  # by choice, while it waits or is being sent
        self._sending: LargeDelta | None = None
        self._pieces: deque[Chunk] = deque()  # what is left of that one
        self._piece_time = 0.0  # when the next piece is due
        self._piece_seconds = 0.0

    @property
    def is_idle(self) -> bool:
        return not self._pieces and not self._queue

    @property
    def next_time(self) -> float:
        return self._piece_time if self._pieces else math.inf

    @property
    def needs_tokens(self) -> LargeDelta | None:
        """The large delta whose turn it is, if it waits for `split`."""
        if self._pieces or not self._queue:
            return None
        item = self._queue[0].item
        if isinstance(item, LargeDelta) and item not in self._unsplit:
            return item
        return None

    def add(self, item: Output, now: float) -> None:
        if isinstance(item, Chunk) and item.content and not self.is_idle:
            self._stop_splitting(item.index)
        self._queue.append(_Waiting(item, now))
        self._size += _size_of(item)
        if isinstance(item, LargeDelta) and not item.options.every:
            self._latest[item.index] = item
        # Behind a call, an agent is waiting to act.
        if _has_call(item) or self._size > _MAX_BACKLOG_CHARS:
            self.stop_pacing()

    def stop_pacing(self) -> None:
        """Everything that waits is due now."""
        self._unpaced = len(self._queue)
        if self._pieces:
            self._send_pieces_at_once()

    def split(self, tokens: list[bytes] | None, now: float) -> None:
        """Begin to send the delta that `needs_tokens`. Without tokens, it is split into words."""
        is_paced = self._unpaced == 0
        delta, since = self._pop()
        assert isinstance(delta, LargeDelta)
        self._sending = delta
        self._pieces = deque(delta.split(tokens))
        if not is_paced:
            self._send_pieces_at_once()
            return
        self._piece_time = max(now, self._piece_time)
        latest_time = since + _SHARE_OF_LAG * delta.options.max_lag_ms / 1000
        seconds_left = max(latest_time - self._piece_time, 0)
        self._piece_seconds = min(_PIECE_SECONDS, seconds_left / len(self._pieces))

    def due(self, now: float) -> list[Output]:
        output: list[Output] = []
        while True:
            self._take_due_pieces(output, now)
            if self.is_idle:
                self._sending = None
                self._latest.clear()
                self._unsplit.clear()
            if self._pieces or not self._queue:
                return output
            delta = self.needs_tokens
            if delta is None:
                output.append(self._pop().item)
            elif self._unpaced or not _is_for_a_tokenizer(delta):
                self.split(None, now)
            else:
                return output

    def _take_due_pieces(self, output: list[Output], now: float) -> None:
        while self._sending and self._pieces and self._piece_time <= now + TIMER_RESOLUTION:
            piece = self._pieces.popleft()
            output.append(piece)
            self._sending.pieces.append(piece)
            self._piece_time += self._piece_seconds

    def _stop_splitting(self, index: int) -> None:
        """More content has come, so the server is streaming, and pacing would only delay it."""
        delta = self._latest.pop(index, None)
        if delta is None:
            return
        if delta is self._sending and self._pieces:
            rest = "".join(piece.content for piece in self._pieces)
            self._pieces = deque([self._pieces[0].with_delta(content=rest)])
            self._send_pieces_at_once()
        elif delta is not self._sending and not delta.pieces:
            self._unsplit.add(delta)
            self.unsplit_count += 1

    def _send_pieces_at_once(self) -> None:
        self._piece_time = 0
        self._piece_seconds = 0

    def _pop(self) -> _Waiting:
        waiting = self._queue.popleft()
        self._size -= _size_of(waiting.item)
        self._unpaced = max(self._unpaced - 1, 0)
        return waiting


def _is_for_a_tokenizer(delta: LargeDelta) -> bool:
    return delta.options.tokenizer != "words" and len(delta.content) <= _MAX_TOKENIZED_CHARS


def _has_call(item: Output) -> bool:
    if not isinstance(item, Chunk):
        return False
    return bool(item.delta.get("tool_calls") or item.delta.get("function_call"))


def _size_of(item: Output) -> int:
    if isinstance(item, bytes):
        return _EVENT_OVERHEAD_CHARS + len(item)
    if isinstance(item, Chunk):
        return _EVENT_OVERHEAD_CHARS + len(item.raw or item.content)
    return _EVENT_OVERHEAD_CHARS + len(item.text)
