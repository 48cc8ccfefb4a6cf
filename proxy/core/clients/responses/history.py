"""A Responses request's items as chat messages."""

from dataclasses import dataclass, field
from typing import Any

from proxy.core.clients.responses.tools import INPUT, Toolbox, cannot_express
from proxy.core.model.chunk import REASONING_KEYS
from proxy.core.model.failure import bad_request
from proxy.core.text import jsonio
from proxy.core.text.jsonio import Json, as_list, as_object, as_text

_SYSTEM = ("system", "developer")
_TEXT_KEYS = {"input_text": "text", "output_text": "text", "text": "text", "refusal": "refusal"}
_GAP = "\n\n"


@dataclass
class _Turn:
    """All that the assistant said in one go. Its results follow it at once, wherever the client had put them."""

    texts: list[str] = field(default_factory=list)
    thoughts: list[str] = field(default_factory=list)
    calls: list[Json] = field(default_factory=list)
    results: list[Json] = field(default_factory=list)
    attachments: list[Json] = field(default_factory=list)  # a tool message can hold only text
    _gap: str = ""

    def say(self, text: str) -> None:
        self.texts += [self._gap, text] if text else [""]
        self._gap = _GAP if text else self._gap

    def think(self, thoughts: list[str]) -> None:
        self.thoughts += thoughts
        self._gap = ""  # text on both sides of a thought was one text to the model

    def messages(self) -> list[Json]:
        said: Json = {"role": "assistant", "content": "".join(self.texts)}
        if thought := _GAP.join(filter(None, self.thoughts)):
            said |= dict.fromkeys(
                REASONING_KEYS, thought
            )  # llama.cpp reads only the one, and Ollama the other
        if self.calls:
            said["tool_calls"] = self.calls
        shown = [{"role": "user", "content": self.attachments}] if self.attachments else []
        return [said] * bool(self.texts or thought or self.calls) + self.results + shown


class MessageBuilder:
    def __init__(self, instructions: str, toolbox: Toolbox) -> None:
        self._toolbox = toolbox
        self._system = [instructions] if instructions else []
        self._entries: list[Json | _Turn] = []
        self._callers: dict[str, _Turn] = {}

    def add(self, item: Json) -> None:
        match item.get("type") or "message":
            case "message":
                self._message(item.get("role"), _parts(item.get("content")))
            case "reasoning":
                parts = as_list(item.get("content")) or as_list(item.get("summary"))
                self._turn().think([as_text(as_object(part).get("text")) for part in parts])
            case "function_call":
                arguments = item.get("arguments") or "{}"
                self._call(
                    item, arguments if isinstance(arguments, str) else jsonio.write_text(arguments)
                )
            case "custom_tool_call":
                self._call(item, jsonio.write_text({INPUT: item.get("input")}))
            case "function_call_output" | "custom_tool_call_output":
                self._result(as_text(item.get("call_id")), _parts(item.get("output")))
            case "additional_tools":
                pass  # the toolbox has them
            case kind:
                raise cannot_express("input", f"an item of type {str(kind)[:60]!r}")

    def messages(self) -> list[Json]:
        messages = [{"role": "system", "content": _GAP.join(self._system)}] if self._system else []
        for entry in self._entries:
            messages += entry.messages() if isinstance(entry, _Turn) else [entry]
        return messages

    def _message(self, role: Any, parts: list[Json]) -> None:
        if role not in ("user", "assistant", *_SYSTEM):
            raise bad_request(
                "a message in 'input' needs the role user, assistant, system or developer",
                param="input",
            )
        is_text = all(part["type"] == "text" for part in parts)
        if role == "assistant" and not is_text:
            raise cannot_express("input", "an image or a file in the assistant's message")
        if role == "assistant":
            self._turn().say(_text(parts))
        elif role in _SYSTEM and is_text and not self._entries:
            self._system.append(_text(parts))
        else:  # templates refuse a late system message, and moving it to the top would spoil the prompt cache
            self._entries.append({"role": "user", "content": _text(parts) if is_text else parts})

    def _call(self, item: Json, arguments: str) -> None:
        function = {"name": self._toolbox.chat_name(item), "arguments": arguments}
        call = {
            "id": (call_id := as_text(item.get("call_id"))),
            "type": "function",
            "function": function,
        }
        turn = self._callers[call_id] = self._turn()
        turn.calls.append(
            call | {"extra_content": item["extra_content"]} if item.get("extra_content") else call
        )

    def _result(self, call_id: str, parts: list[Json]) -> None:
        if (turn := self._callers.get(call_id)) is None:
            self._entries.append(turn := _Turn())
        turn.results.append({"role": "tool", "tool_call_id": call_id, "content": _text(parts)})
        turn.attachments += [part for part in parts if part["type"] != "text"]

    def _turn(self) -> _Turn:
        if not (
            self._entries and isinstance(latest := self._entries[-1], _Turn) and not latest.results
        ):
            self._entries.append(latest := _Turn())
        return latest


def _text(parts: list[Json]) -> str:
    return "\n".join(part["text"] for part in parts if part["type"] == "text")


def _parts(content: Any) -> list[Json]:
    if isinstance(content, list):
        return [_part(as_object(part)) for part in content]
    text = (
        content
        if isinstance(content, str)
        else ""
        if content is None
        else jsonio.write_text(content)
    )
    return [{"type": "text", "text": text}]


def _part(part: Json) -> Json:
    kind = as_text(part.get("type"))
    if kind in _TEXT_KEYS:
        return {"type": "text", "text": as_text(part.get(_TEXT_KEYS[kind]))}
    if kind == "input_image" and (url := as_text(part.get("image_url"))):
        detail = {"detail": part["detail"]} if part.get("detail") in ("low", "high") else {}
        return {"type": "image_url", "image_url": {"url": url, **detail}}
    if kind == "input_file" and part.get("file_data"):
        return {
            "type": "file",
            "file": {key: part[key] for key in ("filename", "file_data") if part.get(key)},
        }
    if kind == "input_audio":
        return part
    source = next((f" by its {key!r}" for key in ("file_id", "file_url") if part.get(key)), "")
    raise cannot_express("input", f"a content part of type {kind[:60]!r}{source}")
