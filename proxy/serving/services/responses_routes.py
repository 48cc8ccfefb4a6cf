"""Finds out, for each upstream and for an hour, whether its own `/v1/responses` is to be used.

No generation is spent on that.
"""

import asyncio
import re
import time
from dataclasses import dataclass, field
from typing import Literal, TypeAlias

from proxy.config.schema import Upstream
from proxy.core.decode import errors
from proxy.core.model.failure import Failure
from proxy.core.session.memory import KEEP_SECONDS
from proxy.core.text import jsonio
from proxy.serving.http.upstream import Headers, Reply, UpstreamClient

Mode: TypeAlias = Literal["bridge", "native"]

_LOOKUP_SECONDS = 3
_MAX_LOOKUP_BYTES = 2**16
_BRIDGED_PROFILES = ("llamacpp", "granite", "ollama", "ovai")
_SIGNS = {  # of llama.cpp and Ollama, whose own route breaks clients
    "/v1/models": re.compile(rb'"owned_by":\s*"(llamacpp|library)"'),
    "/api/version": re.compile(rb'\A\s*(\{\s*"version":\s*"\d[^"]*"\s*\}|Ollama is running)\s*\Z'),
    "/": re.compile(rb"\AOllama is running"),
}
_NO_ROUTE = re.compile(
    r"(unknown|unexpected|no such|unsupported) (route|endpoint|url|path)|404 (page )?not found",
    re.I,
)
_PATH = re.compile(r"/\S*|request.id", re.IGNORECASE)
_NAMES_SOMETHING = re.compile(
    r"model|deployment|previous|\bitems?\b|\bid\b|vector|\b(resp|conv|vs|file)[_-]", re.I
)


@dataclass
class _Finding:
    """What is known of one upstream's own route."""

    mode: Mode | None = None
    lookup: asyncio.Task[bool | None] | None = None
    since: float = field(default_factory=time.monotonic)


class ResponsesRoutes:
    def __init__(self, client: UpstreamClient) -> None:
        self._client = client
        self._findings: dict[str, _Finding] = {}

    def known(self, upstream: Upstream) -> Mode | None:
        return self.configured(upstream) or self._finding(upstream).mode

    def configured(self, upstream: Upstream) -> Mode | None:
        policy, chosen = upstream.policy, upstream.table.responses
        if chosen != "auto":
            return chosen
        if policy.profile == "off":
            return "native"
        if policy.profile in _BRIDGED_PROFILES or policy.api in ("ollama", "llamacpp-raw"):
            return "bridge"
        return None

    async def find(self, upstream: Upstream, headers: Headers) -> Mode | None:
        """None if only the upstream's answer to a real request can tell."""
        if not self.known(upstream):
            finding = self._finding(upstream)
            if finding.lookup is None or (
                finding.lookup.done() and finding.lookup.result() is None
            ):
                finding.lookup = asyncio.create_task(self._has_sign(upstream, headers))
            if await asyncio.shield(finding.lookup):
                self.note_bridged(upstream)
        return self.known(upstream)

    async def is_missing(self, upstream: Upstream, reply: Reply) -> bool:
        """Whether this reply of the upstream's own route says that there is none."""
        is_stream = reply.headers.get("content-type", "").startswith("text/event-stream")
        if not (reply.status < 300 and is_stream) and _says_no_route(reply, await reply.peek()):
            return True
        finding = self._finding(upstream)
        lookup = finding.lookup
        if reply.status < 300 and _is_llamacpp(reply):  # behind a gateway, such as llama-swap
            self.note_bridged(upstream)
        elif reply.status < 300 and lookup and lookup.done() and lookup.result() is False:
            finding.mode = finding.mode or "native"
        return False

    def note_bridged(self, upstream: Upstream) -> None:
        self._findings[upstream.name] = _Finding("bridge")

    def _finding(self, upstream: Upstream) -> _Finding:
        finding = self._findings.get(upstream.name)
        if finding is None or time.monotonic() - finding.since >= KEEP_SECONDS:
            finding = _Finding()
            self._findings[upstream.name] = finding
        return finding

    async def _has_sign(self, upstream: Upstream, headers: Headers) -> bool | None:
        """None if the server could not say."""

        async def look_up(path: str) -> bool | None:
            try:
                async with asyncio.timeout(_LOOKUP_SECONDS):
                    reply = await self._client.send(
                        upstream, "GET", upstream.endpoint.url_for(path), headers
                    )
                    try:
                        body = await reply.read_up_to(_MAX_LOOKUP_BYTES)
                    finally:
                        await reply.close()
            except (Failure, TimeoutError):
                return None
            if _is_llamacpp(reply) or _SIGNS[path].search(body):
                return True
            return None if reply.status in (401, 403, *errors.UNAVAILABLE) else False

        listing, *others = await asyncio.gather(*map(look_up, _SIGNS))
        return any(others) or listing


def _says_no_route(reply: Reply, body: bytes) -> bool:
    is_json = jsonio.is_valid(body)
    if reply.status < 300 and not (is_json and jsonio.as_object(jsonio.read(body)[0]).get("error")):
        return "html" in reply.headers.get("content-type", "")  # a web UI that answers every path
    message = errors.from_response(reply.status, body).message
    names_something = is_json and _NAMES_SOMETHING.search(_PATH.sub("", message))
    return not names_something and (
        reply.status in (404, 405, 501) or bool(_NO_ROUTE.search(message))
    )


def _is_llamacpp(reply: Reply) -> bool:
    return reply.headers.get("server", "").startswith("llama.cpp")
