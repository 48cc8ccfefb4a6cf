"""`POST /v1/responses`: passed to the upstream's own route, or bridged to its chat completions."""

import contextlib
import time
from collections.abc import AsyncIterator, Awaitable

from proxy.config.schema import Upstream
from proxy.core.clients.responses.conversation import Conversation, refers_back
from proxy.core.clients.responses.encoder import ResponsesEncoder
from proxy.core.clients.responses.request import ResponsesRequest
from proxy.core.decode import errors
from proxy.core.model.failure import Failure
from proxy.core.model.request import parse_body
from proxy.core.session.cost import HEAVY, cost_of_json
from proxy.core.text.jsonio import Json
from proxy.serving.http import workers
from proxy.serving.http.upstream import Reply
from proxy.serving.routes import access, headers
from proxy.serving.routes.chat import check_labelled_as_json, relay_chat
from proxy.serving.routes.context import RequestContext
from proxy.serving.routes.passthrough import model_in, pass_through, relay_unchanged
from proxy.serving.routes.relay import Reroute

_MAX_NAMED_TOOLS = 16
_PATH, _CHAT_PATH = "/v1/responses", "/v1/chat/completions"


async def serve_responses(context: RequestContext) -> None:
    config, routes = context.config, context.state.responses_routes
    has_one_route = not (config.routes_by_model or config.first.variants)
    if (
        has_one_route
        and routes.known(config.first) == "native"
        and not _may_continue(context, [config.first])
    ):
        await pass_through(context, _own_path(context, config.first))
        return
    sent = body = await context.read_body(decompress=False)
    with contextlib.suppress(Failure):  # the upstream's own route may know the encoding
        body = (
            await context.read_body(_once(sent)) if "content-encoding" in context.headers else sent
        )
    model = context.report.model = await model_in(body)
    chain = config.chain(await context.state.catalog.route(model), model)
    routed = chain[0]
    access.check_origin(context, chain)
    if _may_continue(context, chain) and await _continues_bridged(context, body):
        await _bridge(context, body, chain, routed)
        return
    while True:
        upstream = chain[0]
        mode = await routes.find(
            upstream, headers.to_upstream(context, upstream, upstream is routed, new_body=True)
        )
        reroute = (
            None if mode == "bridge" else await _try_own_route(context, chain, routed, sent, model)
        )
        if reroute and reroute.failure:
            context.report.failed_upstreams += (upstream.name,)
            for observer in context.observers:
                observer.fell_back(upstream, chain[1], reroute.failure)
            chain = chain[1:]
            continue
        if mode == "bridge" or reroute:
            await _bridge(context, body, chain, routed)
        # Only an answer shows that the route was not missing because the server was still starting.
        has_answered = (
            context.report.upstream == upstream.name
            and context.report.first_token_seconds is not None
        )
        # Behind a gateway, llama.cpp shows only in its answers, so each one renews what is known.
        is_llamacpp = mode == "bridge" and context.report.profile == "llamacpp"
        if has_answered and (reroute or is_llamacpp):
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
            raise (
                Reroute(failure.detached()) if failure.unavailable and chain[1:] else failure
            ) from None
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


async def _bridge(
    context: RequestContext, data: bytes, chain: list[Upstream], routed: Upstream
) -> None:
    check_labelled_as_json(context)
    limits, created = context.config.limits, int(time.time())
    conversation = _conversation(context)

    def translate(body: Json) -> ResponsesRequest:
        request = ResponsesRequest(conversation.resolve(body, time.monotonic()))
        request.chat.size = len(data) + conversation.recalled_bytes
        return request

    load = cost_of_json(len(data))
    body = await workers.run(load, parse_body, data, limits)
    if load >= HEAVY or refers_back(
        body
    ):  # how much a reference stands for shows only in the store
        request = await workers.in_thread(translate, body)
    else:
        request = translate(body)
    hosted = dict.fromkeys(kind[:60] for kind in request.toolbox.hosted[:_MAX_NAMED_TOOLS])
    if news := [
        kind for kind in hosted if context.state.memory.is_news(chain[0].name, f"hosted {kind}")
    ]:
        context.advise(
            f"{chain[0]} is asked through chat completions, so hosted tools are left out: {', '.join(news)}"
        )

    def keep(response: Json) -> None:
        conversation.keep(request.body, response, time.monotonic())

    encoder = ResponsesEncoder(request, limits, context.seed, created, keep)
    try:
        await relay_chat(
            context, request.chat, encoder, chain, routed, _CHAT_PATH, created, request.body
        )
    finally:
        if context.report.ending is None:
            await workers.run(cost_of_json(request.chat.size + encoder.kept_size), encoder.abandon)
        if context.services.store.needs_trim(limits, time.monotonic()):
            await workers.in_thread(context.services.store.trim, limits, time.monotonic())


def _may_continue(context: RequestContext, chain: list[Upstream]) -> bool:
    """Whether a request that would go to the server's own route may continue a conversation from the store.

    That may have begun at a fallback, or before the server had such a route.
    """
    routes = context.state.responses_routes
    routed, *fallbacks = chain
    if routes.known(routed) == "bridge":
        return False
    if routes.configured(routed) == "native" and not fallbacks:
        return False
    return _conversation(context).owner_has_stored


async def _continues_bridged(context: RequestContext, data: bytes) -> bool:
    conversation = _conversation(context)
    with contextlib.suppress(Failure):
        await workers.in_thread(
            lambda: conversation.resolve(parse_body(data, context.config.limits), time.monotonic())
        )
        return conversation.recalled_bytes > 0
    return False


def _conversation(context: RequestContext) -> Conversation:
    return Conversation(
        context.services.store, headers.client_identity(context), context.config.limits
    )


def _own_path(context: RequestContext, upstream: Upstream) -> str:
    """A client whose base URL lacks /v1 must not make the route seem missing."""
    return context.path if upstream.policy.profile == "off" else _PATH


async def _once(data: bytes) -> AsyncIterator[bytes]:
    yield data
