"""Every route that is not repaired. Bytes go through as they come, in both directions."""

import asyncio
import contextlib
from collections.abc import AsyncIterator
from urllib.parse import quote, unquote

from proxy.config.schema import Upstream
from proxy.core import jsonio
from proxy.core.failure import Failure
from proxy.core.jsonio import Json, as_object, as_text
from proxy.recording import Tape
from proxy.serving import access, headers
from proxy.serving.catalog import Catalog
from proxy.serving.upstream import Connections, Reply
from proxy.serving.visit import Visit

_MODEL_PATH = "/v1/models/"
_SMALL_BODY_BYTES = 2**16  # up to here a body is read whole, so that it can be sent again on a stale connection


async def pass_through(visit: Visit, catalog: Catalog, connections: Connections) -> None:
    body_read = asyncio.Event()
    body = await _body(visit, body_read)
    document = _json_object(body, visit)
    in_path = unquote(visit.path.removeprefix(_MODEL_PATH)) if visit.path.startswith(_MODEL_PATH) else ""
    model = as_text(document.get("model")) or visit.request.query_params.get("model") or in_path
    upstream = await _route(visit, catalog, model)
    access.check_origin(visit, [upstream])
    visit.report.upstream, visit.report.model = upstream.name, model

    path, query = visit.path, headers.query_to_upstream(visit, with_credentials=True)
    request_headers = headers.to_upstream(visit, upstream, with_credentials=True, new_body=False)
    if (real_name := upstream.real_name(model)) != model:
        if document.get("model"):
            body = jsonio.write(document | {"model": real_name})
            request_headers = [(name, value) for name, value in request_headers if name != b"content-length"]
        path = _MODEL_PATH + quote(real_name) if in_path == model else path
        query = "&".join(
            f"model={quote(real_name)}" if pair.startswith("model=") else pair for pair in query.split("&")
        )

    async def forward() -> None:
        url = upstream.endpoint.url_for(path, query)
        with await connections.send(upstream, visit.request.method, url, request_headers, body) as reply:
            await pipe(visit, upstream, reply)

    await visit.while_connected(forward(), body_read)


async def pipe(visit: Visit, upstream: Upstream, reply: Reply, tape: Tape | None = None) -> None:
    """A `Failure` from here leaves the response unfinished, so that the client sees the cut too."""
    if visit.report.status is None:
        await visit.start(reply.status, headers.to_client(visit, upstream, reply, new_body=False))
    while data := await reply.read():
        if tape:
            tape.body(data)
        await visit.send({"type": "http.response.body", "body": data, "more_body": True})
    visit.report.outcome = "ok" if reply.status < 400 else "upstream_error"
    await visit.send({"type": "http.response.body"})


async def _route(visit: Visit, catalog: Catalog, model: str) -> Upstream:
    if not model or not visit.config.routes_by_model:
        return visit.config.first
    try:
        return await catalog.route(model)
    except Failure:
        if visit.path.startswith("/v1/"):
            raise
        return visit.config.first  # such as /api/pull, for a model that nobody has yet


async def _body(visit: Visit, body_read: asyncio.Event) -> bytes | AsyncIterator[bytes]:
    """Whole, if it is small or may name the model to route by. An upload is passed on as it arrives."""
    parts = visit.request.stream()
    first = await anext(parts, b"")

    async def from_the_start() -> AsyncIterator[bytes]:
        try:
            yield first
            async for part in parts:
                yield part
        finally:
            body_read.set()

    chunked = "transfer-encoding" in visit.headers
    small = not chunked and int(visit.headers.get("content-length", 0)) <= _SMALL_BODY_BYTES
    if small or (visit.config.routes_by_model and first.lstrip()[:1] in (b"{", b"")):
        return await visit.read_body(from_the_start(), decompress=False)
    return from_the_start()


def _json_object(body: bytes | AsyncIterator[bytes], visit: Visit) -> Json:
    if isinstance(body, bytes) and body.lstrip().startswith(b"{"):
        with contextlib.suppress(ValueError):
            return as_object(jsonio.read(body, visit.config.limits.max_depth)[0])
    return {}
