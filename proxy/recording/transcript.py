"""A reply as it stood on one side of the proxy: its chunks, when each came, and how it ended."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property

from proxy.core.clients.chat.assembler import Assembler
from proxy.core.decode.reader import Item, Reader
from proxy.core.model.chunk import REASONING_KEYS, Chunk
from proxy.core.model.failure import End, Ending, Failure
from proxy.core.model.limits import Limits
from proxy.core.model.request import ChatRequest
from proxy.core.model.stream_state import StreamState
from proxy.core.text.jsonio import Json, as_list, as_object, as_text

Reads = list[tuple[float, bytes]]  # a body's bytes, with the seconds since the request


@dataclass
class Transcript:
    events: list[tuple[float, Chunk]] = field(default_factory=list)
    ending: Ending = End.CLOSED

    @classmethod
    def of(cls, reads: Reads, request: ChatRequest, failure: Failure | None = None) -> "Transcript":
        """Read a body without repairing it."""
        transcript, reader = cls(), Reader(StreamState(request, Limits(), "unknown", 0))
        for moment, data in reads:
            transcript._add(moment, reader.feed(data))
        transcript._add(reads[-1][0] if reads else 0, [*reader.close(), failure or End.CLOSED])
        return transcript

    @property
    def chunks(self) -> list[Chunk]:
        return [chunk for _, chunk in self.events]

    @cached_property
    def completion(self) -> Json:
        assembler = Assembler(Limits())
        for chunk in self.chunks:
            assembler.add(chunk)
        return assembler.completion()

    @property
    def choice(self) -> Json:
        return as_object(next(iter(self.completion["choices"]), None))

    @property
    def message(self) -> Json:
        return as_object(self.choice.get("message"))

    @property
    def content(self) -> str:
        return as_text(self.message.get("content"))

    @property
    def reasoning(self) -> str:
        return next(
            (text for key in REASONING_KEYS if (text := as_text(self.message.get(key)))), ""
        )

    @property
    def calls(self) -> list[Json]:
        return [
            as_object(as_object(call).get("function"))
            for call in as_list(self.message.get("tool_calls"))
        ]

    @property
    def failure(self) -> Failure | None:
        return self.ending if isinstance(self.ending, Failure) else None

    def _add(self, moment: float, items: Iterable[Item]) -> None:
        for item in items:
            if isinstance(item, Chunk):
                self.events.append((moment, item))
            elif isinstance(item, End | Failure) and self.ending is End.CLOSED:
                self.ending = item
