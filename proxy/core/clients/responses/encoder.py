"""What a client of `/responses` gets. Each chunk's events leave with it; only the end knows whether a call is whole."""

import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, TypeVar

from proxy.core.clients.chat.encoder import Encoder, Output
from proxy.core.clients.responses.items import (
    CustomCall,
    FunctionCall,
    Item,
    Message,
    Reasoning,
    RefusalMessage,
    ReturnableReasoning,
)
from proxy.core.clients.responses.request import ResponsesRequest
from proxy.core.decode.error_kinds import CONTEXT_OVERFLOW
from proxy.core.model.chunk import Chunk
from proxy.core.model.failure import End, Ending, Failure, over_limit
from proxy.core.model.limits import Limits
from proxy.core.rules.structure.finish_reason import NO_END_MARKER
from proxy.core.text import jsonio
from proxy.core.text.jsonio import Json, as_list, as_object, as_text

T = TypeVar("T", bound=Item)

_PAYLOAD = re.compile(rb"\{.*\}")
_THOUGHT_KEYS = ("reasoning_content", "reasoning", "reasoning_text", "thinking")
_INCOMPLETE = {"length": "max_output_tokens", "content_filter": "content_filter"}
_ERROR_CODES = {400: "invalid_prompt", 429: "rate_limit_exceeded"}
_MAX_BLANK = 16
_ITEM_BYTES = 500  # what an item counts for against the limit, beside its text


class _Events:
    """Numbers the events, and holds them until they are sent.

    The items write to this and not to the encoder, since a cycle would keep the whole request in memory.
    """

    def __init__(self, is_streamed: bool) -> None:
        self.count = 0
        self.largest = 0  # about how many bytes an event may have
        self._is_streamed = is_streamed
        self._unsent: list[bytes] = []

    def emit(self, name: str, members: Json) -> None:
        if self._is_streamed:
            event = jsonio.write(
                {"type": name, "sequence_number": self.count, **members}, self.largest
            )
            self._unsent.append(b"event: %b\ndata: " % name.encode())
            self._unsent.append(event)
            self._unsent.append(b"\n\n")
            self.count += 1

    def take(self, last: bytes = b"") -> bytes:
        unsent = self._unsent
        self._unsent = []
        return b"".join([*unsent, last])


