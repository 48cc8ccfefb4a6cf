"""An OpenAI chat request as a request to Ollama's `/api/chat`, which OVAI also serves."""

import re
from typing import Any

from proxy.core.model.failure import bad_request
from proxy.core.model.request import ChatRequest
from proxy.core.servers.refusals import cannot_express, check_common
from proxy.core.text import jsonio
from proxy.core.text.jsonio import Json, as_list, as_object, as_text

_OPTIONS = (
    *("temperature", "top_p", "seed", "frequency_penalty", "presence_penalty"),
    *(
        "top_k",
        "min_p",
        "typical_p",
        "repeat_penalty",
        "repeat_last_n",
        "num_ctx",
        "thinking_budget",
    ),
)
_UNCHANGED = ("logprobs", "top_logprobs", "keep_alive", "format")
_ROLES = {"developer": "system", "function": "tool"}
_THINK: dict[str, bool | str] = {"none": False, "minimal": "low", "xhigh": "max", "ultra": "max"}
_DATA_URI = re.compile(r"data:[^,]{0,200};base64,", re.IGNORECASE)


def translate(request: ChatRequest, for_ovai: bool) -> Json:
    body = request.body
    check_common("ollama", request)
    if body.get("logit_bias"):
        raise cannot_express("ollama", "logit_bias")
    tool_names: dict[str, str] = {}
    native = {
        "model": request.model,
        "messages": [
            _message(message, tool_names, request) for message in as_list(body.get("messages"))
        ],
        "stream": request.stream,  # always stated, since the native default is true
        # Null is the one spelling of "the model's default" that is safe on both Ollama and OVAI.
        "think": None if for_ovai else think_setting(request),
        **{key: body[key] for key in _UNCHANGED if body.get(key) is not None},
    }
    if body.get("tools") and body.get("tool_choice") != "none":
        native["tools"] = body["tools"]
    if for_ovai:
        _suit_ovai(native)
    if options := _options(request):
        native["options"] = options
    if (form := _format(as_object(body.get("response_format")))) is not None:
        native["format"] = form
    return native


def _suit_ovai(native: Json) -> None:
    if "tools" in native:
        native["stream"] = False  # streamed, a call takes on the arguments of the one before it
    for call in (call for message in native["messages"] for call in message.get("tool_calls", ())):
        arguments = call["function"]["arguments"]  # it takes only strings here
        call["function"]["arguments"] = {
            key: value if isinstance(value, str) else jsonio.write_text(value)
            for key, value in arguments.items()
        }


def think_setting(request: ChatRequest) -> Any:
    body = request.body
    effort = as_text(as_object(body.get("reasoning")).get("effort")) or as_text(
        body.get("reasoning_effort")
    )
    return _THINK.get(effort, effort) if effort else body.get("think")


def _options(request: ChatRequest) -> Json:
    options = {key: request.body[key] for key in _OPTIONS if request.body.get(key) is not None}
    if request.max_tokens:
        options["num_predict"] = request.max_tokens
    if request.stop_strings:
        options["stop"] = request.stop_strings
    return as_object(request.body.get("options")) | options


def _format(response_format: Json) -> Json | str | None:
    if response_format.get("type") not in ("json_object", "json_schema"):
        return None
    return as_object(as_object(response_format.get("json_schema")).get("schema")) or "json"


def _message(message: Any, tool_names: dict[str, str], request: ChatRequest) -> Json:
    if not isinstance(message, dict) or not as_text(message.get("role")):
        raise bad_request("each of 'messages' must be an object with a 'role'", param="messages")
    role = message["role"].lower()
    text, images = _content(message.get("content") or message.get("refusal"), request)
    native: Json = {"role": _ROLES.get(role, role), "content": text}
    if images := images + as_list(message.get("images")):
        native["images"] = images
    if thinking := as_text(message.get("reasoning")) or as_text(message.get("reasoning_content")):
        native["thinking"] = thinking
    if calls := [_tool_call(as_object(call)) for call in as_list(message.get("tool_calls"))]:
        native["tool_calls"] = calls
        tool_names |= {call["id"]: call["function"]["name"] for call in calls if "id" in call}
    if native["role"] == "tool":
        call_id = as_text(message.get("tool_call_id"))
        links = {
            "tool_call_id": call_id,
            "tool_name": as_text(message.get("name")) or tool_names.get(call_id),
        }
        native |= {key: value for key, value in links.items() if value}
    return native


def _content(content: Any, request: ChatRequest) -> tuple[str, list[str]]:
    if content is None or isinstance(content, str):
        return content or "", []
    if not isinstance(content, list):
        raise bad_request(
            "a message's 'content' must be a string or a list of parts", param="messages"
        )
    texts, images = [], []
    for part in content:
        part = {"type": "text", "text": part} if isinstance(part, str) else as_object(part)
        kind = as_text(part.get("type"))
        if kind in ("text", "refusal"):
            texts.append(as_text(part.get(kind)))
        elif kind == "input_audio":
            images.append(as_text(as_object(part.get(kind)).get("data")))
        elif kind == "image_url" and (image := _inline_image(part.get(kind))):
            images.append(image)
        elif kind not in request.dropped:
            what = (
                "a remote image ('image_url' must be a base64 data URI)"
                if kind == "image_url"
                else ""
            )
            raise cannot_express(
                "ollama", kind[:40], what or f"a content part of type {kind[:40]!r}"
            )
    return "\n".join(texts), images


def _inline_image(image: Any) -> str:
    url = as_text(image) or as_text(as_object(image).get("url"))
    prefix = _DATA_URI.match(url)
    return url[prefix.end() :] if prefix else ""


def _tool_call(call: Json) -> Json:
    function = as_object(call.get("function"))
    arguments = function.get("arguments") or {}
    if isinstance(arguments, str):
        arguments = jsonio.read_object(arguments)
    if not isinstance(arguments, dict):
        raise bad_request(
            "the 'arguments' of a tool call in 'messages' are not a JSON object", param="messages"
        )
    native = {"function": {"name": as_text(function.get("name")), "arguments": arguments}}
    return {"id": call["id"], **native} if as_text(call.get("id")) else native
