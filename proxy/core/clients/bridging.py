"""What every bridge from another API to chat completions needs."""

import re
from collections.abc import Iterator, Mapping, Sequence

from proxy.core.clients.encoder import Encoder, Output
from proxy.core.model.chunk import Chunk
from proxy.core.model.failure import Failure, bad_request, over_limit
from proxy.core.model.limits import Limits
from proxy.core.text import jsonio
from proxy.core.text.jsonio import Json, as_list, as_object, as_text

_PAYLOAD = re.compile(rb"\{.*\}")
_THOUGHT_KEYS = ("reasoning_content", "reasoning", "reasoning_text", "thinking")
_MAX_QUOTED_TYPE = 60
_TYPE_NAMES: dict[type, str] = {
    str: "a string",
    bool: "true or false",
    list: "a list",
    dict: "an object",
}

# The request


def check_types(body: Json, types: Mapping[str, type]) -> None:
    for key, expected in types.items():
        value = body.get(key)
        if value is not None and not isinstance(value, expected):
            raise bad_request(f"'{key}' must be {_TYPE_NAMES[expected]}", param=key)


def cannot_express(route: str, field: str, what: str = "") -> Failure:
    message = (
        f"ssefix serves this upstream's {route} from chat completions,"
        f" which cannot express {what or repr(field)}"
    )
    return bad_request(message, "unsupported_parameter", param=field)


def quote_type(kind: object) -> str:
    """A `type` that the client sent, cut short for an error message."""
    return repr(str(kind)[:_MAX_QUOTED_TYPE])


def stream_members(is_streamed: bool) -> Json:
    """The bridged APIs always report usage."""
    if is_streamed:
        return {"stream": True, "stream_options": {"include_usage": True}}
    return {"stream": False}


def without_nulls(members: Json) -> Json:
    return {key: value for key, value in members.items() if value is not None}


# The reply


class BridgeEncoder(Encoder):
    """Turns chunks into another API's events, and keeps no more of them than the limits allow."""

    def __init__(self, is_streamed: bool, limits: Limits) -> None:
        self.is_streamed = is_streamed
        self._limits = limits
        self._size = 0  # of what the subclass keeps

    @property
    def is_full(self) -> bool:
        return self._size > self._limits.max_event_bytes

    @property
    def kept_size(self) -> int:
        return self._size

    def encode(self, output: Sequence[Output]) -> bytes:
        for chunk in _chunks_in(output):
            self._add(chunk)
        self._check()
        return self._take_events()

    def recode(self, events: bytes) -> bytes:
        for chunk in _chunks_in([events]):
            self._add(chunk)
        return self._take_events()

    def _check(self) -> None:
        """Raises a `Failure` if the answer cannot go on."""
        if self.is_full:
            raise over_limit("the answer that is kept", self._limits, "max_event_bytes")

    def _add(self, chunk: Chunk) -> None:
        raise NotImplementedError

    def _take_events(self) -> bytes:
        raise NotImplementedError


def _chunks_in(output: Sequence[Output]) -> Iterator[Chunk]:
    """Comments are dropped: they would put off the heartbeat, and not every client counts them."""
    for item in output:
        if isinstance(item, Chunk):
            yield item
        elif isinstance(item, bytes):
            for payload in _PAYLOAD.findall(item):
                body, _ = jsonio.read(payload)
                yield Chunk(body)


def thought_in(delta: Json) -> str:
    for key in _THOUGHT_KEYS:
        if key in delta and as_text(delta[key]):
            return as_text(delta[key])
    return ""


def call_entries_in(delta: Json) -> list[Json]:
    """A `function_call` of the old form counts as one more."""
    if "tool_calls" not in delta and "function_call" not in delta:
        return []
    entries = [as_object(entry) for entry in as_list(delta.get("tool_calls"))]
    function = as_object(delta.get("function_call"))
    if any(function.values()):
        entries.append({"index": "function_call", "function": function})
    return entries


def cut_in_a_call() -> Failure:
    return Failure("the upstream's answer ended in the middle of a tool call", "stream_cut")


# Reading back


def chunk_with(finish: object = None, **delta: object) -> Chunk:
    return Chunk({"choices": [{"index": 0, "delta": delta, "finish_reason": finish}]})


def chunk_with_call(index: object, **function: object) -> Chunk:
    return chunk_with(tool_calls=[{"index": index, "function": function}])
