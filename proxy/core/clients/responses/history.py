"""Turns the items of a Responses request into chat messages."""

from dataclasses import dataclass, field
from typing import Any

from proxy.core.clients.responses.tools import INPUT, Toolbox, cannot_bridge, quote_type
from proxy.core.model.chunk import REASONING_KEYS
from proxy.core.model.failure import bad_request
from proxy.core.text import jsonio
from proxy.core.text.jsonio import Json, as_list, as_object, as_text

_SYSTEM_ROLES = ("system", "developer")
_ROLES = ("user", "assistant", *_SYSTEM_ROLES)
# For each type of content part that is text, the key that holds it.
_TEXT_KEYS = {"input_text": "text", "output_text": "text", "text": "text", "refusal": "refusal"}
_PARAGRAPH_BREAK = "\n\n"


@dataclass
class _AssistantTurn:
    """All that the assistant wrote in one go, and the results of its calls.

    The results follow it at once, wherever the client had put them.
    """

    texts: list[str] = field(default_factory=list)
    thoughts: list[str] = field(default_factory=list)
    calls: list[Json] = field(default_factory=list)
    results: list[Json] = field(default_factory=list)
    attachments: list[Json] = field(default_factory=list)  # a tool message can hold only text
    _follows_text: bool = False

    def add_text(self, text: str) -> None:
        if text:
            if self._follows_text:
                self.texts.append(_PARAGRAPH_BREAK)
            self._follows_text = True
        self.texts.append(text)

    def add_thoughts(self, thoughts: list[str]) -> None:
        self.thoughts.extend(thoughts)
        self._follows_text = False  # text on both sides of a thought was one text to the model

    def messages(self) -> list[Json]:
        reasoning = _PARAGRAPH_BREAK.join(filter(None, self.thoughts))
        messages = []
        if self.texts or reasoning or self.calls:
            messages.append(self._assistant_message(reasoning))
        messages.extend(self.results)
        if self.attachments:
            messages.append({"role": "user", "content": self.attachments})
        return messages

    def _assistant_message(self, reasoning: str) -> Json:
        message: Json = {"role": "assistant", "content": "".join(self.texts)}
        if reasoning:
            # llama.cpp reads only one of these keys, and Ollama only the other.
            for key in REASONING_KEYS:
                message[key] = reasoning
        if self.calls:
            message["tool_calls"] = self.calls
        return message


