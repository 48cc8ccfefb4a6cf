"""Every route that is not repaired. Bytes go through as they come, in both directions."""

import time
from collections.abc import AsyncIterator
from urllib.parse import quote, unquote

from proxy.config.schema import Upstream
from proxy.core.clients.base import ClientApi, OtherApi
from proxy.core.clients.model_name import model_in
from proxy.core.model.failure import Failure
from proxy.core.session.cost import cost_of_json
from proxy.core.session.session import Session, open_session
from proxy.serving.http import workers
from proxy.serving.routes import access
from proxy.serving.routes.caller import Caller
from proxy.serving.routes.context import RequestContext
from proxy.serving.routes.relay import Relay

_MODEL_PATH = "/v1/models/"
# Up to here a body is read whole, so that it can be sent again on a stale connection.
_SMALL_BODY_BYTES = 2**16
_OLLAMA_CHAT = "/api/chat"
_GENERATING_PATHS = (_OLLAMA_CHAT, "/v1/completions", "/api/generate", "/completion")


async def pass_through(context: RequestContext, api: ClientApi | None = None) -> None:
    """The request is unchanged, but for the name of an alias."""
    parts = context.body_parts()
    first_part = await anext(parts, b"")
    parts = _preceded_by(first_part, parts)
    is_upload = _is_upload(context, first_part)
    body = b"" if is_upload else await context.read_body(parts)

    request = context.client_request(api or OtherApi(context.api), body)
    request.is_upload = is_upload
    request.model = await workers.run(cost_of_json(len(body)), model_in, body)
    model = request.model or context.request.query_params.get("model") or _model_in_path(context)
    context.report.model = model
    upstream = await _route(context, model)
    access.check_origin(context, [upstream])

    caller = Caller(context, request, [upstream])
    real_name = upstream.real_name(model)
    if real_name != model:
        caller.query = _query_with_model(context.query, real_name)
        if _model_in_path(context) == model:
            request.path = _MODEL_PATH + quote(real_name)
    memory = context.state.memory
    session = open_session(request, [upstream], memory, context.report, context.observers)
    if is_upload:
        caller.upload = _noting_progress(parts, session)
    await Relay(context, session, caller).run()
    _note_generation(context, upstream)


def _is_upload(context: RequestContext, first_part: bytes) -> bool:
    """An upload is passed on as it arrives. Any other body is small, or may name the model."""
    is_chunked = "transfer-encoding" in context.headers
    small_bytes = min(_SMALL_BODY_BYTES, context.config.limits.max_request_bytes)
    if not is_chunked and context.declared_length <= small_bytes:
        return False
    may_be_json = first_part.lstrip()[:1] in (b"{", b"")
    return not (may_be_json and context.config.routes_by_model)


async def _preceded_by(first: bytes, rest: AsyncIterator[bytes]) -> AsyncIterator[bytes]:
    yield first
    async for part in rest:
        yield part


async def _noting_progress(parts: AsyncIterator[bytes], session: Session) -> AsyncIterator[bytes]:
    async for part in parts:
        session.note_upload(time.monotonic())
        yield part


async def _route(context: RequestContext, model: str) -> Upstream:
    if not model or not context.config.routes_by_model:
        return context.config.first
    try:
        return await context.state.catalog.route(model)
    except Failure:
        # The refusal lists the models, which a preflight, having no key, must not learn.
        if context.path.startswith("/v1/") and not access.is_preflight(context):
            raise
        return context.config.first  # such as /api/pull, for a model that nobody has yet


def _model_in_path(context: RequestContext) -> str:
    if not context.path.startswith(_MODEL_PATH):
        return ""
    return unquote(context.path.removeprefix(_MODEL_PATH))


def _query_with_model(query: str, model: str) -> str:
    pairs = query.split("&")
    for position, pair in enumerate(pairs):
        if pair.startswith("model="):
            pairs[position] = f"model={quote(model)}"
    return "&".join(pairs)


def _note_generation(context: RequestContext, upstream: Upstream) -> None:
    path = context.path.rstrip("/")
    status = context.report.status
    if path not in _GENERATING_PATHS or context.request.method != "POST":
        return
    if status is None or status >= 300:
        return
    context.report.is_unrepaired = True
    if path != _OLLAMA_CHAT or upstream.policy.profile == "off":
        return
    if context.state.memory.is_first_advice(upstream.name, path):
        context.advise(
            f"{upstream} answers {path} itself, and ssefix repairs nothing there; for repairs, set"
            " the client to an OpenAI-compatible provider, which uses /v1/chat/completions"
        )
