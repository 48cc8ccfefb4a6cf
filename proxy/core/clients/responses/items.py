"""The output items of a response.

Each emits its own events: it is opened, is given its text in pieces, and is closed.
"""

import base64
import re
from collections.abc import Callable
from typing import Any, ClassVar, TypeAlias

from proxy.core.clients.responses.tools import INPUT, Tool
from proxy.core.text import jsonio
from proxy.core.text.brackets import Brackets
from proxy.core.text.jsonio import Json

Emit: TypeAlias = Callable[[str, Json], None]  # takes an event's type and its members

# The arguments of a custom call up to the start of their string: `{"input": "`.
_INPUT_PREFIX = re.compile(rf'\s*\{{\s*"{INPUT}"\s*:\s*"')
_MAX_PREFIX_LENGTH = 64
# The inside of a JSON string, up to its closing quote or an escape that is cut or broken.
_WHOLE_CHARACTERS = re.compile(
    r"""(?:
        [^"\\]++                                # plain text
      | \\["\\/bfnrt]                           # a short escape
      | \\u(?!d[89ab])[0-9a-f]{4}               # an escape that is not a high surrogate
      | \\ud[89ab][0-9a-f]{2}\\u[0-9a-f]{4}     # a surrogate pair
    )*+""",
    re.IGNORECASE | re.VERBOSE,
)
_LONGEST_ESCAPE = len(r"\ud83d\ude00")


class OutputItem:
    """One entry of a response's `output`."""

    id_prefix: ClassVar[str]

    def __init__(self, emit: Emit, seed: str, index: int) -> None:
        self.status = "in_progress"
        self._emit = emit
        self._index = index
        self._id = f"{self.id_prefix}_{seed}{index:04x}"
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
        """Those of its body that depend on its type."""
        raise NotImplementedError

    def _end(self) -> None:
        """Emits the events that come before `output_item.done`."""
        raise NotImplementedError

    def _event(self, name: str, /, **members: Any) -> None:
        event = {"item_id": self._id, "output_index": self._index, **members}
        self._emit(f"response.{name}", event)


class OutputMessage(OutputItem):
    """The text of the answer."""

    id_prefix = "msg"

    def __init__(self, emit: Emit, seed: str, index: int) -> None:
        super().__init__(emit, seed, index)
        self.annotations: list[Json] = []
        self._logprobs: list[Json] = []

    def open(self) -> None:
        super().open()
        self._event("content_part.added", content_index=0, part=self._part())

    def add(self, text: str, logprobs: list[Json] | None = None) -> None:
        self._pieces.append(text)
        if logprobs:
            self._logprobs.extend(logprobs)
        else:
            logprobs = []
        self._event("output_text.delta", content_index=0, delta=text, logprobs=logprobs)

    def _members(self) -> Json:
        content = [self._part()] if self._pieces else []
        return {"type": "message", "role": "assistant", "content": content}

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


class RefusalMessage(OutputMessage):
    def add(self, text: str, logprobs: list[Json] | None = None) -> None:
        self._pieces.append(text)
        self._event("refusal.delta", content_index=0, delta=text)

    def _part(self) -> Json:
        return {"type": "refusal", "refusal": self.text}

    def _end(self) -> None:
        self._event("refusal.done", content_index=0, refusal=self.text)
        self._event("content_part.done", content_index=0, part=self._part())


class Reasoning(OutputItem):
    """The model's reasoning. It is sent as a summary, since clients show nothing else."""

    id_prefix = "rs"

    def open(self) -> None:
        super().open()
        self._event("reasoning_summary_part.added", summary_index=0, part=self._part())

    def add(self, text: str) -> None:
        self._pieces.append(text)
        self._event("reasoning_summary_text.delta", summary_index=0, delta=text)

    def _members(self) -> Json:
        summary = [self._part()] if self._pieces else []
        return {"type": "reasoning", "summary": summary}

    def _part(self) -> Json:
        return {"type": "summary_text", "text": self.text}

    def _end(self) -> None:
        self._event("reasoning_summary_text.done", summary_index=0, text=self.text)
        self._event("reasoning_summary_part.done", summary_index=0, part=self._part())


class ReturnableReasoning(Reasoning):
    """Reasoning with `encrypted_content`, without which some clients do not send it back.

    That content is only encoded, and not encrypted.
    """

    def _members(self) -> Json:
        members = super()._members()
        data = self.text.encode(errors="replace")
        if data:
            members["encrypted_content"] = base64.b64encode(data).decode()
        return members