class MessageBuilder:
    """Takes a request's items in their order, and gives the chat messages at the end."""

    def __init__(self, instructions: str, toolbox: Toolbox) -> None:
        self._toolbox = toolbox
        self._system_texts: list[str] = []
        if instructions:
            self._system_texts.append(instructions)
        self._history: list[Json | _AssistantTurn] = []  # each `Json` is a user's message
        self._turns_by_call_id: dict[str, _AssistantTurn] = {}

    def add(self, item: Json) -> None:
        kind = item.get("type") or "message"
        match kind:
            case "message":
                self._add_message(item)
            case "reasoning":
                self._add_reasoning(item)
            case "function_call":
                self._add_call(item, _arguments_text(item.get("arguments")))
            case "custom_tool_call":
                self._add_call(item, jsonio.write_text({INPUT: item.get("input")}))
            case "function_call_output" | "custom_tool_call_output":
                self._add_result(item)
            case "additional_tools":
                pass  # the toolbox has them
            case _:
                raise cannot_bridge("input", f"an item of type {quote_type(kind)}")

    def messages(self) -> list[Json]:
        messages = []
        if self._system_texts:
            system_text = _PARAGRAPH_BREAK.join(self._system_texts)
            messages.append({"role": "system", "content": system_text})
        for entry in self._history:
            if isinstance(entry, _AssistantTurn):
                messages.extend(entry.messages())
            else:
                messages.append(entry)
        return messages

    def _add_message(self, item: Json) -> None:
        parts = _chat_parts(item.get("content"))
        role = item.get("role")
        if role not in _ROLES:
            message = "a message in 'input' needs the role user, assistant, system or developer"
            raise bad_request(message, param="input")
        is_text = all(part["type"] == "text" for part in parts)
        if role == "assistant":
            if not is_text:
                raise cannot_bridge("input", "an image or a file in the assistant's message")
            self._open_turn().add_text(_text_of(parts))
        elif not is_text:
            self._history.append({"role": "user", "content": parts})
        elif role in _SYSTEM_ROLES and not self._history:
            self._system_texts.append(_text_of(parts))
        else:
            # A late system message becomes the user's too. Templates refuse it where it is, and
            # moving it to the top would spoil the prompt cache.
            self._history.append({"role": "user", "content": _text_of(parts)})

    def _add_reasoning(self, item: Json) -> None:
        parts = as_list(item.get("content"))
        if not parts:
            parts = as_list(item.get("summary"))
        thoughts = [as_text(as_object(part).get("text")) for part in parts]
        self._open_turn().add_thoughts(thoughts)

    def _add_call(self, item: Json, arguments: str) -> None:
        call_id = as_text(item.get("call_id"))
        function = {"name": self._toolbox.chat_name(item), "arguments": arguments}
        call = {"id": call_id, "type": "function", "function": function}
        if item.get("extra_content"):
            call["extra_content"] = item["extra_content"]
        turn = self._open_turn()
        turn.calls.append(call)
        self._turns_by_call_id[call_id] = turn

    def _add_result(self, item: Json) -> None:
        call_id = as_text(item.get("call_id"))
        parts = _chat_parts(item.get("output"))
        turn = self._turns_by_call_id.get(call_id)
        if turn is None:
            turn = self._new_turn()
        turn.results.append({"role": "tool", "tool_call_id": call_id, "content": _text_of(parts)})
        turn.attachments.extend(part for part in parts if part["type"] != "text")

    def _open_turn(self) -> _AssistantTurn:
        """The turn that the assistant's next item belongs to. A result or the user ends a turn."""
        if self._history:
            latest = self._history[-1]
            if isinstance(latest, _AssistantTurn) and not latest.results:
                return latest
        return self._new_turn()

    def _new_turn(self) -> _AssistantTurn:
        turn = _AssistantTurn()
        self._history.append(turn)
        return turn


def _arguments_text(arguments: Any) -> str:
    if not arguments:
        return "{}"
    if isinstance(arguments, str):
        return arguments
    return jsonio.write_text(arguments)


def _text_of(parts: list[Json]) -> str:
    return "\n".join(part["text"] for part in parts if part["type"] == "text")


def _chat_parts(content: Any) -> list[Json]:
    if isinstance(content, list):
        return [_chat_part(as_object(part)) for part in content]
    if content is None:
        text = ""
    elif isinstance(content, str):
        text = content
    else:
        text = jsonio.write_text(content)
    return [{"type": "text", "text": text}]


def _chat_part(part: Json) -> Json:
    kind = as_text(part.get("type"))
    if kind in _TEXT_KEYS:
        return {"type": "text", "text": as_text(part.get(_TEXT_KEYS[kind]))}
    if kind == "input_image" and as_text(part.get("image_url")):
        image = {"url": part["image_url"]}
        if part.get("detail") in ("low", "high"):
            image["detail"] = part["detail"]
        return {"type": "image_url", "image_url": image}
    if kind == "input_file" and part.get("file_data"):
        file = {key: part[key] for key in ("filename", "file_data") if part.get(key)}
        return {"type": "file", "file": file}
    if kind == "input_audio":
        return part
    what = f"a content part of type {quote_type(kind)}"
    for key in ("file_id", "file_url"):
        if part.get(key):
            raise cannot_bridge("input", f"{what} by its {key!r}")
    raise cannot_bridge("input", what)
