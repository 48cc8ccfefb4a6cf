"""The ways in which an upstream can be asked. Each turns a chat request into the HTTP call to make."""

from typing import Literal, NamedTuple
from urllib.parse import quote

from proxy.core.model.request import ChatRequest
from proxy.core.servers import llamacpp_raw, ollama_request
from proxy.core.text import jsonio

Api = Literal["openai", "openai-unstreamed", "ollama", "llamacpp-raw"]


class UpstreamCall(NamedTuple):
    path: str | None  # None is the path that the client used
    body: bytes
    is_preparation: bool = False  # its reply is no answer, but what the next call needs


def first_call(api: Api, request: ChatRequest, for_ovai: bool = False) -> UpstreamCall:
    """Raises a `Failure` with status 400 for a request that `api` cannot express."""
    if api == "ollama":
        return UpstreamCall(
            "/api/chat", jsonio.write(ollama_request.translate(request, for_ovai), request.size)
        )
    if api == "llamacpp-raw":
        return UpstreamCall(
            "/apply-template",
            jsonio.write(llamacpp_raw.template_request(request), request.size),
            is_preparation=True,
        )
    if api == "openai-unstreamed" and request.stream:
        body = {key: value for key, value in request.body.items() if key != "stream_options"}
        return UpstreamCall(None, jsonio.write(body | {"stream": False}, request.size))
    return UpstreamCall(None, request.encode())


def through_llama_swap(call: UpstreamCall, model: str) -> UpstreamCall | None:
    """llama-swap has llama.cpp's own routes only under a model's name."""
    if call.path != "/apply-template" or not model or ".." in model:
        return None
    return call._replace(path=f"/upstream/{quote(model, safe='/:')}{call.path}")


def raw_completion_call(request: ChatRequest, template_reply: bytes) -> UpstreamCall:
    """The second of `llamacpp-raw`'s two calls."""
    return UpstreamCall(
        "/v1/completions",
        jsonio.write(llamacpp_raw.completion_request(request, template_reply), request.size),
    )
