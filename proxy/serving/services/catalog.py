"""Which models each upstream lists, and so where a model goes."""

import asyncio
import time
from dataclasses import dataclass, field
from typing import NamedTuple

from proxy.config.schema import Config, Upstream
from proxy.core.decode import errors
from proxy.core.model.failure import Failure, bad_request
from proxy.core.text import jsonio
from proxy.core.text.jsonio import Json, as_list, as_object
from proxy.serving.http import header_lists
from proxy.serving.http.header_lists import Headers
from proxy.serving.http.upstream import UpstreamClient

_LIST_TIMEOUT_SECONDS = 3
_MAX_LIST_BYTES = 16 * 2**20
_FRESH_FOR_ROUTING_SECONDS = 5
_FRESH_FOR_READINESS_SECONDS = 1
_MAX_NAMED_ROUTES = 20


@dataclass
class Listing:
    """An upstream's reply to `GET /v1/models`."""

    models: list[Json] = field(default_factory=list)
    failure: Failure | None = None
    allowed_origin: str | None = None

    @property
    def is_up(self) -> bool:
        return self.failure is None or not self.failure.unavailable


async def fetch_listing(client: UpstreamClient, upstream: Upstream, headers: Headers) -> Listing:
    url = upstream.endpoint.url_for("/v1/models")
    try:
        async with asyncio.timeout(_LIST_TIMEOUT_SECONDS):
            async with await client.send(upstream, "GET", url, headers) as reply:
                body = await reply.read_up_to(_MAX_LIST_BYTES)
    except Failure as failure:
        return Listing(failure=failure.detached().masked(upstream.secrets))
    except TimeoutError:
        message = f"{upstream} did not list its models within {_LIST_TIMEOUT_SECONDS} s"
        return Listing(failure=Failure(message, "upstream_timeout", unavailable=True))
    if reply.status >= 400:
        return Listing(failure=errors.from_response(reply.status, body).masked(upstream.secrets))

    try:
        value, _ = jsonio.read(body)
    except ValueError:
        message = f"the model list of {upstream} is not JSON"
        return Listing(failure=Failure(message, "bad_model_list"))
    entries = as_list(value) or as_list(as_object(value).get("data"))
    models = [entry for entry in entries if isinstance(as_object(entry).get("id"), str)]
    return Listing(models, allowed_origin=reply.headers.get("access-control-allow-origin"))


class _Fetch(NamedTuple):
    """A request for an upstream's models, which may still be running."""

    started: float
    task: asyncio.Task[Listing]

    def is_usable(self, max_age: float) -> bool:
        if self.task.cancelled():  # its event loop has ended
            return False
        return not self.task.done() or time.monotonic() - self.started <= max_age


class Catalog:
    """Finds the upstream for a model, by the config and by the upstreams' own lists."""

    def __init__(self, config: Config, client: UpstreamClient) -> None:
        self._config = config
        self._client = client
        # For each upstream that has been asked, its last good list, so a dead one keeps its models.
        self._ids: dict[Upstream, set[str]] = {}
        self._fetches: dict[Upstream, _Fetch] = {}

    async def route(self, model: str) -> Upstream:
        upstreams = list(self._config.upstreams.values())
        for upstream in upstreams:
            if upstream.names(model):
                return upstream
        unrestricted = [upstream for upstream in upstreams if upstream.table.models is None]
        if model and upstreams != unrestricted[:1]:
            # One with `models` is meant for those, whatever else its server has.
            restricted = [upstream for upstream in upstreams if upstream not in unrestricted]
            lister = await self._lister_of(model, unrestricted + restricted)
            if lister:
                return lister
        if unrestricted:
            return unrestricted[0]
        if not model:
            return self._config.first

        routes = "; ".join(map(self._describe, upstreams))
        message = f"no upstream serves the model {model[:200]!r}. Routes: {routes}"
        raise bad_request(message, "model_not_found", 404, param="model")

    async def any_is_up(self) -> bool:
        fetches = []
        for upstream in self._config.upstreams.values():
            fetches.append(asyncio.shield(self._fetch(upstream, _FRESH_FOR_READINESS_SECONDS)))
        for fetch in asyncio.as_completed(fetches):
            listing = await fetch
            if listing.is_up:
                return True
        return False

    async def _lister_of(self, model: str, upstreams: list[Upstream]) -> Upstream | None:
        fetches = [self._fetch(upstream, _FRESH_FOR_ROUTING_SECONDS) for upstream in upstreams]
        # What is known answers at once, and the lists are renewed in the background.
        for upstream in upstreams:
            if upstream not in self._ids:
                break
            if self._lists(upstream, model):
                return upstream
        for upstream, fetch in zip(upstreams, fetches, strict=True):
            await asyncio.shield(fetch)
            if self._lists(upstream, model):
                return upstream
        return None

    def _lists(self, upstream: Upstream, model: str) -> bool:
        ids = self._ids.get(upstream, set())
        return model in ids or f"{model}:latest" in ids  # as Ollama reads a name

    def _fetch(self, upstream: Upstream, max_age: float) -> asyncio.Task[Listing]:
        """Requests that come together share one fetch."""
        fetch = self._fetches.get(upstream)
        if fetch is None or not fetch.is_usable(max_age):
            fetch = _Fetch(time.monotonic(), asyncio.create_task(self._renew(upstream)))
            self._fetches[upstream] = fetch
        return fetch.task

    async def _renew(self, upstream: Upstream) -> Listing:
        listing = await fetch_listing(self._client, upstream, header_lists.own(upstream))
        self._ids.setdefault(upstream, set())
        if listing.failure is None:
            self._ids[upstream] = {model["id"] for model in listing.models}
        return listing

    def _describe(self, upstream: Upstream) -> str:
        configured = [*(upstream.table.models or ()), *upstream.aliases]
        listed = sorted(self._ids.get(upstream, ()))
        names = list(dict.fromkeys(configured + listed))
        if len(names) > _MAX_NAMED_ROUTES:
            names = [*names[:_MAX_NAMED_ROUTES], "…"]
        return f"{upstream.name}: {', '.join(names) or 'none'}"