class FunctionCall(OutputItem):
    id_prefix = "fc"

    def __init__(self, emit: Emit, seed: str, index: int, call_id: str, tool: Tool) -> None:
        super().__init__(emit, seed, index)
        # Such as Gemini's signature, for a client that sends items back whole.
        self.extras: Json = {}
        self._header = {"call_id": call_id, "name": tool.name}
        if tool.namespace:
            self._header["namespace"] = tool.namespace

    @property
    def is_whole(self) -> bool:
        """Whether the arguments close all that they open."""
        text = self.text.lstrip()
        if not text.startswith(("{", "[", '"')):
            return True  # arguments that are not JSON at all are the client's to refuse
        return Brackets().feed(text) is not None

    @property
    def is_object(self) -> bool:
        """Whether the arguments are a whole object. Only then has no limit cut them, for sure."""
        return self.text.lstrip().startswith("{") and self.is_whole

    def add(self, text: str) -> None:
        self._pieces.append(text)
        self._event("function_call_arguments.delta", delta=text)

    def _members(self) -> Json:
        return {"type": "function_call", **self._header, "arguments": self.text, **self.extras}

    def _end(self) -> None:
        self._event("function_call_arguments.done", arguments=self.text, name=self._header["name"])


class ToolSearchCall(FunctionCall):
    """A search for tools that the client runs. Its arguments are an object, and come at the end."""

    id_prefix = "tsc"

    def add(self, text: str) -> None:
        self._pieces.append(text)

    def _members(self) -> Json:
        arguments = jsonio.read_object(self.text or "{}")
        return {
            "type": "tool_search_call",
            "call_id": self._header["call_id"],
            "execution": "client",
            "arguments": self.text if arguments is None else arguments,
        }

    def _end(self) -> None:
        pass


class CustomCall(FunctionCall):
    """A call of a custom tool.

    The model writes `{"input": "…"}`, and the client gets that string while it is being written.
    """

    id_prefix = "ctc"

    def __init__(self, emit: Emit, seed: str, index: int, call_id: str, tool: Tool) -> None:
        super().__init__(emit, seed, index, call_id, tool)
        self._sent: list[str] = []
        self._undecoded = ""
        self._has_seen_prefix = False
        self._waits_for_end = False  # the rest cannot be decoded piece by piece

    def add(self, text: str) -> None:
        self._pieces.append(text)
        if self._waits_for_end:
            return
        self._undecoded += text
        if not self._has_seen_prefix:
            prefix = _INPUT_PREFIX.match(self._undecoded)
            if prefix is None:
                self._waits_for_end = len(self._undecoded) >= _MAX_PREFIX_LENGTH
                return
            self._has_seen_prefix = True
            self._undecoded = self._undecoded[prefix.end() :]
        characters = _WHOLE_CHARACTERS.match(self._undecoded)
        assert characters is not None  # the pattern also matches an empty string
        self._undecoded = self._undecoded[characters.end() :]
        # A rest that is longer than a cut escape follows the closing quote or a broken escape.
        self._waits_for_end = len(self._undecoded) >= _LONGEST_ESCAPE
        self._send(jsonio.read_exactly(f'"{characters[0]}"'))

    @property
    def _sent_input(self) -> str:
        return "".join(self._sent)

    def _send(self, text: str) -> None:
        if text:
            self._sent.append(text)
            self._event("custom_tool_call_input.delta", delta=text)

    def _members(self) -> Json:
        members = {"type": "custom_tool_call", **self._header, "input": self._sent_input}
        return members | self.extras

    def _end(self) -> None:
        sent = self._sent_input
        whole = self._whole_input()
        if whole.startswith(sent):
            self._send(whole.removeprefix(sent))
        self._event("custom_tool_call_input.done", input=self._sent_input)

    def _whole_input(self) -> str:
        """Models also use another key, or no object at all."""
        arguments = jsonio.read_object(self.text)
        if arguments is None:
            return self._salvaged_input()
        if not arguments:
            return ""
        if len(arguments) == 1:
            [value] = arguments.values()
        else:
            value = arguments.get(INPUT)
        if isinstance(value, str):
            return value
        return self._salvaged_input()

    def _salvaged_input(self) -> str:
        """For arguments that hold no valid input. What follows a broken escape stays as written."""
        text = self.text
        prefix = _INPUT_PREFIX.match(text)
        if prefix is None or not self._has_seen_prefix:
            return text
        characters = _WHOLE_CHARACTERS.match(text, prefix.end())
        assert characters is not None
        rest = text[characters.end() :]
        rest = rest.rstrip().removesuffix("}")
        rest = rest.rstrip().removesuffix('"')
        return self._sent_input + rest
