"""What a client of `/responses` gets.

Each chunk's events leave with it. Only the end knows whether a call is whole.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, TypeAlias, TypeVar

from proxy.core.clients.bridging import BridgeEncoder, call_entries_in, cut_in_a_call, thought_in
from proxy.core.clients.responses.counts import logprobs_from_chat, usage_from_chat
from proxy.core.clients.responses.events import EventBuffer
from proxy.core.clients.responses.items import (
    CustomCall,
    FunctionCall,
    OutputItem,
    OutputMessage,
    Reasoning,
    RefusalMessage,
    ReturnableReasoning,
    ToolSearchCall,
)
from proxy.core.clients.responses.request import ResponsesRequest
from proxy.core.clients.responses.tools import TOOL_SEARCH
from proxy.core.decode.error_kinds import CONTEXT_OVERFLOW
from proxy.core.model.chunk import Chunk
from proxy.core.model.failure import End, Ending, Failure
from proxy.core.model.limits import Limits
from proxy.core.rules.structure.finish_reason import NO_END_MARKER
from proxy.core.text import jsonio
from proxy.core.text.jsonio import Json, as_list, as_object, as_text

T = TypeVar("T", bound=OutputItem)

Keep: TypeAlias = Callable[[Json, float], None]  # stores a response that has ended at this time

_CALL_ITEMS: dict[str, type[FunctionCall]] = {
    "function": FunctionCall,
    "custom": CustomCall,
    TOOL_SEARCH: ToolSearchCall,
}
_INCOMPLETE_REASONS = {"length": "max_output_tokens", "content_filter": "content_filter"}
_ERROR_CODES = {400: "invalid_prompt", 429: "rate_limit_exceeded"}
_MAX_LEADING_SPACE = 16
_ITEM_BYTES = 500  # what an item counts for against the limit, beside its text


class ResponsesEncoder(BridgeEncoder):
    def __init__(
        self, request: ResponsesRequest, limits: Limits, seed: str, created: int, keep: Keep | None
    ) -> None:
        super().__init__(request.chat.stream, limits)
        self._toolbox = request.toolbox
        self._request_size = request.chat.size
        self._seed = seed
        self._keep = keep
        self._head = {"id": f"resp_{seed}", "object": "response", "created_at": created}
        self._head |= request.echo()
        self._reasoning_type = Reasoning
        if "reasoning.encrypted_content" in request.included:
            self._reasoning_type = ReturnableReasoning

        self._events = EventBuffer(self.is_streamed)
        self._items: list[OutputItem] = []
        self._current: OutputItem | None = None  # the item that had the latest delta
        self._calls: dict[str, FunctionCall] = {}
        # It is held back, since ahead of reasoning clients would take it for a message of its own.
        self._leading_space = ""
        self._finish = ""
        self._usage: Json = {}
        self._final: Json | None = None  # the response, once it has ended

    def heartbeat(self) -> bytes:
        self._begin()
        self._events.emit("keepalive", {})  # a comment does not reset Codex's idle timer
        return self._events.take()

    def end(self, ending: Ending) -> bytes:
        self._begin()
        if self._leading_space:
            self._text_item(OutputMessage, self._leading_space).add(self._leading_space)
        if ending is End.CLOSED and not self._finish:
            ending = Failure(NO_END_MARKER, "stream_cut")
        if isinstance(ending, Failure):
            # Some clients hear only the error event, and some only the failed response.
            self._emit_error(ending)
            response = self._failed(ending)
        else:
            response = self._finished()
        self._events.emit(f"response.{response['status']}", {"response": response})
        return self._events.take(last=b"data: [DONE]\n\n")

    def whole(self, original: bytes | None) -> bytes:
        return jsonio.write(self._finished(), self._request_size + self._size)

    def with_partial_answer(self, failure: Failure) -> Failure:
        if not self._items:
            return failure
        members = failure.members | {"partial": self._failed(failure)}
        return replace(failure, members=members, raw=None)

    def close(self, now: float) -> None:
        # A client that has left may still refer to what it has seen.
        if self._final is None and self._events.count:
            self._ended("incomplete")
        if self._final and self._keep:
            self._keep(self._final, now)

    def _check(self) -> None:
        super()._check()
        if self._has_finished_in_a_call():
            self._finish = ""
            raise cut_in_a_call()

    def _take_events(self) -> bytes:
        return self._events.take()

    # Chunks

    def _begin(self) -> None:
        self._events.largest = self._request_size + self._size
        if self.is_streamed and not self._events.count:
            for name in ("response.created", "response.in_progress"):
                self._events.emit(name, {"response": self._response("in_progress")})

    def _add(self, chunk: Chunk) -> None:
        self._begin()
        delta = chunk.delta
        self._usage = as_object(chunk.body.get("usage")) or self._usage
        thought = thought_in(delta)
        if thought:
            self._text_item(self._reasoning_type, thought).add(thought)
        self._add_content(chunk)
        refusal = as_text(delta.get("refusal"))
        if refusal:
            self._text_item(RefusalMessage, refusal).add(refusal)
        if "annotations" in delta:
            self._add_citations(as_list(delta["annotations"]))
        for entry in call_entries_in(delta):
            self._add_to_call(entry)
        self._finish = as_text(chunk.finish) or self._finish

    def _add_content(self, chunk: Chunk) -> None:
        logprobs = as_object(chunk.choice.get("logprobs")) if chunk.choice else {}
        is_leading_space = not self._items and not logprobs and chunk.content.isspace()
        if is_leading_space and len(self._leading_space) < _MAX_LEADING_SPACE:
            self._leading_space += chunk.content
            return
        releases_space = self._leading_space and (chunk.finish or chunk.delta.get("tool_calls"))
        if not chunk.content and not releases_space:
            return

        content = self._leading_space + chunk.content
        self._leading_space = ""
        tokens = None
        if logprobs:
            tokens = logprobs_from_chat(logprobs)
            self._size += len(jsonio.write(tokens))
        self._text_item(OutputMessage, content).add(content, tokens)

    def _add_citations(self, annotations: list[Any]) -> None:
        if not isinstance(self._current, OutputMessage):
            return
        for annotation in annotations:
            citation = as_object(as_object(annotation).get("url_citation"))
            if citation:
                self._current.annotations.append({"type": "url_citation", **citation})

    def _add_to_call(self, entry: Json) -> None:
        key = str(entry.get("index", entry.get("id")))
        if key not in self._calls:
            self._calls[key] = self._open_call(entry)
        call = self._calls[key]
        self._switch_to(call)
        if entry.get("extra_content"):
            call.extras["extra_content"] = entry["extra_content"]
        arguments = as_text(as_object(entry.get("function")).get("arguments"))
        if arguments:
            self._size += len(arguments)
            call.add(arguments)

    # Items

    def _text_item(self, kind: type[T], text: str) -> T:
        """The item that is to take this text."""
        self._size += len(text)
        if type(self._current) is kind:
            return self._current
        item = kind(self._events.emit, self._seed, len(self._items))
        self._open(item)
        return item

    def _open_call(self, entry: Json) -> FunctionCall:
        name = as_text(as_object(entry.get("function")).get("name"))
        tool = self._toolbox.tool_for(name)
        call_id = as_text(entry.get("id")) or f"call_{self._seed}{len(self._calls)}"
        kind = _CALL_ITEMS[tool.type]
        call = kind(self._events.emit, self._seed, len(self._items), call_id, tool)
        self._open(call)
        return call

    def _open(self, item: OutputItem) -> None:
        self._switch_to(item)
        self._size += _ITEM_BYTES
        self._items.append(item)
        item.open()

    def _switch_to(self, item: OutputItem) -> None:
        """Text ends where something else begins. A call may yet go on."""
        if self._current and not isinstance(self._current, FunctionCall):
            self._current.close("completed")
        self._current = item

    # The end

    def _has_finished_in_a_call(self) -> bool:
        if not self._finish or self._finish in _INCOMPLETE_REASONS:
            return False
        return not all(call.is_whole for call in self._calls.values())

    def _emit_error(self, failure: Failure) -> None:
        code = str(failure.code or failure.type)  # a number would hide the message from Codex
        error = {"param": None} | failure.body()["error"] | {"code": code}
        members = {"code": code, "message": failure.message, "param": None, "error": error}
        self._events.emit("error", members)

    def _finished(self) -> Json:
        reason = _INCOMPLETE_REASONS.get(self._finish)
        for item in self._items:
            if item.status != "in_progress":
                continue
            if not reason or not self._may_be_cut(item):
                item.close("completed")
            elif not isinstance(item, FunctionCall):
                # A cut call stays open: Codex runs any that is marked done, whatever its status.
                item.close("incomplete")
        if reason:
            return self._ended("incomplete", incomplete_details={"reason": reason})
        return self._ended("completed")

    def _may_be_cut(self, item: OutputItem) -> bool:
        if item is self._current:
            return True
        return isinstance(item, FunctionCall) and not item.is_object

    def _failed(self, failure: Failure) -> Json:
        code = _ERROR_CODES.get(failure.status, "server_error")
        if failure.code == CONTEXT_OVERFLOW:
            code = CONTEXT_OVERFLOW
        return self._ended("failed", error={"code": code, "message": failure.message})

    def _ended(self, status: str, **members: Any) -> Json:
        for item in self._items:
            if item.status == "in_progress":
                item.status = "incomplete"
        self._final = self._response(status) | members
        return self._final

    def _response(self, status: str) -> Json:
        return {
            **self._head,
            "completed_at": None,
            "error": None,
            "incomplete_details": None,
            "status": status,
            "output": [item.body() for item in self._items],
            "usage": usage_from_chat(self._usage),
        }
