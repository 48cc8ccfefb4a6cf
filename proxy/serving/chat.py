"""`POST …/chat/completions`: checks and routes the request, and relays its session."""

import asyncio
import math
import time
from collections.abc import Awaitable

from proxy.config.schema import Upstream
from proxy.core.apis import Call
from proxy.core.encode.chat import chat_encoder
from proxy.core.memory import Memory
from proxy.core.request import ChatRequest
from proxy.core.retry import Retry
from proxy.core.session import Heartbeats, Session
from proxy.serving import access, headers
from proxy.serving.catalog import Catalog
from proxy.serving.context import LARGE_BODY_BYTES, RequestContext
from proxy.serving.recorder import Recorder
from proxy.serving.relay import Relay
from proxy.serving.upstream import Reply


async def serve_chat(context: RequestContext, catalog: Catalog, memory: Memory, recorder: Recorder | None) -> None:
    config, services = context.config, context.services
    request = await _read_request(context)
    context.report.model = request.model
    upstreams = config.with_fallbacks(await catalog.route(request.model))
    access.check_origin(context, upstreams)
    if recorder:
        keys = [*config.server.api_keys, *(key for upstream in upstreams for key in upstream.secrets.keys)]
        context.observers.append(recorder.begin(context.report, context.seed, keys + headers.client_secrets(context)))

    def call(upstream: Upstream, call: Call) -> Awaitable[Reply]:
        routed = upstream is upstreams[0]
        path = call.path or context.path.rstrip("/")
        url = upstream.endpoint.url_for(path, headers.query_to_upstream(context, routed))
        request_headers = headers.to_upstream(context, upstream, with_credentials=routed, new_body=True)
        return services.client.send(upstream, "POST", url, request_headers, call.body)

    retry = Retry(request, upstreams, memory, config.limits, context.seed, int(time.time()))
    encoder = chat_encoder(request.stream, config.limits)
    session = Session(retry, encoder, context.report, context.observers, _heartbeats(context))
    services.metrics.open_streams.inc(request.stream)
    try:
        await Relay(context, session, call).run()
    finally:
        services.metrics.open_streams.dec(request.stream)


async def _read_request(context: RequestContext) -> ChatRequest:
    if context.foreign_origin and "json" not in context.headers.get("content-type", "").partition(";")[0]:
        # A page may post a form to any site without asking, and the proxy would pass it on as JSON.
        raise access.refuse_origin(context, "the body is not labelled as JSON")
    body, limits = await context.read_body(), context.config.limits
    if len(body) > LARGE_BODY_BYTES:
        return await asyncio.to_thread(ChatRequest.parse, body, limits)
    return ChatRequest.parse(body, limits)


def _heartbeats(context: RequestContext) -> Heartbeats:
    server = context.config.server
    if not server.heartbeat_seconds:
        return Heartbeats()
    # A page cannot read a response that lacks the upstream's CORS headers.
    needs_upstream = context.foreign_origin and not server.cors_origins
    return Heartbeats(math.inf if needs_upstream else server.first_heartbeat_seconds, server.heartbeat_seconds)