class ResponsesEncoder(Encoder):
    passes_chat_events = False

    def __init__(
        self,
        request: ResponsesRequest,
        limits: Limits,
        seed: str,
        created: int,
        on_end: Callable[[Json], None] = lambda response: None,
    ) -> None:
        self.is_streamed = request.chat.stream
        self._toolbox, self._limits, self._seed, self._on_end = (
            request.toolbox,
            limits,
            seed,
            on_end,
        )
        self._head = {
            "id": f"resp_{seed}",
            "object": "response",
            "created_at": created,
            **request.echo(),
        }
        self._reasoning = (
            ReturnableReasoning if "reasoning.encrypted_content" in request.included else Reasoning
        )
        self._events = _Events(self.is_streamed)
        self._request_size = request.chat.size
        self._size = 0
        self._items: list[Item] = []
        self._speaking: Item | None = None  # the item that had the latest delta
        self._calls: dict[str, FunctionCall] = {}
        self._blank = ""  # that opens the answer; ahead of reasoning, clients would take it for a message of its own
        self._finish = ""
        self._usage: Json = {}

    @property
    def is_full(self) -> bool:
        return self._size > self._limits.max_event_bytes

    @property
    def kept_size(self) -> int:
        return self._size

    def encode(self, output: Sequence[Output]) -> bytes:
        for item in output:
            if isinstance(item, bytes):
                self._add_events(item)
            elif isinstance(
                item, Chunk
            ):  # not a comment: it would put off the heartbeat, and no client counts it
                self._add(item)
        if self.is_full:
            raise over_limit("the whole answer", self._limits, "max_event_bytes")
        if (
            self._finish
            and self._finish not in _INCOMPLETE
            and not all(call.is_whole for call in self._calls.values())
        ):
            self._finish = ""
            raise Failure("the upstream's answer ended in the middle of a tool call", "stream_cut")
        return self._events.take()

    def recode(self, events: bytes) -> bytes:
        self._add_events(events)
        return self._events.take()

    def heartbeat(self) -> bytes:
        self._begin()
        self._events.emit("keepalive", {})  # a comment does not reset Codex's idle timer
        return self._events.take()

    def end(self, ending: Ending) -> bytes:
        self._begin()
        if self._blank:
            self._text_item(Message, self._blank).add(self._blank)
        if ending is End.CLOSED and not self._finish:
            ending = Failure(NO_END_MARKER, "stream_cut")
        if isinstance(ending, Failure):
            # Some clients hear only the one, and some only the other. A numeric code hides the message from Codex.
            error = ending.body()["error"] | {"code": str(ending.code or ending.type)}
            self._events.emit(
                "error",
                {"code": error["code"], "message": ending.message, "param": None, "error": error},
            )
        response = self._failed(ending) if isinstance(ending, Failure) else self._finished()
        self._events.emit(f"response.{response['status']}", {"response": response})
        return self._events.take(b"data: [DONE]\n\n")

    def whole(self, original: bytes | None) -> bytes:
        return jsonio.write(self._finished(), self._request_size + self._size)

    def error(self, failure: Failure) -> bytes:
        if self._items:
            failure = replace(
                failure, members=failure.members | {"partial": self._failed(failure)}, raw=None
            )
        return super().error(failure)

    def abandon(self) -> None:
        """The client has left. It may still refer to what it has seen."""
        if self._events.count:
            self._ended("incomplete")

    def _add_events(self, events: bytes) -> None:
        for payload in _PAYLOAD.findall(events):
            self._add(Chunk(jsonio.read(payload)[0]))

    def _add(self, chunk: Chunk) -> None:
        self._begin()
        self._usage = as_object(chunk.body.get("usage")) or self._usage
        delta = chunk.delta
        for key in _THOUGHT_KEYS:
            if key in delta and (thought := as_text(delta[key])):
                self._text_item(self._reasoning, thought).add(thought)
                break
        logprobs = as_object(chunk.choice and chunk.choice.get("logprobs"))
        if (
            not self._items
            and not logprobs
            and chunk.content.isspace()
            and len(self._blank) < _MAX_BLANK
        ):
            self._blank += chunk.content
        elif chunk.content or (self._blank and (chunk.finish or delta.get("tool_calls"))):
            content, self._blank = self._blank + chunk.content, ""
            self._text_item(Message, content).add(
                content, self._logprobs(logprobs) if logprobs else None
            )
        if refusal := as_text(delta.get("refusal")):
            self._text_item(RefusalMessage, refusal).add(refusal)
        if "annotations" in delta and isinstance(self._speaking, Message):
            citations = (
                as_object(as_object(each).get("url_citation"))
                for each in as_list(delta["annotations"])
            )
            self._speaking.annotations += [
                {"type": "url_citation", **each} for each in citations if each
            ]
        for entry in as_list(delta.get("tool_calls")):
            self._add_to_call(as_object(entry))
        self._finish = as_text(chunk.finish) or self._finish

    def _text_item(self, kind: type[T], text: str) -> T:
        self._size += len(text)
        if type(item := self._speaking) is not kind:
            item = kind(self._events.emit, self._seed, len(self._items))
            self._open(item)
        return item

    def _add_to_call(self, entry: Json) -> None:
        function, key = as_object(entry.get("function")), str(entry.get("index", entry.get("id")))
        if (call := self._calls.get(key)) is None:
            tool = self._toolbox.called(as_text(function.get("name")))
            call_id = as_text(entry.get("id")) or f"call_{self._seed}{len(self._calls)}"
            kind = CustomCall if tool.is_custom else FunctionCall
            call = kind(self._events.emit, self._seed, len(self._items), call_id, tool)
            self._calls[key] = call
            self._open(call)
        self._give_way_to(call)
        if entry.get("extra_content"):
            call.extras["extra_content"] = entry["extra_content"]
        if text := as_text(function.get("arguments")):
            self._size += len(text)
            call.add(text)

    def _open(self, item: Item) -> None:
        self._give_way_to(item)
        self._size += _ITEM_BYTES
        self._items.append(item)
        item.open()

    def _give_way_to(self, item: Item) -> None:
        """Text ends where something else begins. A call may yet go on."""
        if self._speaking and not isinstance(self._speaking, FunctionCall):
            self._speaking.close("completed")
        self._speaking = item

    def _logprobs(self, logprobs: Json) -> list[Json]:
        def token(entry: Any) -> Json:
            members = as_object(entry)
            return {
                "token": members.get("token"),
                "logprob": members.get("logprob"),
                "bytes": members.get("bytes") or [],
            }

        entries = map(as_object, as_list(logprobs.get("content")))
        tokens = [
            token(each) | {"top_logprobs": list(map(token, as_list(each.get("top_logprobs"))))}
            for each in entries
        ]
        self._size += len(jsonio.write(tokens))
        return tokens

    def _finished(self) -> Json:
        reason = _INCOMPLETE.get(self._finish)
        for item in self._items:
            is_cut = reason and (
                item is self._speaking or (isinstance(item, FunctionCall) and not item.is_object)
            )
            # Codex runs any call that is marked done, whatever its status.
            if item.status == "in_progress" and not (is_cut and isinstance(item, FunctionCall)):
                item.close("incomplete" if is_cut else "completed")
        return (
            self._ended("incomplete", incomplete_details={"reason": reason})
            if reason
            else self._ended("completed")
        )

    def _failed(self, failure: Failure) -> Json:
        code = (
            CONTEXT_OVERFLOW
            if failure.code == CONTEXT_OVERFLOW
            else _ERROR_CODES.get(failure.status, "server_error")
        )
        return self._ended("failed", error={"code": code, "message": failure.message})

    def _ended(self, status: str, **members: Any) -> Json:
        for item in self._items:
            item.status = "incomplete" if item.status == "in_progress" else item.status
        self._on_end(response := self._response(status) | members)
        return response

    def _response(self, status: str) -> Json:
        output = [item.body() for item in self._items]
        unset = dict.fromkeys(["completed_at", "error", "incomplete_details"])
        return {
            **self._head,
            **unset,
            "status": status,
            "output": output,
            "usage": _usage(self._usage),
        }

    def _begin(self) -> None:
        self._events.largest = self._request_size + self._size
        if self.is_streamed and not self._events.count:
            for name in ("response.created", "response.in_progress"):
                self._events.emit(name, {"response": self._response("in_progress")})


def _usage(usage: Json) -> Json | None:
    """Clients need the details, so a count that the server does not break out stands as 0."""

    def count(members: Any, key: str) -> int:
        return value if type(value := as_object(members).get(key)) is int else 0

    if not usage:
        return None
    prompt, completion = count(usage, "prompt_tokens"), count(usage, "completion_tokens")
    cached = {
        key: count(usage.get("prompt_tokens_details"), key)
        for key in ("cached_tokens", "cache_write_tokens")
    }
    return {
        "input_tokens": prompt,
        "input_tokens_details": cached,
        "output_tokens": completion,
        "output_tokens_details": {
            "reasoning_tokens": count(usage.get("completion_tokens_details"), "reasoning_tokens")
        },
        "total_tokens": count(usage, "total_tokens") or prompt + completion,
    }
