"""What a client of `/chat/completions` gets. An `Encoder` is all that the session knows of a client's API."""

from collections.abc import Sequence
from dataclasses import replace
from typing import TypeAlias

from proxy.core.clients.chat.assembler import Assembler
from proxy.core.decode.framing import Comment
from proxy.core.model.chunk import Chunk
from proxy.core.model.failure import End, Ending, Failure
from proxy.core.model.limits import Limits
from proxy.core.text import jsonio

Output: TypeAlias = Chunk | Comment | bytes  # the bytes are whole events from the fast path

EVENT_STREAM = "text/event-stream; charset=utf-8"


class Encoder:
    """A streamed response is `encode` and `heartbeat` in any order, and then `end`. Any other is `whole` or `error`."""

    is_streamed = False
    content_type = EVENT_STREAM
    passes_chat_events = True  # else the fast path's go through `recode`

    @property
    def is_full(self) -> bool:
        return False

    @property
    def kept_size(self) -> int:
        """About how many bytes it keeps of what has been sent, to write them again later."""
        return 0

    def recode(self, events: bytes) -> bytes:
        """Like `encode`, but it never raises."""
        return events

    def encode(self, output: Sequence[Output]) -> bytes:
        return b""

    def heartbeat(self) -> bytes:
        return b": keep-alive\n"  # a blank line would make an empty event, which crashes openai-go before 3.43

    def end(self, ending: Ending) -> bytes:
        if isinstance(ending, Failure):
            return b"data: %b\n\n" % jsonio.write(ending.body())
        return b"" if ending is End.CLOSED else b"data: [DONE]\n\n"

    def whole(self, original: bytes | None) -> bytes:
        """`original` is the upstream's own body, if that needed no repair."""
        raise NotImplementedError

    def error(self, failure: Failure) -> bytes:
        return failure.raw or jsonio.write(failure.body())


class ChatStream(Encoder):
    is_streamed = True

    def encode(self, output: Sequence[Output]) -> bytes:
        events = []
        position = 0
        while position < len(output):
            item = output[position]
            position += 1
            if isinstance(item, bytes):
                events.append(item)
            elif isinstance(item, Comment):
                events.append(b":%b\n" % item.text.encode())
            elif item.part_of and _all_parts(
                item.part_of, output[position - 1 : position - 1 + item.part_of[1]]
            ):
                events.append(b"data: %b\n\n" % item.part_of[0])
                position += item.part_of[1] - 1
            else:
                events.append(item.encode())
        return b"".join(events)


class ChatCompletion(Encoder):
    def __init__(self, limits: Limits) -> None:
        self._assembler = Assembler(limits)

    def encode(self, output: Sequence[Output]) -> bytes:
        for item in output:
            if isinstance(item, Chunk):
                self._assembler.add(item)
        return b""

    def whole(self, original: bytes | None) -> bytes:
        return (
            original
            if original and jsonio.is_valid(original)
            else jsonio.write(self._assembler.completion())
        )

    def error(self, failure: Failure) -> bytes:
        if (partial := self._assembler.completion())["choices"]:
            failure = replace(failure, members=failure.members | {"partial": partial}, raw=None)
        return super().error(failure)


def chat_encoder(is_streamed: bool, limits: Limits) -> Encoder:
    return ChatStream() if is_streamed else ChatCompletion(limits)


def _all_parts(whole: tuple[bytes, int], run: Sequence[Output]) -> bool:
    """Whether a chunk with several choices came through the rules with all of them untouched."""
    return len(run) == whole[1] and all(
        isinstance(item, Chunk) and item.part_of is whole for item in run
    )
