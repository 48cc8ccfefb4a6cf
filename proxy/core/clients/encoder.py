"""How repaired chunks become a client's bytes. Each client API has its own subclasses."""

from collections.abc import Sequence
from typing import TypeAlias

from proxy.core.decode.framing import Comment
from proxy.core.model.chunk import Chunk
from proxy.core.model.failure import Ending, Failure

Output: TypeAlias = Chunk | Comment | bytes  # the bytes are whole chat events from the fast path

EVENT_STREAM = "text/event-stream; charset=utf-8"


class Encoder:
    """Writes one response.

    A streamed one is `encode` and `heartbeat` in any order, and then `end`. An unstreamed one is
    added up in `encode`, and then written by `whole`. `close` follows either.
    """

    is_streamed = False
    passes_chat_events = False  # the client takes the upstream's events as they are

    @property
    def is_full(self) -> bool:
        """Whether it keeps more than the limits allow, so that `encode` would raise."""
        return False

    @property
    def kept_size(self) -> int:
        """About how many bytes it keeps of what has been sent, to write them again later."""
        return 0

    def encode(self, output: Sequence[Output]) -> bytes:
        raise NotImplementedError

    def recode(self, events: bytes) -> bytes:
        """Like `encode`, for chat events from the fast path. It never raises."""
        raise NotImplementedError

    def heartbeat(self) -> bytes:
        raise NotImplementedError

    def end(self, ending: Ending) -> bytes:
        raise NotImplementedError

    def whole(self, original: bytes | None) -> bytes:
        """`original` is the upstream's own body, if that needed no repair."""
        raise NotImplementedError

    def with_partial_answer(self, failure: Failure) -> Failure:
        """The failure that ends an unstreamed response, with what had come before it."""
        return failure

    def close(self, now: float) -> None:
        """The response has ended, or the client has left."""
