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
    access.check_origin(context, upstreams)
    listings = await asyncio.gather(*(_fetch(context, upstream) for upstream in upstreams))
    failure = _common_failure(listings)
    if failure:
        context.report.upstream = upstreams[0].name
        raise failure

    origin = None if context.config.server.cors_origins else context.foreign_origin
    models: dict[str, Json] = {}
    cors_headers = {}
    for upstream, listing in zip(upstreams, listings, strict=True):
        # A page sees only the lists that it could have read directly.
        if not listing.is_up or (origin and listing.allowed_origin not in ("*", origin)):
            continue
        if origin:
            cors_headers = {"access-control-allow-origin": origin, "vary": "origin"}
        for model in _models_and_aliases(upstream, listing):
            models.setdefault(model["id"], model)
    body = jsonio.write({"object": "list", "data": list(models.values())})
    await context.respond(Response(body, 200, cors_headers, "application/json"))


async def _fetch(context: RequestContext, upstream: Upstream) -> Listing:
    is_only_upstream = len(context.config.upstreams) == 1
    request_headers = headers.to_upstream(
        context, upstream, with_credentials=is_only_upstream, new_body=True
    )
    return await fetch_listing(context.services.client, upstream, request_headers)


def _common_failure(listings: list[Listing]) -> Failure | None:
    """There is one if all upstreams are down, or all refuse the key."""
    failures = [listing.failure for listing in listings if listing.failure]
    if len(failures) < len(listings):
        return None
    are_all_down = not any(listing.is_up for listing in listings)
    all_refuse = all(failure.status in (401, 403) for failure in failures)
    if not are_all_down and not all_refuse:
        return None
    if len(failures) == 1:
        return failures[0]
    return Failure("; ".join(map(str, failures)), failures[0].code, quotes=True)


def _models_and_aliases(upstream: Upstream, listing: Listing) -> list[Json]:
    listed = {model["id"]: model for model in listing.models}
    unlisted = {"object": "model", "created": 0, "owned_by": upstream.name}
    models = list(listing.models)
    for alias, real_name in upstream.aliases.items():
        models.append(listed.get(real_name, unlisted) | {"id": alias})
    return models
