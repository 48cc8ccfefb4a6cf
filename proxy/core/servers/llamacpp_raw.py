"""Goes around llama.cpp's chat parser: `/apply-template` makes the prompt, and `/v1/completions` streams the tokens."""

from typing import Any

from proxy.core.model.failure import Failure
from proxy.core.model.request import ChatRequest
from proxy.core.servers.refusals import cannot_express, check_common
from proxy.core.text import jsonio
from proxy.core.text.jsonio import Json, as_list, as_object, as_text

_API = "llamacpp-raw"
_CHAT_ONLY = frozenset(
    {
        "messages",
        "tools",
        "tool_choice",
        "parallel_tool_calls",
        "response_format",
        "max_completion_tokens",
    }
    | {"logprobs", "top_logprobs", "chat_template_kwargs", "reasoning_format", "stream_options"}
)
# llama.cpp hides a tag that is a special token in the model's vocabulary, unless it is asked to keep it.
_TAGS = (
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
    check_common(_API, request)
    body = {
        key: value for key, value in request.body.items() if key not in ("stream", "stream_options")
    }
    if body.get("tool_choice") == "none":
        body.pop("tools", None)
    return body | {
        "messages": [_text_only(message, request) for message in as_list(body.get("messages"))]
    }


def completion_request(request: ChatRequest, template_reply: bytes) -> Json:
    prompt = (jsonio.read_object(template_reply.decode(errors="replace")) or {}).get("prompt")
    if not isinstance(prompt, str):
        raise Failure(
            f'/apply-template gave no prompt; api = "{_API}" needs a llama.cpp server', "no_prompt"
        )
    chat = request.body
    body = {key: value for key, value in chat.items() if key not in _CHAT_ONLY}
    body |= {"prompt": prompt, "preserved_tokens": [*as_list(chat.get("preserved_tokens")), *_TAGS]}
    if request.max_tokens:
        body["max_tokens"] = request.max_tokens
    if request.stop_strings:
        body["stop"] = request.stop_strings
    if chat.get("logprobs"):
        body["n_probs"] = (
            _DEFAULT_TOP_LOGPROBS if chat.get("top_logprobs") is None else chat["top_logprobs"]
        )
    form = as_object(chat.get("response_format"))
    if form.get("type") in ("json_object", "json_schema"):
        schema = as_object(form.get("json_schema")).get("schema") or form.get("schema")
        body["json_schema"] = schema or {"type": "object"}
    return body


def _text_only(message: Any, request: ChatRequest) -> Any:
    """A prompt string cannot carry images or audio."""
    parts = as_object(message).get("content")
    if not isinstance(parts, list):
        return message
    kinds = [as_text(as_object(part).get("type")) for part in parts]
    for kind in kinds:
        if kind != "text" and kind not in request.dropped:
            raise cannot_express(_API, kind[:40], f"a content part of type {kind[:40]!r}")
    return message | {
        "content": [part for part, kind in zip(parts, kinds, strict=True) if kind == "text"]
    }
