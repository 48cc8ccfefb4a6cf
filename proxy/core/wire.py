"""The bytes that a streaming client gets."""

from collections.abc import Sequence

from proxy.core import jsonio
from proxy.core.chunk import Chunk
from proxy.core.failure import End, Ending, Failure
from proxy.core.framing import Comment

# No blank line follows a comment: that would be an empty event, which crashes openai-go before 3.43.
HEARTBEAT = b": keep-alive\n"


def encode(output: Sequence[Chunk | Comment]) -> bytes:
    events = []
    position = 0
    while position < len(output):
        item = output[position]
        position += 1
        if isinstance(item, Comment):
            events.append(b":%b\n" % item.text.encode())
        elif item.part_of and _all_parts(item.part_of, output[position - 1 : position - 1 + item.part_of[1]]):
            events.append(b"data: %b\n\n" % item.part_of[0])
            position += item.part_of[1] - 1
        else:
            events.append(item.encode())
    return b"".join(events)


def encode_ending(ending: Ending) -> bytes:
    if isinstance(ending, Failure):
        return b"data: %b\n\n" % jsonio.write(ending.body())
    return b"" if ending is End.CLOSED else b"data: [DONE]\n\n"


def _all_parts(whole: tuple[bytes, int], run: Sequence[Chunk | Comment]) -> bool:
    """Whether a chunk with several choices came through the rules with all of them untouched."""
    return len(run) == whole[1] and all(isinstance(item, Chunk) and item.part_of is whole for item in run)
