"""Turns the items of a Responses request into chat messages."""

import base64
from typing import Any

from proxy.core.clients.bridging import quote_type
from proxy.core.clients.history import ChatHistory, is_only_text, text_part
from proxy.core.clients.responses.tools import INPUT, TOOL_SEARCH, Toolbox, cannot_bridge
from proxy.core.model.failure import bad_request
from proxy.core.text import jsonio
from proxy.core.text.jsonio import Json, as_list, as_object, as_text

_SYSTEM_ROLES = ("system", "developer")
_ROLES = ("user", "assistant", *_SYSTEM_ROLES)
# For each type of content part that is text, the key that holds it.
_TEXT_KEYS = {"input_text": "text", "output_text": "text", "text": "text", "refusal": "refusal"}
_COMPACTION = (
    "compaction by the server. Codex compacts by itself if ssefix is a provider of its own:"
    " use model_provider and model_providers in place of openai_base_url"
)


class MessageBuilder:
    """Takes a request's items in their order, and gives the chat messages at the end."""

    def __init__(self, instructions: str, toolbox: Toolbox) -> None:
        self._toolbox = toolbox
        self._history = ChatHistory(separator="\n")
        if instructions:
            self._history.add_system([text_part(instructions)])

    def add(self, item: Json) -> None:
        kind = item.get("type") or "message"
        call_id = as_text(item.get("call_id"))
        match kind:
            case "message":
                self._add_message(item)
            case "reasoning":
                self._history.add_thoughts(_thoughts_in(item))
            case "function_call":
                self._add_call(item, _arguments_text(item.get("arguments")))
            case "custom_tool_call":
                self._add_call(item, jsonio.write_text({INPUT: item.get("input")}))
            case "function_call_output" | "custom_tool_call_output":
                self._history.add_result(call_id, _chat_parts(item.get("output")))
            case "tool_search_call" if call_id:
                self._add_call(item | {"name": TOOL_SEARCH}, _arguments_text(item.get("arguments")))
            case "tool_search_output" if call_id:
                names = self._toolbox.chat_names_of(as_list(item.get("tools")))
                self._history.add_result(call_id, _chat_parts({"tools": names}))
            case "additional_tools" | "tool_search_call" | "tool_search_output":
                pass  # the toolbox has the tools, and a search without an id was the server's
            case "compaction_trigger":
                raise cannot_bridge("input", f"an item of type {kind!r}, for {_COMPACTION}")
            case _:
                raise cannot_bridge("input", f"an item of type {quote_type(kind)}")

    def messages(self) -> list[Json]:
        return self._history.messages()

    def _add_message(self, item: Json) -> None:
        parts = _chat_parts(item.get("content"))
        role = item.get("role")
        if role not in _ROLES:
            message = "a message in 'input' needs the role user, assistant, system or developer"
            raise bad_request(message, param="input")
        if role == "user":
            self._history.add_user(parts)
        elif role in _SYSTEM_ROLES:
            self._history.add_system(parts)
        elif is_only_text(parts):
            self._history.add_answer(self._history.text_of(parts))
        else:
            raise cannot_bridge("input", "an image or a file in the assistant's message")

    def _add_call(self, item: Json, arguments: str) -> None:
        extras = {}
        if item.get("extra_content"):
            extras["extra_content"] = item["extra_content"]
        name = self._toolbox.chat_name(item)
        self._history.add_call(as_text(item.get("call_id")), name, arguments, **extras)


def _thoughts_in(item: Json) -> list[str]:
    parts = as_list(item.get("content")) or as_list(item.get("summary"))
    thoughts = [as_text(as_object(part).get("text")) for part in parts]
    if any(thoughts):
        return thoughts
    try:
        return [base64.b64decode(as_text(item.get("encrypted_content")), validate=True).decode()]
    except ValueError:  # it is not the bridge's own, and only its maker can read it
        return []


def _arguments_text(arguments: Any) -> str:
    if not arguments:
        return "{}"
    if isinstance(arguments, str):
        return arguments
    return jsonio.write_text(arguments)


def _chat_parts(content: Any) -> list[Json]:
    if isinstance(content, list):
        return [_chat_part(as_object(part)) for part in content]
    if content is None:
        text = ""
    elif isinstance(content, str):
        text = content
    else:
        text = jsonio.write_text(content)
    return [text_part(text)]


def _chat_part(part: Json) -> Json:
    kind = as_text(part.get("type"))
    if kind in _TEXT_KEYS:
        return text_part(as_text(part.get(_TEXT_KEYS[kind])))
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
