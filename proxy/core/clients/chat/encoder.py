"""What a client of `/chat/completions` gets: a stream of chunks, or one completion."""

from collections.abc import Sequence
from dataclasses import replace

from proxy.core.clients.chat.assembler import Assembler
from proxy.core.clients.encoder import Encoder, Output
from proxy.core.decode.framing import Comment
from proxy.core.model.chunk import Chunk, MultiChoiceEvent
from proxy.core.model.failure import End, Ending, Failure
from proxy.core.model.limits import Limits
from proxy.core.text import jsonio


class ChatStreamEncoder(Encoder):
    is_streamed = True
    passes_chat_events = True

    def encode(self, output: Sequence[Output]) -> bytes:
        events = []
        position = 0
        while position < len(output):
            item = output[position]
            count = 1
            if isinstance(item, bytes):
                events.append(item)
            elif isinstance(item, Comment):
                events.append(b":%b\n" % item.text.encode())
            elif item.part_of and _has_all_parts(item.part_of, output, position):
                events.append(b"data: %b\n\n" % item.part_of.raw)
                count = item.part_of.choice_count
            else:
                events.append(item.encode())
            position += count
        return b"".join(events)

    def heartbeat(self) -> bytes:
        # A blank line after it would make an empty event, which crashes openai-go before 3.43.
        return b": keep-alive\n"

    def end(self, ending: Ending) -> bytes:
        if isinstance(ending, Failure):
            return b"data: %b\n\n" % jsonio.write(ending.body())
        if ending is End.CLOSED:
            return b""
        return b"data: [DONE]\n\n"


class ChatCompletionEncoder(Encoder):
    passes_chat_events = True

    def __init__(self, limits: Limits) -> None:
        self._assembler = Assembler(limits)

    def encode(self, output: Sequence[Output]) -> bytes:
        for item in output:
            if isinstance(item, Chunk):
                self._assembler.add(item)
        return b""

    def whole(self, original: bytes | None) -> bytes:
        if original and jsonio.is_valid(original):
            return original
        return jsonio.write(self._assembler.completion())

    def with_partial_answer(self, failure: Failure) -> Failure:
        partial = self._assembler.completion()
        if not partial["choices"]:
            return failure
        return replace(failure, members=failure.members | {"partial": partial}, raw=None)


def chat_encoder(is_streamed: bool, limits: Limits) -> Encoder:
    if is_streamed:
        return ChatStreamEncoder()
    return ChatCompletionEncoder(limits)


def _has_all_parts(whole: MultiChoiceEvent, output: Sequence[Output], start: int) -> bool:
    """Whether a chunk with several choices came through the rules with all of them untouched."""
    count = whole.choice_count
    run = output[start : start + count]
    if len(run) < count:
        return False
    return all(isinstance(item, Chunk) and item.part_of is whole for item in run)
