"""The signs by which servers are known. Nothing else looks at a reply to tell who sent it."""

import re

from proxy.core.model.chunk import Chunk
from proxy.core.model.failure import Failure
from proxy.core.model.request import ChatRequest
from proxy.core.model.server_kind import ServerKind
from proxy.core.text.jsonio import as_object

# Pages that show a server without costing it a generation.
MODELS_PATH = "/v1/models"
OLLAMA_VERSION_PATH = "/api/version"
ROOT_PATH = "/"
VERSION_PATH = "/version"

_PAGE_SIGNS = {
    MODELS_PATH: {
        ServerKind.LLAMACPP: re.compile(rb'"owned_by":\s*"llamacpp"'),
        ServerKind.OLLAMA: re.compile(rb'"owned_by":\s*"library"'),
    },
    OLLAMA_VERSION_PATH: {
        ServerKind.OLLAMA: re.compile(rb'\A\s*\{\s*"version":\s*"\d[^"]*"\s*\}\s*\Z'),
        # OVAI gives this answer on every path that it does not know.
        ServerKind.OVAI: re.compile(rb"\A\s*Ollama is running\s*\Z"),
    },
    ROOT_PATH: {ServerKind.OLLAMA: re.compile(rb"\AOllama is running")},
    VERSION_PATH: {ServerKind.LOCALAI: re.compile(rb'"version":\s*"v\d[^\s"]* \([^"]*\)"')},
}
_OVAI_REFUSALS = re.compile("missing comma in data URI|invalid thinking model")
_ABOUT_CALLS = re.compile("function.(call|response).(turn|parts|name)", re.IGNORECASE)


def by_header(server_header: str) -> ServerKind:
    if server_header.startswith("llama.cpp"):
        return ServerKind.LLAMACPP
    return ServerKind.UNKNOWN


def by_page(path: str, server_header: str, body: bytes) -> ServerKind:
    """`path` is one of the pages above."""
    kind = by_header(server_header)
    if kind is not ServerKind.UNKNOWN:
        return kind
    for kind, sign in _PAGE_SIGNS[path].items():
        if sign.search(body):
            return kind
    return ServerKind.UNKNOWN


def by_first_chunk(chunk: Chunk, server_header: str = "") -> ServerKind:
    """`chunk` is a reply's first that has a choice."""
    if chunk.body.get("system_fingerprint") == "fp_gemini":
        return ServerKind.OVAI
    if chunk.body.get("system_fingerprint") == "fp_ollama":
        return ServerKind.OLLAMA
    if _opens_as_localai(chunk):
        return ServerKind.LOCALAI
    return by_header(server_header)


def by_last_chunk(chunk: Chunk) -> ServerKind:
    if "timings" in chunk.body:
        return ServerKind.LLAMACPP
    return ServerKind.UNKNOWN


def by_refusal(failure: Failure, request: ChatRequest) -> ServerKind:
    """Knows how OVAI's /v1 fails on a request that its /api/chat takes."""
    is_bare_string = not failure.code and not failure.members
    if failure.status != 400 or not is_bare_string:
        return ServerKind.UNKNOWN
    if _OVAI_REFUSALS.search(failure.message):
        return ServerKind.OVAI
    may_be_gemini = request.model.startswith("gemini") or _ABOUT_CALLS.search(failure.message)
    if may_be_gemini and request.has_calls:
        return ServerKind.OVAI
    return ServerKind.UNKNOWN


def _opens_as_localai(chunk: Chunk) -> bool:
    usage = as_object(chunk.body.get("usage"))
    has_zero_usage = usage.get("prompt_tokens") == 0 and usage.get("completion_tokens") == 0
    has_null_content = chunk.delta.get("content", "") is None
    return has_zero_usage and has_null_content and chunk.finish is None
