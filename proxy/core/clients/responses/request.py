"""A client's Responses request, and the chat request that stands for it."""

from typing import Any

from proxy.core.clients.bridging import check_types, quote_type, stream_members, without_nulls
from proxy.core.clients.responses.history import MessageBuilder
from proxy.core.clients.responses.tools import Toolbox, cannot_bridge
from proxy.core.model.failure import bad_request
from proxy.core.model.request import ChatRequest
from proxy.core.text.jsonio import Json, as_list, as_object, as_text

# What becomes of a request's members. One that is not named here goes to the upstream as it is.
_REFUSED = ("conversation", "background", "prompt")  # these need a server with the Responses API
_TRANSLATED = (
    "input",
    "instructions",
    "previous_response_id",
    "tools",
    "tool_choice",
    "parallel_tool_calls",
    "max_output_tokens",
    "text",
    "reasoning",
    "top_logprobs",
    "stream",
    "stream_options",
)
_LEFT_OUT = (
    "store",
    "include",
    "metadata",
    "client_metadata",
    "prompt_cache_key",
    "prompt_cache_retention",
    "prompt_cache_options",
    "safety_identifier",
    "service_tier",
    "truncation",
    "context_management",
    "max_tool_calls",
)
_NOT_PASSED_ON = frozenset(_REFUSED + _TRANSLATED + _LEFT_OUT)

_MEMBER_TYPES: dict[str, type] = {
    "model": str,
    "instructions": str,
    "previous_response_id": str,
    "stream": bool,
    "store": bool,
    "tools": list,
}

# What a response repeats of its request, with the API's defaults.
_ECHOED: Json = {
    "instructions": None,
    "previous_response_id": None,
    "max_output_tokens": None,
    "max_tool_calls": None,
    "reasoning": None,
    "temperature": 1.0,
    "top_p": 1.0,
    "safety_identifier": None,
    "prompt_cache_key": None,
    "service_tier": "default",
    "tool_choice": "auto",
    "parallel_tool_calls": True,
    "store": True,
    "background": False,
    "metadata": {},
    "top_logprobs": 0,
    "presence_penalty": 0,
    "frequency_penalty": 0,
}
_SCHEMA_DEFAULTS: Json = {"name": "response", "description": None, "strict": False}


class ResponsesRequest:
    def __init__(self, body: Json) -> None:
        """`body` holds its whole conversation: no item in it is a reference."""
        items = input_items(body)
        self.body = body
        self.toolbox = Toolbox(_offered_tools(body, items))
        self.included = as_list(body.get("include"))
        self.chat = self._chat_request(items)
        if self.chat.choice_count > 1:
            raise bad_request("a response has one answer, so 'n' cannot be above 1", param="n")

    def echo(self) -> Json:
        """The members that a response repeats of its request."""
        echoed = dict(_ECHOED)
        for key in _ECHOED:
            if self.body.get(key) is not None:
                echoed[key] = self.body[key]
        echoed["model"] = self.chat.model
        echoed["tools"] = self.toolbox.echoed_tools
        echoed["text"] = _echoed_text(as_object(self.body.get("text")))
        if echoed["reasoning"] is not None:
            echoed["reasoning"] = {"effort": None, "summary": None} | as_object(echoed["reasoning"])
        echoed["truncation"] = "disabled"
        return echoed

    def _chat_request(self, items: list[Json]) -> ChatRequest:
        builder = MessageBuilder(as_text(self.body.get("instructions")), self.toolbox)
        for item in items:
            builder.add(item)
        chat = {key: value for key, value in self.body.items() if key not in _NOT_PASSED_ON}
        chat.update(self._chat_settings())
        chat["messages"] = builder.messages()
        return ChatRequest(without_nulls(chat))

    def _chat_settings(self) -> Json:
        body = self.body
        settings = stream_members(bool(body.get("stream")))
        tool_members = self.toolbox.chat_members(body.get("tool_choice"))
        if tool_members:
            settings.update(tool_members)
            settings["parallel_tool_calls"] = body.get("parallel_tool_calls")
        if body.get("top_logprobs") or "message.output_text.logprobs" in self.included:
            settings["logprobs"] = True
            settings["top_logprobs"] = body.get("top_logprobs")
        settings["max_tokens"] = body.get("max_output_tokens")
        settings["reasoning_effort"] = as_object(body.get("reasoning")).get("effort")
        text_format = as_object(body.get("text")).get("format")
        settings["response_format"] = _response_format(as_object(text_format))
        return without_nulls(settings)


def input_items(body: Json) -> list[Json]:
    """Raises a `Failure` for a request that is not well formed."""
    _check_members(body)
    if "input" not in body and body.get("previous_response_id"):
        return []
    items = body.get("input")
    if isinstance(items, str):
        return [{"role": "user", "content": items}]
    if isinstance(items, list) and all(isinstance(item, dict) for item in items):
        return items
    raise bad_request("'input' is required, and must be a string or a list of items", param="input")


def _check_members(body: Json) -> None:
    check_types(body, _MEMBER_TYPES)
    for key in _REFUSED:
        if body.get(key):
            raise cannot_bridge(key)


def _offered_tools(body: Json, items: list[Json]) -> list[Any]:
    tools = list(as_list(body.get("tools")))
    for item in items:
        if item.get("type") in ("additional_tools", "tool_search_output"):
            tools.extend(as_list(item.get("tools")))
    return tools


def _echoed_text(text: Json) -> Json:
    text_format = {"type": "text"} | without_nulls(as_object(text.get("format")))
    if text_format["type"] == "json_schema":
        text_format = _SCHEMA_DEFAULTS | text_format
    return without_nulls(text) | {"format": text_format}


def _response_format(text_format: Json) -> Json | None:
    match text_format.get("type"):
        case None | "text":
            return None
        case "json_object":
            return text_format
        case "json_schema":
            schema = {key: value for key, value in text_format.items() if key != "type"}
            return {"type": "json_schema", "json_schema": schema}
        case kind:
            raise cannot_bridge("text.format", f"a 'text.format' of type {quote_type(kind)}")
