"""A POST in an API that ssefix speaks: reads and routes the request, and relays its session."""

import functools
import math
import time

from proxy.config.schema import Upstream
from proxy.core.clients.base import ClientApi, ClientRequest
from proxy.core.model.failure import Failure
from proxy.core.session.cost import cost_of_json
from proxy.core.session.outbox import NO_HEARTBEATS, Heartbeats
from proxy.core.session.session import open_session
from proxy.recording.format import Recording
from proxy.recording.masking import MAX_KEYS, KeyMask
from proxy.serving.http import workers
from proxy.serving.inspector.history import MAX_RECORDING_BYTES
from proxy.serving.routes import access, headers
from proxy.serving.routes.caller import Caller
from proxy.serving.routes.context import RequestContext
from proxy.serving.routes.passthrough import pass_through
from proxy.serving.routes.prompt_check import check_prompt
from proxy.serving.routes.relay import Relay


async def serve_client_api(api: ClientApi, context: RequestContext) -> None:
    config = context.config
    if await _can_only_be_forwarded(api, context):
        await pass_through(context, api)
        return

    access.check_labelled_as_json(context)
    request = await _read_request(api, context)
    context.report.model = request.model
    routed = await context.state.catalog.route(request.model)
    upstreams = config.chain(routed, request.model)
    access.check_origin(context, upstreams)

    _record(context, request, upstreams)
    memory = context.state.memory
    session = open_session(
        request, upstreams, memory, context.report, context.observers, _heartbeats(context)
    )
    caller = Caller(context, request, upstreams)
    try:
        await Relay(context, session, caller).run()
        await check_prompt(context, caller)
    finally:
        await _trim_store(context)


async def _can_only_be_forwarded(api: ClientApi, context: RequestContext) -> bool:
    """Then the body need not be read first, and so has no limit."""
    config = context.config
    if config.routes_by_model or config.first.variants:
        return False
    mode = api.bridge_mode(config.first.policy)
    if mode == "auto":
        return await context.is_body_too_large()
    return mode == "native"


async def _read_request(api: ClientApi, context: RequestContext) -> ClientRequest:
    request = context.client_request(api, await context.read_body())
    request.store = context.services.store
    request.owner = headers.client_identity(context)
    if "content-encoding" in context.headers:
        request.compressed_body = request.body
        try:
            request.body = await context.decompress(request.body)
        except Failure:
            if api.own_route is None:  # else the server's own route may know the encoding
                raise
    await workers.run(cost_of_json(len(request.body)), request.read, time.monotonic())
    return request


def _record(context: RequestContext, request: ClientRequest, upstreams: list[Upstream]) -> None:
    """The recorder and the inspector share one recording."""
    recorder = context.state.recorder
    if not recorder and not context.inspected:
        return
    request_id = context.report.id
    client_secrets = set(headers.client_secrets(context))
    if len(client_secrets) > MAX_KEYS:  # a cookie counts twice
        reason = "it has too many keys and cookies to mask"
        context.advise(f"request {request_id} is not recorded: {reason}")
        return

    configured_keys = list(context.config.server.api_keys)
    for upstream in upstreams:
        configured_keys.extend(upstream.secrets.keys)
    max_bytes = MAX_RECORDING_BYTES
    save = None
    if recorder:
        max_bytes = recorder.max_recording_bytes
        save = functools.partial(recorder.save, context.seed)
    mask = KeyMask(client_secrets, configured_keys)
    recording = Recording(request_id, request, mask, max_bytes, save)
    context.writer.observer = recording
    context.observers.append(recording)
    if context.inspected:
        context.inspected.recording = recording


def _heartbeats(context: RequestContext) -> Heartbeats:
    server = context.config.server
    if not server.heartbeat_seconds:
        return NO_HEARTBEATS
    # A page cannot read a response that lacks the upstream's CORS headers.
    if context.foreign_origin and not server.cors_origins:
        return Heartbeats(math.inf, server.heartbeat_seconds)
    return Heartbeats(server.first_heartbeat_seconds, server.heartbeat_seconds)


async def _trim_store(context: RequestContext) -> None:
    store = context.services.store
    limits = context.config.limits
    if store.needs_trim(limits, time.monotonic()):
        await workers.in_thread(store.trim, limits, time.monotonic())
