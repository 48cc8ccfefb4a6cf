"""Every route that is not repaired. Bytes go through as they come, in both directions."""

import contextlib
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from urllib.parse import quote, unquote

import msgspec

from proxy.config.schema import Upstream
from proxy.core.clients.chat.encoder import Encoder
from proxy.core.model.failure import Failure
from proxy.core.model.limits import Limits
from proxy.core.model.request import parse_body
from proxy.core.model.upstream_call import UpstreamCall
from proxy.core.session.cost import cost_of_json
from proxy.core.session.retry import PassThrough
from proxy.core.session.session import Session
from proxy.core.text import jsonio
from proxy.serving.http import workers
from proxy.serving.http.upstream import Reply
from proxy.serving.routes import access, headers
from proxy.serving.routes.context import RequestContext
from proxy.serving.routes.relay import Relay, Reroute

_MODEL_PATH = "/v1/models/"
_SMALL_BODY_BYTES = (
    2**16
)  # up to here a body is read whole, so that it can be sent again on a stale connection
_MAX_RAW_MEMBERS = 100_000
_USE_CHAT = (
    "for repairs, set the client to an OpenAI-compatible provider, which uses /v1/chat/completions"
)
_CURES = {  # the routes that generate
    "/v1/responses": 'for repairs, use --responses bridge, or responses = "bridge"',
    "/v1/messages": _USE_CHAT,
    "/api/chat": _USE_CHAT,
    **dict.fromkeys(["/v1/completions", "/api/generate", "/completion", "/responses"], ""),
}


class _Named(msgspec.Struct):
    model: str = ""


async def pass_through(context: RequestContext, path: str | None = None) -> None:
    body = await _body(context)
    in_body = await model_in(body) if isinstance(body, bytes) else ""
    model = context.report.model = (
        in_body or context.request.query_params.get("model") or _model_in_path(context)
    )
    upstream = await _route(context, model)
    access.check_origin(context, [upstream])
    await relay_unchanged(context, upstream, body, model, path or context.path)


async def relay_unchanged(
    context: RequestContext,
    upstream: Upstream,
    body: bytes | AsyncIterator[bytes],
    model: str,
    path: str,
    with_credentials: bool = True,
    checked: Callable[[Awaitable[Reply]], Awaitable[Reply]] = lambda asking: asking,
) -> Reroute | None:
    """Unchanged, but for the name of an alias."""
    query = headers.query_to_upstream(context, with_credentials)
    request_headers = headers.to_upstream(context, upstream, with_credentials, new_body=False)
    if (real_name := upstream.real_name(model)) != model:
        if isinstance(body, bytes) and await model_in(body):
            body = await workers.run(
                cost_of_json(len(body)), _with_model, body, real_name, context.config.limits
            )
        path = _MODEL_PATH + quote(real_name) if _model_in_path(context) == model else path
        query = "&".join(
            f"model={quote(real_name)}" if pair.startswith("model=") else pair
            for pair in query.split("&")
        )
    session = Session(
        PassThrough(upstream, context.config.limits), Encoder(), context.report, context.observers
    )

    def call(upstream: Upstream, _: UpstreamCall) -> Awaitable[Reply]:
        url, content = (
            upstream.endpoint.url_for(path, query),
            body if isinstance(body, bytes) else _upload(body, session),
        )
        return checked(
            context.services.client.send(
                upstream, context.request.method, url, request_headers, content
            )
        )

    try:
        await Relay(context, session, call).run()
    except Reroute as reroute:
        return Reroute(reroute.failure)
    _note_generation(context, upstream, path.rstrip("/"))
    return None


def _with_model(body: bytes, model: str, limits: Limits) -> bytes:
    """The other members keep their bytes, unless there may be too many to read in one call in C."""
    if body.count(b":") > _MAX_RAW_MEMBERS:
        return jsonio.write(parse_body(body, limits) | {"model": model})
    members = msgspec.json.decode(body, type=dict[str, msgspec.Raw])
    return msgspec.json.encode(members | {"model": model})


def _note_generation(context: RequestContext, upstream: Upstream, path: str) -> None:
    if (
        path not in _CURES
        or context.request.method != "POST"
        or (context.report.status or 400) >= 300
    ):
        return
    context.report.is_unrepaired = True
    if (
        _CURES[path]
        and upstream.policy.profile != "off"
        and context.state.memory.is_news(upstream.name, path)
    ):
        context.advise(
            f"{upstream} answers {path} itself, and ssefix repairs nothing there; {_CURES[path]}"
        )


def _model_in_path(context: RequestContext) -> str:
    return (
        unquote(context.path.removeprefix(_MODEL_PATH))
        if context.path.startswith(_MODEL_PATH)
        else ""
    )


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


async def _body(context: RequestContext) -> bytes | AsyncIterator[bytes]:
    """Whole, if it is small or may name the model to route by. An upload is passed on as it arrives."""
    parts = context.body_parts()
    first = await anext(parts, b"")

    async def from_the_start() -> AsyncIterator[bytes]:
        yield first
        async for part in parts:
            yield part

    chunked = "transfer-encoding" in context.headers
    small = not chunked and int(context.headers.get("content-length", 0)) <= _SMALL_BODY_BYTES
    if small or (context.config.routes_by_model and first.lstrip()[:1] in (b"{", b"")):
        return await context.read_body(from_the_start(), decompress=False)
    return from_the_start()


async def _upload(parts: AsyncIterator[bytes], session: Session) -> AsyncIterator[bytes]:
    async for part in parts:
        session.note_upload(time.monotonic())
        yield part


async def model_in(body: bytes) -> str:
    def read() -> str:
        with contextlib.suppress(ValueError, RecursionError):
            return msgspec.json.decode(body, type=_Named).model
        return ""

    return await workers.run(cost_of_json(len(body)), read)
