"""The lines that a finding quotes from the server's replies: few, short, and safe to print."""

from proxy.commands import display
from proxy.core.model.chunk import Chunk
from proxy.recording.parts import describe_chunk
from proxy.recording.transcript import Transcript

MAX_CHUNKS = 3

_MAX_LINE_CHARS = 300
_MAX_EXCERPT_CHARS = 200


def line(text: str) -> str:
    return display.shortened(text, _MAX_LINE_CHARS)


def excerpt(text: str) -> str:
    """For a part of a line."""
    return display.shortened(text, _MAX_EXCERPT_CHARS)


def first_chunks(chunks: list[Chunk], with_envelope: bool = False) -> list[str]:
    return [line(describe_chunk(chunk, with_envelope)) for chunk in chunks[:MAX_CHUNKS]]


def last_chunks(transcript: Transcript, count: int = 2, with_envelope: bool = False) -> list[str]:
    return first_chunks(transcript.chunks[-count:], with_envelope)


def both_texts(streamed: str, unstreamed: str) -> list[str]:
    return [f"streamed:   {excerpt(streamed)}", f"unstreamed: {excerpt(unstreamed)}"]
