"""What a client of `/v1/messages` gets.

One block is open at a time, and its text leaves as it arrives. What comes while a call is
unfinished waits behind that call.
"""

from collections import deque
from dataclasses import replace

from proxy.core.clients.bridging import BridgeEncoder, call_entries_in, cut_in_a_call, thought_in
from proxy.core.clients.messages.blocks import Block, TextBlock, ThinkingBlock, ToolUseBlock
from proxy.core.clients.messages.errors import error_object
from proxy.core.clients.messages.request import MessagesRequest
from proxy.core.model.chunk import Chunk
from proxy.core.model.failure import End, Ending, Failure
from proxy.core.model.limits import Limits
from proxy.core.model.server_kind import ServerKind
from proxy.core.model.usage import TokenUsage
from proxy.core.rules.structure.finish_reason import NO_END_MARKER
from proxy.core.servers import recognition
from proxy.core.text import jsonio
from proxy.core.text.jsonio import Json, as_object, as_text

_EARLY_STOPS = {"length": "max_tokens", "content_filter": "refusal"}
_STOP_STRING_KEYS = ("stop_reason", "matched_stop")  # of a choice, in vLLM and in SGLang
_BLOCK_BYTES = 200  # what a block counts for against the limit, beside its text


class MessagesEncoder(BridgeEncoder):
    def __init__(self, request: MessagesRequest, limits: Limits, seed: str) -> None:
        super().__init__(request.chat.stream, limits)
        self._model = request.chat.model
        self._stop_strings = request.chat.stop_strings
        self._prefill = request.prefill
        self._taken_ids = set(request.call_ids)
        self._seed = seed

        self._blocks: deque[Block] = deque()  # not yet closed; in a stream, the first is open
        self._closed_count = 0
        self._calls: dict[str, ToolUseBlock] = {}
        self._repeated_text = ""
        self._finish = ""
        self._stop_string: str | None = None
        self._usage = TokenUsage()
        self._has_begun = False
        self._unsent: list[bytes] = []

    def heartbeat(self) -> bytes:
        self._begin()
        self._emit("ping")
        return self._take_events()

    def end(self, ending: Ending) -> bytes:
        self._begin()
        if isinstance(ending, Failure):
            self._emit("error", error=error_object(ending), **self._waiting_content())
            return self._take_events()
        if ending is End.CLOSED and not self._finish:
            raise Failure(NO_END_MARKER, "stream_cut")
        self._check_calls()
        waiting = self._waiting_content()
        # A cut call stays open, since clients run any that is closed.
        if self._blocks and self._blocks[0].is_whole:
            self._close_first()
        self._emit("message_delta", delta=self._stop(), usage=self._usage_object(), **waiting)
        self._emit("message_stop")
        return self._take_events()

    def whole(self, original: bytes | None) -> bytes:
        self._check_calls()
        content = self._content()
        whole_calls = [block for block in content if block["type"] == "tool_use"]
        if len(whole_calls) < len(self._calls) and self._finish not in _EARLY_STOPS:
            raise _damaged_call()
        return jsonio.write(self._message(content) | self._stop(), self._size)

    def with_partial_answer(self, failure: Failure) -> Failure:
        if not self._blocks:
            return failure
        members = failure.members | {"partial": self._message(self._content())}
        return replace(failure, members=members, raw=None)

    # Chunks

    def _add(self, chunk: Chunk) -> None:
        delta = chunk.delta
        if chunk.body.get("usage"):
            self._usage = TokenUsage.read(as_object(chunk.body["usage"]))
        if self._prefill and recognition.by_last_chunk(chunk) is ServerKind.LLAMACPP:
            self._repeated_text = self._prefill  # its unstreamed answer opens with the prefill
        self._begin()
        self._add_text(ThinkingBlock, thought_in(delta))
        self._add_text(TextBlock, chunk.content)
        if "refusal" in delta:
            self._add_text(TextBlock, as_text(delta["refusal"]))
        for entry in call_entries_in(delta):
            self._add_to_call(entry)
        if chunk.finish:
            self._note_finish(chunk)

    def _add_text(self, kind: type[Block], text: str) -> None:
        if not text:
            return
        if not self._blocks or type(self._blocks[-1]) is not kind:
            self._append(kind())
        self._write(self._blocks[-1], text)

    def _add_to_call(self, entry: Json) -> None:
        key = str(entry.get("index", entry.get("id")))
        function = as_object(entry.get("function"))
        if key not in self._calls:
            call_id = self._unused_id(as_text(entry.get("id")))
            self._calls[key] = ToolUseBlock(call_id, as_text(function.get("name")))
            self._append(self._calls[key])
        self._write(self._calls[key], as_text(function.get("arguments")))

    def _unused_id(self, call_id: str) -> str:
        """Some servers number each turn's calls anew, and Claude Code then rewrites the history."""
        if not call_id or call_id in self._taken_ids:
            call_id = f"toolu_{self._seed}{len(self._calls)}"
        self._taken_ids.add(call_id)
        return call_id

    def _note_finish(self, chunk: Chunk) -> None:
        self._finish = as_text(chunk.finish)
        for key in _STOP_STRING_KEYS:
            if chunk.choice_extras.get(key) in self._stop_strings:
                self._stop_string = chunk.choice_extras[key]

    # Blocks

    def _append(self, block: Block) -> None:
        self._blocks.append(block)
        self._size += _BLOCK_BYTES
        if self.is_streamed and len(self._blocks) == 1:
            self._open_first()

    def _write(self, block: Block, text: str) -> None:
        block.add(text)
        self._size += len(text)
        if not self.is_streamed:
            return
        self._send_first()
        while len(self._blocks) > 1 and self._blocks[0].is_whole:
            self._close_first()
            self._open_first()
            self._send_first()
        if len(self._blocks) == 1:  # nothing is held
            self._size = len(self._calls) * _BLOCK_BYTES

    def _open_first(self) -> None:
        opening = self._blocks[0].opening()
        self._emit("content_block_start", index=self._closed_count, content_block=opening)

    def _send_first(self) -> None:
        block = self._blocks[0]
        text = block.take()
        if text:
            delta = {"type": block.delta_type, block.delta_key: text}
            self._emit("content_block_delta", index=self._closed_count, delta=delta)

    def _close_first(self) -> None:
        block = self._blocks.popleft()
        if block.last_delta:
            self._emit("content_block_delta", index=self._closed_count, delta=block.last_delta)
        self._emit("content_block_stop", index=self._closed_count)
        self._closed_count += 1

    # The end

    def _check_calls(self) -> None:
        """Raises a `Failure` unless each call is whole, or a limit has cut the answer."""
        if self._finish in _EARLY_STOPS:
            return
        for call in self._calls.values():
            if not call.has_begun:
                self._write(call, "{}")
            if call.is_damaged:
                raise _damaged_call()
            if not call.is_whole:
                raise cut_in_a_call()

    def _waiting_content(self) -> Json:
        """No block may open behind a cut call, so what waits there leaves in the last event."""
        waiting = list(self._blocks)[1:]
        content = [block.as_far_as_it_came() for block in waiting]
        if not content:
            return {}
        return {"unsent_content": content}

    def _stop(self) -> Json:
        if self._finish in _EARLY_STOPS:
            return {"stop_reason": _EARLY_STOPS[self._finish], "stop_sequence": None}
        if self._calls:
            return {"stop_reason": "tool_use", "stop_sequence": None}
        if self._stop_string:
            return {"stop_reason": "stop_sequence", "stop_sequence": self._stop_string}
        return {"stop_reason": "end_turn", "stop_sequence": None}

    def _content(self) -> list[Json]:
        content = [body for block in self._blocks if (body := block.body())]
        texts = [block for block in content if block["type"] == "text"]
        if texts:
            texts[0]["text"] = texts[0]["text"].removeprefix(self._repeated_text)
        return [block for block in content if block.get("text") != ""]

    def _message(self, content: list[Json]) -> Json:
        return {
            "id": f"msg_{self._seed}",
            "type": "message",
            "role": "assistant",
            "model": self._model,
            "content": content,
            "stop_reason": None,
            "stop_sequence": None,
            "usage": self._usage_object(),
        }

    def _usage_object(self) -> Json:
        """Clients add the cached tokens to the input, so those are not part of it."""
        cached = min(self._usage.cached, self._usage.prompt)
        return {
            "input_tokens": self._usage.prompt - cached,
            "cache_read_input_tokens": cached,
            "output_tokens": self._usage.completion,
        }

    # Events

    def _begin(self) -> None:
        if self.is_streamed and not self._has_begun:
            self._has_begun = True
            self._emit("message_start", message=self._message([]))

    def _emit(self, name: str, **members: object) -> None:
        data = jsonio.write({"type": name, **members}, self._size)
        self._unsent.append(b"event: %b\ndata: %b\n\n" % (name.encode(), data))

    def _take_events(self) -> bytes:
        events = b"".join(self._unsent)
        self._unsent.clear()
        return events


def _damaged_call() -> Failure:
    message = "the upstream sent a tool call whose arguments are not a JSON object"
    return Failure(message, "tool_call_damaged")
