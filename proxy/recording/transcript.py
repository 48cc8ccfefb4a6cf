"""A reply as it stood on one side of the proxy: its chunks, when each came, and how it ended."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from proxy.core.clients.base import ClientApi
from proxy.core.clients.chat.assembler import Assembler
from proxy.core.decode import errors
from proxy.core.decode.framing import Frame, Framer, Payload
from proxy.core.decode.reader import Reader, ReplyItem
from proxy.core.model.chunk import REASONING_KEYS, Chunk
from proxy.core.model.failure import End, Ending, Failure
from proxy.core.model.limits import Limits
from proxy.core.model.request import ChatRequest
from proxy.core.model.stream_state import StreamState
from proxy.core.text.jsonio import Json, as_list, as_object, as_text

Reads = list[tuple[float, bytes]]  # a body's bytes, with the seconds since the request


@dataclass
class Transcript:
    """A reply's chunks with their times, and how it ended."""

    events: list[tuple[float, Chunk]] = field(default_factory=list)
    ending: Ending = End.CLOSED

    @classmethod
    def of(cls, reads: Reads, request: ChatRequest, failure: Failure | None = None) -> "Transcript":
        """Read a body without repairing it."""
        transcript = cls()
        reader = Reader(StreamState(request, Limits(), "unknown", 0))
        for moment, data in reads:
            transcript._add(moment, reader.feed(data))
        last_moment = reads[-1][0] if reads else 0
        transcript._add(last_moment, reader.close())
        if failure:
            transcript._add(last_moment, [failure])
        return transcript

    @classmethod
    def of_bridge(cls, reads: Reads, api: ClientApi) -> "Transcript":
        """Read what a client of another API was sent."""
        transcript = cls()
        framer = Framer(Limits())
        moment = 0.0
        for moment, data in reads:
            transcript._add(moment, _read_back(framer.feed(data), api))
        transcript._add(moment, _read_back(framer.close(), api))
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
        """The first choice, or {} if there is none."""
        choices = self.completion["choices"]
        if not choices:
            return {}
        return as_object(choices[0])

    @property
    def finish_reason(self) -> Any:
        return self.choice.get("finish_reason")

    @property
    def usage(self) -> Any:
        return self.completion.get("usage")

    @property
    def message(self) -> Json:
        return as_object(self.choice.get("message"))

    @property
    def content(self) -> str:
        return as_text(self.message.get("content"))

    @property
    def reasoning(self) -> str:
        for key in REASONING_KEYS:
            text = as_text(self.message.get(key))
            if text:
                return text
        return ""

    @property
    def calls(self) -> list[Json]:
        """The `function` of each tool call."""
        calls = as_list(self.message.get("tool_calls"))
        return [as_object(as_object(call).get("function")) for call in calls]

    @property
    def failure(self) -> Failure | None:
        if isinstance(self.ending, Failure):
            return self.ending
        return None

    def _add(self, moment: float, items: Iterable[ReplyItem]) -> None:
        for item in items:
            if isinstance(item, Chunk):
                self.events.append((moment, item))
            elif isinstance(item, End | Failure) and self.ending is End.CLOSED:
                self.ending = item  # the first ending is the one that counts


def _read_back(frames: Iterable[Frame], api: ClientApi) -> Iterator[ReplyItem]:
    for frame in frames:
        if not isinstance(frame, Payload):
            continue
        value = as_object(frame.value)
        if value.get("type") == "error":
            yield errors.from_value(value)
        else:
            yield from api.read_back(value)
