"""The items of a response. Each knows its own events, from `open` over `add` to `close`."""

import base64
import re
from collections.abc import Callable
from typing import Any, ClassVar, TypeAlias

from proxy.core.clients.responses.tools import INPUT, Tool
from proxy.core.text import jsonio
from proxy.core.text.brackets import Brackets
from proxy.core.text.jsonio import Json

Emit: TypeAlias = Callable[[str, Json], None]

_INPUT_OPENS = re.compile(rf'\s*\{{\s*"{INPUT}"\s*:\s*"')
_MAX_OPENING = 64
_WHOLE_CHARACTERS = re.compile(
    r'(?:[^"\\]++|\\["\\/bfnrt]|\\u(?!d[89ab])[0-9a-f]{4}|\\ud[89ab][0-9a-f]{2}\\u[0-9a-f]{4})*+',
    re.IGNORECASE,
)
_LONGEST_ESCAPE = 12


class Item:
    prefix: ClassVar[str]

    def __init__(self, emit: Emit, seed: str, index: int) -> None:
        self.status = "in_progress"
        self._emit, self._index, self._id = emit, index, f"{self.prefix}_{seed}{index:04x}"
        self._pieces: list[str] = []

    @property
    def text(self) -> str:
        return "".join(self._pieces)

    def open(self) -> None:
        self._emit("response.output_item.added", {"output_index": self._index, "item": self.body()})

    def add(self, text: str) -> None:
        raise NotImplementedError

    def close(self, status: str) -> None:
        self.status = status
        self._end()
        self._emit("response.output_item.done", {"output_index": self._index, "item": self.body()})

    def body(self) -> Json:
        return {"id": self._id, "status": self.status, **self._members()}

    def _members(self) -> Json:
        raise NotImplementedError

    def _end(self) -> None:
        raise NotImplementedError

    def _event(self, name: str, /, **members: Any) -> None:
        self._emit(
            f"response.{name}", {"item_id": self._id, "output_index": self._index, **members}
        )


class Message(Item):
    prefix = "msg"

    def __init__(self, emit: Emit, seed: str, index: int) -> None:
        super().__init__(emit, seed, index)
        self.annotations: list[Json] = []
        self._logprobs: list[Json] = []

    def open(self) -> None:
        super().open()
        self._event("content_part.added", content_index=0, part=self._part())

    def add(self, text: str, logprobs: list[Json] | None = None) -> None:
        self._pieces.append(text)
        self._logprobs += logprobs or ()
        self._event("output_text.delta", content_index=0, delta=text, logprobs=logprobs or [])

    def _members(self) -> Json:
        return {
            "type": "message",
            "role": "assistant",
            "content": [self._part()] if self._pieces else [],
        }

    def _part(self) -> Json:
        return {
            "type": "output_text",
            "text": self.text,
            "annotations": self.annotations,
            "logprobs": self._logprobs,
        }

    def _end(self) -> None:
        self._event("output_text.done", content_index=0, text=self.text, logprobs=self._logprobs)
        self._event("content_part.done", content_index=0, part=self._part())


class RefusalMessage(Message):
    def add(self, text: str, logprobs: list[Json] | None = None) -> None:
        self._pieces.append(text)
        self._event("refusal.delta", content_index=0, delta=text)

    def _part(self) -> Json:
        return {"type": "refusal", "refusal": self.text}

    def _end(self) -> None:
        self._event("refusal.done", content_index=0, refusal=self.text)
        self._event("content_part.done", content_index=0, part=self._part())


class Reasoning(Item):
    """It is sent as a summary, since clients show nothing else."""

    prefix = "rs"

    def open(self) -> None:
        super().open()
        self._event("reasoning_summary_part.added", summary_index=0, part=self._part())

    def add(self, text: str) -> None:
        self._pieces.append(text)
        self._event("reasoning_summary_text.delta", summary_index=0, delta=text)

    def _members(self) -> Json:
        return {"type": "reasoning", "summary": [self._part()] if self._pieces else []}

    def _part(self) -> Json:
        return {"type": "summary_text", "text": self.text}

    def _end(self) -> None:
        self._event("reasoning_summary_text.done", summary_index=0, text=self.text)
        self._event("reasoning_summary_part.done", summary_index=0, part=self._part())


