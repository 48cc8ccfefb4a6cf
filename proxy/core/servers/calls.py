"""The ways in which an upstream can be asked. Each turns a chat request into the call to make."""

from urllib.parse import quote

from proxy.core.model.request import ChatRequest
from proxy.core.model.upstream_call import Purpose, UpstreamCall
from proxy.core.servers import llamacpp_raw, ollama_request
from proxy.core.servers.profiles import Settings
from proxy.core.text import jsonio

_TEMPLATE_PATH = "/apply-template"


def first_call(request: ChatRequest, settings: Settings) -> UpstreamCall:
    """Raises a `Failure` with status 400 for a request that the API cannot express."""
    if settings.api == "ollama":
        body = ollama_request.translate(request, settings.for_ovai)
        return UpstreamCall("/api/chat", jsonio.write(body, request.size))
    if settings.api == "llamacpp-raw":
        body = llamacpp_raw.template_request(request)
        return UpstreamCall(_TEMPLATE_PATH, jsonio.write(body, request.size), Purpose.PROMPT)
    if settings.api == "openai-unstreamed" and request.stream:
        body = request.body | {"stream": False}
        body.pop("stream_options", None)
        return UpstreamCall(None, jsonio.write(body, request.size))
    return UpstreamCall(None, request.encode())


def through_llama_swap(call: UpstreamCall, model: str) -> UpstreamCall | None:
    """llama-swap has llama.cpp's own routes only under a model's name."""
    if call.path != _TEMPLATE_PATH or not model or ".." in model:
        return None
    return call._replace(path=f"/upstream/{quote(model, safe='/:')}{call.path}")


def raw_completion_call(request: ChatRequest, template_reply: bytes) -> UpstreamCall:
    """The second of `llamacpp-raw`'s two calls."""
    body = llamacpp_raw.completion_request(request, template_reply)
    return UpstreamCall("/v1/completions", jsonio.write(body, request.size))
