"""A client's Messages request, and the chat request that stands for it."""

import re
from typing import Any

from proxy.core.clients.bridging import check_types, quote_type, stream_members, without_nulls
from proxy.core.clients.history import PARAGRAPH_BREAK, ChatHistory, is_only_text, text_part
from proxy.core.clients.messages.content import added_tool, blocks_in, chat_parts
from proxy.core.clients.messages.tools import ToolList, cannot_bridge
from proxy.core.model.failure import bad_request
from proxy.core.model.request import ChatRequest
from proxy.core.text import jsonio
from proxy.core.text.jsonio import Json, as_list, as_object, as_text

# A member that this file does not name is left out, since clients keep sending new ones.
_REFUSED = ("mcp_servers", "container", "thread", "resumption")
_UNCHANGED = ("model", "max_tokens", "temperature", "top_p", "top_k")
# Not in the API, but people send them as an extra body, and they change the answer. The API's own
# member for the same thing comes first.
_EXTRAS = (
    # Chat's own
    "seed",
    "stop",
    "response_format",
    "reasoning_effort",
    "parallel_tool_calls",
    "presence_penalty",
    "frequency_penalty",
    "logit_bias",
    # Local servers'
    "min_p",
    "typical_p",
    "repeat_penalty",
    "repeat_last_n",
    "repetition_penalty",
    "samplers",
    "min_tokens",
    "ignore_eos",
    "stop_token_ids",
    "chat_template_kwargs",
    "enable_thinking",
    "think",
    "options",
    "grammar",
    "json_schema",
    "structured_outputs",
    "lora",
)
_EXTRA_FAMILIES = ("mirostat", "dry_", "xtc_", "dynatemp_", "guided_")  # how their names begin
_MEMBER_TYPES: dict[str, type] = {
    "model": str,
    "stream": bool,
    "tools": list,
    "tool_choice": dict,
    "stop_sequences": list,
    "thinking": dict,
    "output_config": dict,
}
# Claude Code opens the system prompt with it. It keeps changing, which spoils the prompt cache.
_BILLING_LINE = re.compile(r"\Ax-anthropic-billing-header:[^\n]*\n*")
_ERROR_PREFIX = "Error: "


class MessagesRequest:
    def __init__(self, body: Json) -> None:
        """Raises a `Failure` if it is not well formed, or if chat cannot express it."""
        _check(body)
        history = _history(body)
        tools = ToolList(_offered_tools(body))
        messages = history.messages()
        tool_members = tools.chat_members(as_object(body.get("tool_choice")))
        self.chat = ChatRequest(_settings(body) | tool_members | {"messages": messages})
        self.hosted_tools = tuple(tools.hosted_types)
        self.call_ids = history.call_ids
        self.prefill = ""  # the start of the answer, if the client has written it
        if messages and messages[-1]["role"] == "assistant":
            self.prefill = messages[-1]["content"]


def _check(body: Json) -> None:
    check_types(body, _MEMBER_TYPES)
    messages = body.get("messages")
    if not isinstance(messages, list) or not all(isinstance(each, dict) for each in messages):
        raise bad_request("'messages' is required, and must be a list of objects", param="messages")
    if not isinstance(body.get("system"), str | list | None):
        raise bad_request("'system' must be a string or a list of blocks", param="system")
    for key in _REFUSED:
        if body.get(key):
            raise cannot_bridge(key)


def _extras(body: Json) -> Json:
    extras = {}
    for key, value in body.items():
        if key in _EXTRAS or key.startswith(_EXTRA_FAMILIES):
            extras[key] = value
    return without_nulls(extras)


def _settings(body: Json) -> Json:
    output = as_object(body.get("output_config"))
    settings = {key: body.get(key) for key in _UNCHANGED}
    settings.update(stream_members(bool(body.get("stream"))))
    settings["stop"] = body.get("stop_sequences") or None
    settings["response_format"] = _response_format(
        output.get("format") or body.get("output_format")
    )
    settings["reasoning_effort"] = output.get("effort")
    if as_object(body.get("thinking")).get("type") == "disabled":
        settings["reasoning_effort"] = "none"
    return _extras(body) | without_nulls(settings)


def _response_format(output_format: Any) -> Json | None:
    if not output_format:
        return None
    kind = as_object(output_format).get("type")
    if kind != "json_schema":
        raise cannot_bridge("output_config.format", f"an output format of type {quote_type(kind)}")
    schema = {"name": "answer", "schema": output_format.get("schema")}
    return {"type": "json_schema", "json_schema": schema}


def _offered_tools(body: Json) -> list[Any]:
    tools = list(as_list(body.get("tools")))
    for message in body["messages"]:
        tools.extend(filter(None, map(added_tool, blocks_in(message.get("content")))))
    return tools


def _history(body: Json) -> ChatHistory:
    history = ChatHistory(separator=PARAGRAPH_BREAK)
    _add_system(history, blocks_in(body.get("system")))
    for message in body["messages"]:
        blocks = blocks_in(message.get("content"))
        match message.get("role"):
            case "user":
                _add_user(history, blocks)
            case "assistant":
                _add_assistant(history, blocks)
            case "system":
                _add_system(history, blocks)
            case _:
                problem = "each of 'messages' needs the role user, assistant or system"
                raise bad_request(problem, param="messages")
    return history


def _add_system(history: ChatHistory, blocks: list[Json]) -> None:
    parts = chat_parts(blocks)
    if parts and parts[0]["type"] == "text":
        parts[0] = text_part(_BILLING_LINE.sub("", parts[0]["text"]))
    parts = [part for part in parts if part != text_part("")]
    if parts:
        history.add_system(parts)


def _add_user(history: ChatHistory, blocks: list[Json]) -> None:
    others = []
    for block in blocks:
        if block.get("type") != "tool_result":
            others.append(block)
            continue
        parts = chat_parts(blocks_in(block.get("content")))
        prefix = _ERROR_PREFIX if block.get("is_error") else ""
        history.add_result(as_text(block.get("tool_use_id")), parts, prefix)
    if others or not blocks:
        history.add_user(chat_parts(others))


def _add_assistant(history: ChatHistory, blocks: list[Json]) -> None:
    """Its texts are joined as they are, since they were one text to the model."""
    parts = []
    for block in blocks:
        match block.get("type"):
            case "thinking":
                history.add_thoughts([as_text(block.get("thinking"))])
            case "redacted_thinking":
                pass  # only Anthropic can read it
            case "tool_use":
                arguments = jsonio.write_text(block.get("input") or {})
                history.add_call(as_text(block.get("id")), as_text(block.get("name")), arguments)
            case _:
                parts.extend(chat_parts([block]))
    if not is_only_text(parts):
        raise cannot_bridge("messages", "an image or a file in the assistant's message")
    text = "".join(part["text"] for part in parts)
    if text:
        history.add_answer(text)