class ReturnableReasoning(Reasoning):
    """Some clients send back only reasoning that has `encrypted_content`. This one is merely encoded."""

    def _members(self) -> Json:
        encoded = base64.b64encode(self.text.encode(errors="replace")).decode()
        return super()._members() | ({"encrypted_content": encoded} if encoded else {})


class FunctionCall(Item):
    prefix = "fc"

    def __init__(self, emit: Emit, seed: str, index: int, call_id: str, tool: Tool) -> None:
        super().__init__(emit, seed, index)
        self.extras: Json = {}  # such as Gemini's signature, for a client that sends items back whole
        self._header = {"call_id": call_id, "name": tool.name} | (
            {"namespace": tool.namespace} if tool.namespace else {}
        )

    @property
    def is_whole(self) -> bool:
        """Arguments that are not JSON at all are the client's to refuse."""
        text = self.text.lstrip()
        return not text.startswith(("{", "[", '"')) or Brackets().feed(text) is not None

    @property
    def is_object(self) -> bool:
        """Only then is it sure that a limit has not cut it."""
        return self.text.lstrip().startswith("{") and self.is_whole

    def add(self, text: str) -> None:
        self._pieces.append(text)
        self._event("function_call_arguments.delta", delta=text)

    def _members(self) -> Json:
        return {"type": "function_call", **self._header, "arguments": self.text, **self.extras}

    def _end(self) -> None:
        self._event("function_call_arguments.done", arguments=self.text, name=self._header["name"])


class CustomCall(FunctionCall):
    """The model writes `{"input": "…"}`, and the client gets that string as it is written."""

    prefix = "ctc"

    def __init__(self, emit: Emit, seed: str, index: int, call_id: str, tool: Tool) -> None:
        super().__init__(emit, seed, index, call_id, tool)
        self._input: list[str] | None = None  # None until its string has opened
        self._unread: str | None = ""  # None once the rest has to wait for the end

    def add(self, text: str) -> None:
        self._pieces.append(text)
        if self._unread is None:
            return
        unread = self._unread + text
        if self._input is None:
            if not (opening := _INPUT_OPENS.match(unread)):
                self._unread = unread if len(unread) < _MAX_OPENING else None
                return
            self._input, unread = [], unread[opening.end() :]
        end = found.end() if (found := _WHOLE_CHARACTERS.match(unread)) else 0
        self._unread = unread[end:] if len(unread) - end < _LONGEST_ESCAPE else None
        self._send(jsonio.read_exactly(f'"{unread[:end]}"'))

    def _send(self, text: str) -> None:
        if text:
            self._input = self._input or []
            self._input.append(text)
            self._event("custom_tool_call_input.delta", delta=text)

    def _members(self) -> Json:
        return {
            "type": "custom_tool_call",
            **self._header,
            "input": "".join(self._input or ()),
            **self.extras,
        }

    def _end(self) -> None:
        """Models also use another key, or no object at all."""
        arguments, sent = jsonio.read_object(self.text), "".join(self._input or ())
        value = (
            arguments.get(INPUT, next(iter(arguments.values())) if len(arguments) == 1 else None)
            if arguments
            else None
        )
        whole = value if isinstance(value, str) else "" if arguments == {} else self._unquoted()
        self._send(whole[len(sent) :] if whole.startswith(sent) else "")
        self._event("custom_tool_call_input.done", input="".join(self._input or ()))

    def _unquoted(self) -> str:
        """Of arguments that are not JSON. What follows a broken escape is kept as it was written."""
        if self._input is None or not (opening := _INPUT_OPENS.match(self.text)):
            return self.text
        read = _WHOLE_CHARACTERS.match(self.text, opening.end())
        rest = (
            self.text[read.end() if read else 0 :]
            .rstrip()
            .removesuffix("}")
            .rstrip()
            .removesuffix('"')
        )
        return "".join(self._input) + rest
