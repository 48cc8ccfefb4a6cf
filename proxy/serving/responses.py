"""`POST /v1/responses`: passed to the upstream's own route, or bridged to its chat completions."""

import asyncio
import contextlib
import time
from collections.abc import AsyncIterator, Awaitable

from proxy.config.schema import Upstream
from proxy.core.decode import errors
from proxy.core.encode.responses import ResponsesEncoder
from proxy.core.failure import Failure
from proxy.core.jsonio import Json
from proxy.core.request import parse_body
from proxy.core.responses.request import ResponsesRequest
from proxy.core.responses.store import Conversation, refers_back
from proxy.serving import access, headers
from proxy.serving.chat import check_labelled_as_json, relay_chat
from proxy.serving.context import LARGE_BODY_BYTES, RequestContext
from proxy.serving.passthrough import model_in, pass_through, relay_unchanged
from proxy.serving.relay import Reroute
from proxy.serving.upstream import Reply

_PATH, _CHAT_PATH = "/v1/responses", "/v1/chat/completions"


async def serve_responses(context: RequestContext) -> None:
    config, routes = context.config, context.state.responses_routes
    if not (config.routes_by_model or config.first.variants) and routes.known(config.first) == "native":
        await pass_through(context, _own_path(context, config.first))
        return
    sent = body = await context.read_body(decompress=False)
    with contextlib.suppress(Failure):  # the upstream's own route may know the encoding
        body = await context.read_body(_once(sent)) if "content-encoding" in context.headers else sent
    model = context.report.model = await model_in(body)
    chain = config.chain(await context.state.catalog.route(model), model)
    routed = chain[0]
    access.check_origin(context, chain)
    while True:
        upstream = chain[0]
        mode = await routes.find(upstream, headers.to_upstream(context, upstream, upstream is routed, new_body=True))
        reroute = None if mode == "bridge" else await _try_own_route(context, chain, routed, sent, model)
        if reroute and reroute.failure:
            for observer in context.observers:
                observer.fell_back(upstream, chain[1], reroute.failure)
            chain = chain[1:]
            continue
        if mode == "bridge" or reroute:
            await _bridge(context, body, chain, routed)
        if reroute and context.report.upstream == upstream.name and context.report.first_token_seconds is not None:
            routes.note_bridged(upstream)
        return


async def _try_own_route(
    context: RequestContext, chain: list[Upstream], routed: Upstream, body: bytes, model: str
) -> Reroute | None:
    """None if the client has had its answer."""
    upstream, routes = chain[0], context.state.responses_routes

    async def checked(asking: Awaitable[Reply]) -> Reply:
        try:
            reply = await asking
        except Failure as failure:
            raise (Reroute(failure.detached()) if failure.unavailable and chain[1:] else failure) from None
        try:
            if reply.status in errors.UNAVAILABLE and chain[1:]:
                raise Reroute(errors.from_response(reply.status, b""))
            if routes.known(upstream) != "native" and await routes.is_missing(upstream, reply):
                raise Reroute(None)
        except BaseException:
            await reply.close()
            raise
        return reply

    return await relay_unchanged(
        context, upstream, body, model, _own_path(context, upstream), upstream is routed, checked
    )


async def _bridge(context: RequestContext, data: bytes, chain: list[Upstream], routed: Upstream) -> None:
    check_labelled_as_json(context)
    limits, created = context.config.limits, int(time.time())
    conversation = Conversation(context.services.store, headers.client_identity(context), limits)

    def translate(body: Json) -> ResponsesRequest:
        request = ResponsesRequest(conversation.resolve(body, time.monotonic()))
        request.chat.size = len(data) + conversation.recalled_bytes
        conversation.keep_input(request.body, time.monotonic())
        return request

    is_large = len(data) > LARGE_BODY_BYTES
    body = await asyncio.to_thread(parse_body, data, limits) if is_large else parse_body(data, limits)
    request = await asyncio.to_thread(translate, body) if is_large or refers_back(body) else translate(body)
    if request.toolbox.hosted and context.state.memory.is_news(chain[0].name, "hosted tools"):
        types = ", ".join(dict.fromkeys(request.toolbox.hosted))[:200]
        context.advise(f"{chain[0]} is asked through chat completions, so hosted tools are left out: {types}")
    encoder = ResponsesEncoder(
        request, limits, context.seed, created, lambda response: conversation.keep_output(response, time.monotonic())
    )
    try:
        await relay_chat(context, request.chat, encoder, chain, routed, _CHAT_PATH, created, request.body)
    finally:
        if context.report.ending is None:
            encoder.abandon()


def _own_path(context: RequestContext, upstream: Upstream) -> str:
    """A client whose base URL lacks /v1 must not make the route seem missing."""
    return context.path if upstream.policy.profile == "off" else _PATH


async def _once(data: bytes) -> AsyncIterator[bytes]:
    yield data
