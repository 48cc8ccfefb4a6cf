"""A client's Responses request, and the chat request that stands for it."""

from typing import Any

from proxy.core.clients.responses.history import MessageBuilder
from proxy.core.clients.responses.tools import Toolbox, cannot_bridge, quote_type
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
_TYPE_NAMES: dict[type, str] = {str: "a string", bool: "true or false", list: "a list"}

# What a response repeats of its request, with the API's defaults.
_ECHOED: Json = {
    "instructions": None,
    "previous_response_id": None,
    "max_output_tokens": None,
    "max_tool_calls": None,
    "reasoning": None,
    "temperature": None,
    "top_p": None,
    "safety_identifier": None,
    "prompt_cache_key": None,
    "service_tier": None,
    "tool_choice": "auto",
    "parallel_tool_calls": True,
    "store": True,
    "background": False,
    "metadata": {},
    "top_logprobs": 0,
    "presence_penalty": 0,
    "frequency_penalty": 0,
}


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
        echoed["text"] = {"format": {"type": "text"}} | as_object(self.body.get("text"))
        echoed["truncation"] = "disabled"
        return echoed

    def _chat_request(self, items: list[Json]) -> ChatRequest:
        builder = MessageBuilder(as_text(self.body.get("instructions")), self.toolbox)
        for item in items:
            builder.add(item)
        chat = {key: value for key, value in self.body.items() if key not in _NOT_PASSED_ON}
        chat.update(self._chat_settings())
        chat["messages"] = builder.messages()
        return ChatRequest(_without_nulls(chat))

    def _chat_settings(self) -> Json:
        body = self.body
        settings: Json = {"stream": False}
        tool_members = self.toolbox.chat_members(body.get("tool_choice"))
        if tool_members:
            settings.update(tool_members)
            settings["parallel_tool_calls"] = body.get("parallel_tool_calls")
        if body.get("top_logprobs") or "message.output_text.logprobs" in self.included:
            settings["logprobs"] = True
            settings["top_logprobs"] = body.get("top_logprobs")
        if body.get("stream"):
            settings["stream"] = True
            settings["stream_options"] = {"include_usage": True}
        settings["max_tokens"] = body.get("max_output_tokens")
        settings["reasoning_effort"] = as_object(body.get("reasoning")).get("effort")
        text_format = as_object(body.get("text")).get("format")
        settings["response_format"] = _response_format(as_object(text_format))
        return _without_nulls(settings)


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
    for key, expected in _MEMBER_TYPES.items():
        value = body.get(key)
        if value is not None and not isinstance(value, expected):
            raise bad_request(f"'{key}' must be {_TYPE_NAMES[expected]}", param=key)
    for key in _REFUSED:
        if body.get(key):
            raise cannot_bridge(key)


def _offered_tools(body: Json, items: list[Json]) -> list[Any]:
    tools = list(as_list(body.get("tools")))
    for item in items:
        if item.get("type") == "additional_tools":
            tools.extend(as_list(item.get("tools")))
    return tools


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


def _without_nulls(members: Json) -> Json:
    return {key: value for key, value in members.items() if value is not None}
