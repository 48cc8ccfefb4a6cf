"""A client's Responses request, and the chat request that stands for it."""

from proxy.core.clients.responses.history import MessageBuilder
from proxy.core.clients.responses.tools import Toolbox, cannot_express
from proxy.core.model.failure import bad_request
from proxy.core.model.request import ChatRequest
from proxy.core.text.jsonio import Json, as_list, as_object, as_text

_NEED_A_SERVER = ("conversation", "background", "prompt")
_TRANSLATED = {
    *(
        "input",
        "instructions",
        "previous_response_id",
        "tools",
        "tool_choice",
        "parallel_tool_calls",
    ),
    *("max_output_tokens", "text", "reasoning", "top_logprobs", "stream", "stream_options"),
}
_LEFT_OUT = {
    *(
        "store",
        "include",
        "metadata",
        "client_metadata",
        "prompt_cache_key",
        "prompt_cache_retention",
    ),
    *(
        "prompt_cache_options",
        "safety_identifier",
        "service_tier",
        "truncation",
        "context_management",
        "max_tool_calls",
    ),
}
_TYPES: dict[str, tuple[type, str]] = {
    **dict.fromkeys(["model", "instructions", "previous_response_id"], (str, "a string")),
    **dict.fromkeys(["stream", "store"], (bool, "true or false")),
    "tools": (list, "a list"),
}
# What a response repeats of its request, with the API's defaults.
_ECHOED: Json = {
    **dict.fromkeys(
        ["instructions", "previous_response_id", "max_output_tokens", "max_tool_calls", "reasoning"]
    ),
    **dict.fromkeys(
        ["temperature", "top_p", "safety_identifier", "prompt_cache_key", "service_tier"]
    ),
    "tool_choice": "auto",
    "parallel_tool_calls": True,
    "store": True,
    "background": False,
    "metadata": {},
    "top_logprobs": 0,
    "presence_penalty": 0,
    "frequency_penalty": 0,
}


def input_items(body: Json) -> list[Json]:
    """Raises a `Failure` for a request that is not well formed."""
    for key, (kind, name) in _TYPES.items():
        if body.get(key) is not None and not isinstance(body[key], kind):
            raise bad_request(f"'{key}' must be {name}", param=key)
    for key in _NEED_A_SERVER:
        if body.get(key):
            raise cannot_express(key)
    given = body.get("input", [] if body.get("previous_response_id") else None)
    if isinstance(given, str):
        return [{"role": "user", "content": given}]
    if not isinstance(given, list) or not all(isinstance(item, dict) for item in given):
        raise bad_request(
            "'input' is required, and must be a string or a list of items", param="input"
        )
    return given


class ResponsesRequest:
    def __init__(self, body: Json) -> None:
        """`body` holds its whole conversation: no item in it is a reference."""
        self.body, items = body, input_items(body)
        more_tools = (
            as_list(item.get("tools")) for item in items if item.get("type") == "additional_tools"
        )
        self.toolbox = Toolbox(
            [*as_list(body.get("tools")), *(tool for tools in more_tools for tool in tools)]
        )
        self.included = as_list(body.get("include"))
        history = MessageBuilder(as_text(body.get("instructions")), self.toolbox)
        for item in items:
            history.add(item)
        own = {
            key: value
            for key, value in body.items()
            if key not in (*_TRANSLATED, *_LEFT_OUT, *_NEED_A_SERVER)
        }
        chat = own | self._settings() | {"messages": history.messages()}
        self.chat = ChatRequest({key: value for key, value in chat.items() if value is not None})
        if self.chat.choices > 1:
            raise bad_request("a response has one answer, so 'n' cannot be above 1", param="n")

    def echo(self) -> Json:
        echoed = {
            key: default if self.body.get(key) is None else self.body[key]
            for key, default in _ECHOED.items()
        }
        text = {"format": {"type": "text"}} | as_object(self.body.get("text"))
        return echoed | {
            "model": self.chat.model,
            "tools": self.toolbox.kept,
            "text": text,
            "truncation": "disabled",
        }

    def _settings(self) -> Json:
        body, settings = self.body, self.toolbox.choice(self.body.get("tool_choice"))
        settings["parallel_tool_calls"] = body.get("parallel_tool_calls") if settings else None
        if body.get("top_logprobs") or "message.output_text.logprobs" in self.included:
            settings |= {"logprobs": True, "top_logprobs": body.get("top_logprobs")}
        if body.get("stream"):
            settings |= {"stream": True, "stream_options": {"include_usage": True}}
        settings |= {
            "max_tokens": body.get("max_output_tokens"),
            "reasoning_effort": as_object(body.get("reasoning")).get("effort"),
            "response_format": _response_format(
                as_object(as_object(body.get("text")).get("format"))
            ),
        }
        return {"stream": False} | {
            key: value for key, value in settings.items() if value is not None
        }


def _response_format(form: Json) -> Json | None:
    match form.get("type"):
        case None | "text":
            return None
        case "json_object":
            return form
        case "json_schema":
            return {
                "type": "json_schema",
                "json_schema": {key: each for key, each in form.items() if key != "type"},
            }
        case kind:
            raise cannot_express("text.format", f"a 'text.format' of type {str(kind)[:60]!r}")
