"""`GET /v1/models`, merged over all upstreams and their aliases."""

import asyncio

from starlette.responses import Response

from proxy.config.schema import Upstream
from proxy.core.model.failure import Failure
from proxy.core.text import jsonio
from proxy.core.text.jsonio import Json
from proxy.serving.routes import access, headers
from proxy.serving.routes.context import RequestContext
from proxy.serving.services.catalog import Listing, fetch_listing


async def serve_models(context: RequestContext) -> None:
    upstreams = list(context.config.upstreams.values())
    alone, origin = len(upstreams) == 1, context.foreign_origin
    access.check_origin(context, upstreams)
    listings = await asyncio.gather(
        *(
            fetch_listing(
                context.services.client,
                each,
                headers.to_upstream(context, each, alone, new_body=True),
            )
            for each in upstreams
        )
    )
    shown = [
        (upstream, listing)
        for upstream, listing in zip(upstreams, listings, strict=True)
        if listing.is_up
    ]
    failures = [listing.failure for listing in listings if listing.failure]
    if not shown or (
        len(failures) == len(upstreams)
        and all(failure.status in (401, 403) for failure in failures)
    ):
        context.report.upstream = upstreams[0].name
        raise (
            failures[0]
            if alone
            else Failure("; ".join(map(str, failures)), failures[0].code, quotes=True)
        )
    cors = {}
    if origin and not context.config.server.cors_origins:
        # A page sees the lists that it could have read directly.
        shown = [
            (upstream, listing)
            for upstream, listing in shown
            if listing.allowed_origin in ("*", origin)
        ]
        cors = {"access-control-allow-origin": origin, "vary": "origin"} if shown else {}
    merged: dict[str, Json] = {}
    for upstream, listing in shown:
        for model in _models_and_aliases(upstream, listing):
            merged.setdefault(model["id"], model)
    context.report.outcome = "ok"
    body = jsonio.write({"object": "list", "data": list(merged.values())})
    await context.respond(Response(body, 200, cors, "application/json"))


def _models_and_aliases(upstream: Upstream, listing: Listing) -> list[Json]:
    listed = {model["id"]: model for model in listing.models}
    unlisted = {"object": "model", "created": 0, "owned_by": upstream.name}
    aliases = [
        listed.get(target, unlisted) | {"id": alias}
        for alias, target in upstream.table.aliases.items()
    ]
    return [*listing.models, *aliases]
