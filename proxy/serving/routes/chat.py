"""`POST …/chat/completions`: checks and routes the request, and relays its session."""

import functools
import math
import time
from collections.abc import Awaitable

from proxy.config.schema import Upstream
from proxy.core.clients.chat.encoder import Encoder, chat_encoder
from proxy.core.model.request import ChatRequest
from proxy.core.model.upstream_call import UpstreamCall
from proxy.core.session.cost import cost_of_json
from proxy.core.session.retry import Retry
from proxy.core.session.session import Heartbeats, Session
from proxy.core.text.jsonio import Json
from proxy.recording.format import Recording
from proxy.serving.http import workers
from proxy.serving.http.upstream import Reply
from proxy.serving.inspector.history import MAX_RECORDING_BYTES
from proxy.serving.routes import access, headers
from proxy.serving.routes.context import RequestContext
from proxy.serving.routes.relay import Relay

_MAX_CLIENT_SECRETS = 512  # each is sought in all of a recording; a cookie counts twice


async def serve_chat(context: RequestContext) -> None:
    check_labelled_as_json(context)
    body, limits = await context.read_body(), context.config.limits
    request = await workers.run(cost_of_json(len(body)), ChatRequest.parse, body, limits)
    context.report.model = request.model
    upstreams = context.config.chain(
        await context.state.catalog.route(request.model), request.model
    )
    access.check_origin(context, upstreams)
    encoder, path = chat_encoder(request.stream, limits), context.path.rstrip("/")
    await relay_chat(context, request, encoder, upstreams, upstreams[0], path, int(time.time()))


async def relay_chat(
    context: RequestContext,
    request: ChatRequest,
    encoder: Encoder,
    upstreams: list[Upstream],
    routed: Upstream,
    path: str,
    created: int,
    bridged: Json | None = None,
) -> None:
    """Only `routed` gets the client's credentials. `bridged` is the Responses request that this one stands for."""
    config, services = context.config, context.services
    _record(context, upstreams, path, bridged)

    def call(upstream: Upstream, call: UpstreamCall) -> Awaitable[Reply]:
        is_routed = upstream.name == routed.name
        url = upstream.endpoint.url_for(
            call.path or path, headers.query_to_upstream(context, is_routed)
        )
        request_headers = headers.to_upstream(
            context, upstream, with_credentials=is_routed, new_body=True
        )
        return services.client.send(upstream, "POST", url, request_headers, call.body)

    retry = Retry(request, upstreams, context.state.memory, config.limits, context.seed, created)
    session = Session(retry, encoder, context.report, context.observers, _heartbeats(context))
    services.metrics.open_streams.inc(request.stream)
    try:
        await Relay(context, session, call).run()
    finally:
        services.metrics.open_streams.dec(request.stream)


def check_labelled_as_json(context: RequestContext) -> None:
    """A page may post a form to any site without asking, and the proxy would pass it on as JSON."""
    if (
        context.foreign_origin
        and "json" not in context.headers.get("content-type", "").partition(";")[0]
    ):
        raise access.refuse_origin(context, "the body is not labelled as JSON")


def _record(
    context: RequestContext, upstreams: list[Upstream], path: str, bridged: Json | None
) -> None:
    """The recorder and the inspector share one recording."""
    recorder, entry = context.state.recorder, context.inspected
    if not recorder and not entry:
        return
    client_secrets = set(headers.client_secrets(context))
    if len(client_secrets) > _MAX_CLIENT_SECRETS:
        context.advise(
            f"request {context.report.id} is not recorded: it has too many keys and cookies to mask"
        )
        return
    keys = [
        *context.config.server.api_keys,
        *(key for upstream in upstreams for key in upstream.secrets.keys),
    ]
    room = recorder.max_recording_bytes if recorder else MAX_RECORDING_BYTES
    save = functools.partial(recorder.save, context.seed) if recorder else None
    recording = Recording(context.report, path, bridged, [*keys, *client_secrets], room, save)
    context.observers.append(recording)
    if entry:
        entry.recording = recording


def _heartbeats(context: RequestContext) -> Heartbeats:
    server = context.config.server
    if not server.heartbeat_seconds:
        return Heartbeats()
    # A page cannot read a response that lacks the upstream's CORS headers.
    needs_upstream = context.foreign_origin and not server.cors_origins
    return Heartbeats(
        math.inf if needs_upstream else server.first_heartbeat_seconds, server.heartbeat_seconds
    )
