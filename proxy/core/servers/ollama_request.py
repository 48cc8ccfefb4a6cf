"""An OpenAI chat request as a request to Ollama's `/api/chat`, which OVAI also serves."""

import re
from typing import Any, NamedTuple

from proxy.core.model.failure import Failure, bad_request
from proxy.core.model.request import ChatRequest
from proxy.core.servers.unsupported import cannot_express, cannot_express_part, check_expressible
from proxy.core.text import jsonio
from proxy.core.text.jsonio import Json, as_list, as_object, as_text

_API = "ollama"
# Members of the request that move into `options`, and those that stay at the top.
_OPTION_KEYS = (
    "temperature",
    "top_p",
    "seed",
    "frequency_penalty",
    "presence_penalty",
    "top_k",
    "min_p",
    "typical_p",
    "repeat_penalty",
    "repeat_last_n",
    "num_ctx",
    "thinking_budget",
)
_TOP_LEVEL_KEYS = ("logprobs", "top_logprobs", "keep_alive", "format", "truncate", "shift")
_ROLES = {"developer": "system", "function": "tool"}
_THINK_BY_EFFORT = {"none": False, "minimal": "low", "xhigh": "max", "ultra": "max"}
_DATA_URI_PREFIX = re.compile(r"data:[^,]{0,200};base64,", re.IGNORECASE)


class _MessageContent(NamedTuple):
    text: str
    images: list[str]  # in base64; Ollama takes audio here too


def translate(request: ChatRequest, for_ovai: bool) -> Json:
    body = request.body
    check_expressible(_API, request)
    if body.get("logit_bias"):
        raise cannot_express(_API, "logit_bias")

    native = {
        "model": request.model,
        "messages": _messages(request),
        "stream": request.stream,  # always stated, since the native default is true
        "think": think_setting(request),
        **_given_members(body, _TOP_LEVEL_KEYS),
    }
    if body.get("tools") and body.get("tool_choice") != "none":
        native["tools"] = body["tools"]
    options = _options(request)
    if options:
        native["options"] = options
    response_format = as_object(body.get("response_format"))
    if response_format.get("type") in ("json_object", "json_schema"):
        schema = as_object(response_format.get("json_schema")).get("schema")
        native["format"] = as_object(schema) or "json"
    if for_ovai:
        _adapt_to_ovai(native)
    return native


def think_setting(request: ChatRequest) -> Any:
    body = request.body
    effort = as_text(as_object(body.get("reasoning")).get("effort"))
    if not effort:
        effort = as_text(body.get("reasoning_effort"))
    if not effort:
        return body.get("think")
    return _THINK_BY_EFFORT.get(effort, effort)


def _adapt_to_ovai(native: Json) -> None:
    # Null is the one spelling of "the model's default" that is safe on both Ollama and OVAI.
    native["think"] = None
    if "tools" in native:
        # When OVAI streams, a call takes on the arguments of the one before it.
        native["stream"] = False
    for message in native["messages"]:
        for call in message.get("tool_calls", ()):
            function = call["function"]
            function["arguments"] = _with_string_values(function["arguments"])


def _with_string_values(arguments: Json) -> Json:
    """OVAI takes only strings as the arguments of an earlier call."""
    strings = {}
    for name, value in arguments.items():
        if isinstance(value, str):
            strings[name] = value
        else:
            strings[name] = jsonio.write_text(value)
    return strings


def _given_members(body: Json, keys: tuple[str, ...]) -> Json:
    return {key: body[key] for key in keys if body.get(key) is not None}


def _options(request: ChatRequest) -> Json:
    options = _given_members(request.body, _OPTION_KEYS)
    if request.max_tokens:
        options["num_predict"] = request.max_tokens
    if request.stop_strings:
        options["stop"] = request.stop_strings
    return as_object(request.body.get("options")) | options


def _messages(request: ChatRequest) -> list[Json]:
    messages = []
    tool_names: dict[str, str] = {}  # of the calls so far, by id
    for message in as_list(request.body.get("messages")):
        native = _message(message, request)
        for call in native.get("tool_calls", ()):
            if "id" in call:
                tool_names[call["id"]] = call["function"]["name"]
        if native["role"] == "tool":
            native.update(_link_to_call(message, tool_names))
        messages.append(native)
    return messages


def _message(message: Any, request: ChatRequest) -> Json:
    if not isinstance(message, dict) or not as_text(message.get("role")):
        raise _bad_messages("each of 'messages' must be an object with a 'role'")
    role = message["role"].lower()
    content = _content(message.get("content") or message.get("refusal"), request)
    native: Json = {"role": _ROLES.get(role, role), "content": content.text}

    images = content.images + as_list(message.get("images"))
    if images:
        native["images"] = images
    thinking = as_text(message.get("reasoning")) or as_text(message.get("reasoning_content"))
    if thinking:
        native["thinking"] = thinking
    calls = [_tool_call(as_object(call)) for call in as_list(message.get("tool_calls"))]
    if calls:
        native["tool_calls"] = calls
    return native


def _link_to_call(result: Json, tool_names: dict[str, str]) -> Json:
    """The members that say which call a tool's result answers."""
    link = {}
    call_id = as_text(result.get("tool_call_id"))
    if call_id:
        link["tool_call_id"] = call_id
    name = as_text(result.get("name")) or tool_names.get(call_id)
    if name:
        link["tool_name"] = name
    return link


def _content(content: Any, request: ChatRequest) -> _MessageContent:
    if content is None or isinstance(content, str):
        return _MessageContent(as_text(content), [])
    if not isinstance(content, list):
        raise _bad_messages("a message's 'content' must be a string or a list of parts")

    texts = []
    images = []
    for part in content:
        if isinstance(part, str):
            texts.append(part)
            continue
        kind = as_text(as_object(part).get("type"))
        value = as_object(part).get(kind)
        if kind in ("text", "refusal"):
            texts.append(as_text(value))
        elif kind == "input_audio":
            images.append(as_text(as_object(value).get("data")))
        elif kind == "image_url":
            image = _inline_image(value)
            if image:
                images.append(image)
            elif kind not in request.dropped:
                what = "a remote image ('image_url' must be a base64 data URI)"
                raise cannot_express(_API, kind, what)
        elif kind not in request.dropped:
            raise cannot_express_part(_API, kind)
    return _MessageContent("\n".join(texts), images)


def _inline_image(image: Any) -> str:
    """The base64 of a data URI, or "" for any other URL."""
    url = as_text(image) or as_text(as_object(image).get("url"))
    prefix = _DATA_URI_PREFIX.match(url)
    if not prefix:
        return ""
    return url[prefix.end() :]


def _tool_call(call: Json) -> Json:
    function = as_object(call.get("function"))
    arguments = function.get("arguments") or {}
    if isinstance(arguments, str):
        arguments = jsonio.read_object(arguments)
    if not isinstance(arguments, dict):
        raise _bad_messages("the 'arguments' of a tool call in 'messages' are not a JSON object")
    native: Json = {}
    if as_text(call.get("id")):
        native["id"] = call["id"]
    native["function"] = {"name": as_text(function.get("name")), "arguments": arguments}
    return native


def _bad_messages(reason: str) -> Failure:
    return bad_request(reason, param="messages")
