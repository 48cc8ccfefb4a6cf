"""Which models each upstream lists, and so where a model goes."""

import asyncio
import itertools
import time
from dataclasses import dataclass, field

from proxy.config.schema import Config, Upstream
from proxy.core.decode import errors
from proxy.core.model.failure import Failure, bad_request
from proxy.core.text import jsonio
from proxy.core.text.jsonio import Json, as_list, as_object
from proxy.serving.http.upstream import Headers, UpstreamClient
from proxy.serving.routes import headers

_LIST_TIMEOUT_SECONDS = 3
_MAX_LIST_BYTES = 16 * 2**20
_FRESH_SECONDS = 5
_MAX_NAMED_ROUTES = 20


@dataclass
class Listing:
    models: list[Json] = field(default_factory=list)
    failure: Failure | None = None
    allowed_origin: str | None = None

    @property
    def is_up(self) -> bool:
        return self.failure is None or not self.failure.unavailable


async def fetch_listing(
    client: UpstreamClient, upstream: Upstream, request_headers: Headers
) -> Listing:
    url = upstream.endpoint.url_for("/v1/models")
    try:
        async with asyncio.timeout(_LIST_TIMEOUT_SECONDS):
            async with await client.send(upstream, "GET", url, request_headers) as reply:
                body = await reply.read_up_to(_MAX_LIST_BYTES)
    except Failure as failure:
        return Listing(failure=failure.detached().masked(upstream.secrets))
    except TimeoutError:
        message = f"{upstream} did not list its models within {_LIST_TIMEOUT_SECONDS} s"
        return Listing(failure=Failure(message, "upstream_timeout", unavailable=True))
    if reply.status >= 400:
        return Listing(failure=errors.from_response(reply.status, body).masked(upstream.secrets))
    try:
        value = jsonio.read(body)[0]
    except ValueError:
        return Listing(
            failure=Failure(f"the model list of {upstream} is not JSON", "bad_model_list")
        )
    entries = as_list(value) or as_list(as_object(value).get("data"))
    models = [entry for entry in entries if isinstance(as_object(entry).get("id"), str)]
    return Listing(models, allowed_origin=reply.headers.get("access-control-allow-origin"))


class Catalog:
    def __init__(self, config: Config, client: UpstreamClient) -> None:
        self._config = config
        self._client = client
        self._ids: dict[
            Upstream, set[str]
        ] = {}  # the last list that came, so that a dead upstream keeps its models
        self._asked: set[Upstream] = set()
        self._fetches: dict[Upstream, tuple[float, asyncio.Task[Listing]]] = {}

    async def route(self, model: str) -> Upstream:
        upstreams = list(self._config.upstreams.values())
        if named := next((upstream for upstream in upstreams if upstream.names(model)), None):
            return named
        default = next((upstream for upstream in upstreams if upstream.table.models is None), None)
        if not model or upstreams == [default]:
            return default or self._config.first
        if chosen := await self._lister_of(model, upstreams) or default:
            return chosen
        routes = "; ".join(map(self._describe, upstreams))
        raise bad_request(
            f"no upstream serves the model {model[:200]!r}. Routes: {routes}",
            "model_not_found",
            404,
            "model",
        )

    async def any_is_up(self) -> bool:
        fetches = [
            asyncio.shield(self._fetch(upstream, max_age=1))
            for upstream in self._config.upstreams.values()
        ]
        for fetch in asyncio.as_completed(fetches):
            if (await fetch).is_up:
                return True
        return False

    async def _lister_of(self, model: str, upstreams: list[Upstream]) -> Upstream | None:
        # One with `models` is meant for those, whatever else its server has.
        upstreams = sorted(upstreams, key=lambda upstream: upstream.table.models is not None)
        fetches = [self._fetch(upstream, _FRESH_SECONDS) for upstream in upstreams]
        for upstream in itertools.takewhile(self._asked.__contains__, upstreams):
            if self._lists(upstream, model):
                return upstream  # at once; the lists are renewed behind the request's back
        for upstream, fetch in zip(upstreams, fetches, strict=True):
            await asyncio.shield(fetch)
            if self._lists(upstream, model):
                return upstream
        return None

    def _lists(self, upstream: Upstream, model: str) -> bool:
        return not self._ids.get(upstream, set()).isdisjoint(
            (model, f"{model}:latest")
        )  # as Ollama reads a name

    def _fetch(self, upstream: Upstream, max_age: float) -> asyncio.Task[Listing]:
        """Requests that come together share one fetch."""
        started, fetch = self._fetches.get(upstream, (0, None))
        if fetch is None or (fetch.done() and time.monotonic() - started > max_age):
            fetch = asyncio.create_task(self._renew(upstream))
            self._fetches[upstream] = time.monotonic(), fetch
        return fetch

    async def _renew(self, upstream: Upstream) -> Listing:
        listing = await fetch_listing(self._client, upstream, headers.own(upstream))
        self._asked.add(upstream)
        if listing.failure is None:
            self._ids[upstream] = {model["id"] for model in listing.models}
        return listing

    def _describe(self, upstream: Upstream) -> str:
        table = upstream.table
        names = list(
            dict.fromkeys(
                [*(table.models or ()), *table.aliases, *sorted(self._ids.get(upstream, ()))]
            )
        )
        more = ", …" if len(names) > _MAX_NAMED_ROUTES else ""
        return f"{upstream.name}: {', '.join(names[:_MAX_NAMED_ROUTES]) or 'none'}{more}"
