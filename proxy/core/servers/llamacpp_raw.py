"""Goes around llama.cpp's chat parser with two requests.

`/apply-template` makes the prompt, and `/v1/completions` streams the tokens.
"""

from typing import Any

from proxy.core.model.failure import Failure
from proxy.core.model.request import ChatRequest
from proxy.core.servers.unsupported import cannot_express_part, check_expressible
from proxy.core.text import jsonio
from proxy.core.text.jsonio import Json, as_list, as_object, as_text

_API = "llamacpp-raw"
_STREAM_KEYS = ("stream", "stream_options")
_CHAT_ONLY_KEYS = frozenset(
    {
        "messages",
        "tools",
        "tool_choice",
        "parallel_tool_calls",
        "response_format",
        "max_completion_tokens",
        "logprobs",
        "top_logprobs",
        "chat_template_kwargs",
        "reasoning_format",
        "stream_options",
    }
)
# llama.cpp hides a tag that is a special token of the model, unless it is asked to keep it.
_PRESERVED_TAGS = (
    "<think>",
    "</think>",
    "<response>",
    "</response>",
    "<tool_call>",
    "</tool_call>",
    "<|tool_call|>",
)
_DEFAULT_TOP_LOGPROBS = 20  # as on llama.cpp's chat route


def template_request(request: ChatRequest) -> Json:
    check_expressible(_API, request)
    body = {key: value for key, value in request.body.items() if key not in _STREAM_KEYS}
    if body.get("tool_choice") == "none":
        body.pop("tools", None)
    body["messages"] = [_text_only(message, request) for message in as_list(body.get("messages"))]
    return body


def completion_request(request: ChatRequest, template_reply: bytes) -> Json:
    chat = request.body
    body = {key: value for key, value in chat.items() if key not in _CHAT_ONLY_KEYS}
    body["prompt"] = _read_prompt(template_reply)
    body["preserved_tokens"] = [*as_list(chat.get("preserved_tokens")), *_PRESERVED_TAGS]
    if request.max_tokens:
        body["max_tokens"] = request.max_tokens
    if request.stop_strings:
        body["stop"] = request.stop_strings
    if chat.get("logprobs"):
        top_logprobs = chat.get("top_logprobs")
        if top_logprobs is None:
            top_logprobs = _DEFAULT_TOP_LOGPROBS
        body["n_probs"] = top_logprobs
    response_format = as_object(chat.get("response_format"))
    if response_format.get("type") in ("json_object", "json_schema"):
        body["json_schema"] = _schema(response_format)
    return body


def _read_prompt(template_reply: bytes) -> str:
    reply = jsonio.read_object(template_reply.decode(errors="replace"))
    prompt = as_object(reply).get("prompt")
    if not isinstance(prompt, str):
        message = f'/apply-template gave no prompt; api = "{_API}" needs a llama.cpp server'
        raise Failure(message, "no_prompt")
    return prompt


def _schema(response_format: Json) -> Any:
    for holder in (as_object(response_format.get("json_schema")), response_format):
        if holder.get("schema"):
            return holder["schema"]
    return {"type": "object"}


def _text_only(message: Any, request: ChatRequest) -> Any:
    """A prompt string cannot carry images or audio."""
    parts = as_object(message).get("content")
    if not isinstance(parts, list):
        return message
    text_parts = []
    for part in parts:
        kind = as_text(as_object(part).get("type"))
        if kind == "text":
            text_parts.append(part)
        elif kind not in request.dropped:
            raise cannot_express_part(_API, kind)
    return {**message, "content": text_parts}
