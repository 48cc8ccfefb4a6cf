"""The doctor's visit: identify the server, probe it, and probe it again through the prescribed config."""

import asyncio
import re
from collections.abc import Callable
from dataclasses import dataclass, field, replace

from proxy.commands.asking import ask, upstream_at
from proxy.commands.display import shortened
from proxy.commands.doctor import identity, refusals
from proxy.commands.doctor.diagnosis import diagnose
from proxy.commands.doctor.findings import Diagnosis
from proxy.commands.doctor.probes import PROBES, RISKY, TOPICS, Probe
from proxy.commands.doctor.rounds import Round
from proxy.config.checking import ConfigError
from proxy.config.loading import build
from proxy.config.schema import Upstream
from proxy.core.mends.mender import MAX_ROUNDS
from proxy.core.model.request import ChatRequest
from proxy.core.model.server_kind import ServerKind
from proxy.core.text.jsonio import Json
from proxy.recording.exchange import Capture, Exchange
from proxy.serving.http.upstream import UpstreamClient
from proxy.serving.routes import headers
from proxy.serving.server import running_proxy
from proxy.serving.services.catalog import fetch_listing

# Two rounds, in which each topic is asked up to three times. The proxy may ask for an empty stream by two more routes.
MAX_CHAT_REQUESTS = (2 * 3 + 2 * 2) * len(TOPICS) + (1 + MAX_ROUNDS) * len(refusals.REQUESTS)

_CHAT = "/v1/chat/completions"
_LOOKUP_SECONDS = 5
_TIME_TO_DIE_SECONDS = 0.5
_NOT_FOR_CHAT = re.compile(
    r"embed|rerank|whisper|tts|dall-e|diffusion|moderation|\bbge\b|minilm", re.IGNORECASE
)


@dataclass
class Checkup:
    url: str
    api_key: str
    model: str
    timeout: float
    say: Callable[[str], None]
    server: str = ServerKind.UNKNOWN.value
    diagnosis: Diagnosis = field(default_factory=Diagnosis)
    _models: list[str] = field(default_factory=list)

    @property
    def not_probed(self) -> list[str]:
        same = (self.model, f"{self.model}:latest")
        return [
            name for name in self._models if name not in same and not _NOT_FOR_CHAT.search(name)
        ]

    @property
    def settings(self) -> Json:
        return self._scoped(self.diagnosis.settings)

    def _scoped(self, settings: Json) -> Json:
        """What one model needs may leave another's answers blank."""
        own = {
            key: value for key, value in settings.items() if key == "rules" or value == "granite"
        }
        if not own or not self.not_probed:
            return settings
        return {key: value for key, value in settings.items() if key not in own} | {
            "per_model": {self.model: own}
        }

    async def run(self) -> None:
        """Raises `ConfigError` if the server cannot be probed."""
        self._upstream, self._client = upstream_at(self.url, self.api_key), UpstreamClient()
        try:
            await self._identify()
            self.say(
                f"Probing {self.server} at {self._upstream.endpoint.base}, model {self.model}."
            )
            self.say(
                f"This makes {len(PROBES) + len(refusals.REQUESTS)} short chat requests, and at most"
                f" {MAX_CHAT_REQUESTS} if answers differ or there is a repair to try."
            )
            await self._examine()
        finally:
            await self._client.close()

    async def _examine(self) -> None:
        direct = self._round(self._upstream, "directly")
        await self._probe_directly(direct, PROBES[:-1])
        refused = (
            Diagnosis()
            if direct.crashed_by
            else await refusals.probe_refusals(self.model, self._ask_unstreamed)
        )
        # Where the config already keeps the risky probe from the server, it is tried while the server still lives.
        early = diagnose(direct)
        tried_early = early.settings.get("profile") == "granite" and not direct.crashed_by
        through = await self._probe_through(early.settings) if tried_early else None
        await self._probe_directly(direct, [RISKY])
        self.diagnosis = diagnose(direct)
        if self.diagnosis.unanswered and not self.diagnosis.findings:
            raise ConfigError(
                f"the server did not answer every probe; {self.diagnosis.unanswered[0]}"
            )
        if self.diagnosis.findings and not direct.crashed_by and not tried_early:
            through = await self._probe_through(self.diagnosis.settings)
        if through is not None:
            remaining = diagnose(through).findings
            answered = {
                str(probe)
                for probe, each in through.exchanges.items()
                if not each.as_received().failure
            }
            for fault, finding in self.diagnosis.findings.items():
                finding.cured = fault not in remaining and finding.probe in answered
        self.diagnosis.findings |= refused.findings
        self.diagnosis.could_not_tell += refused.could_not_tell

    async def _identify(self) -> None:
        listing = await fetch_listing(self._client, self._upstream, headers.own(self._upstream))
        if listing.failure and (
            listing.failure.status in (401, 403) or listing.failure.code == "upstream_unreachable"
        ):
            raise self._cannot_probe(Capture(listing.failure.status, failure=listing.failure))
        self._models = [model["id"] for model in listing.models]
        self.model = self.model or next(
            (name for name in self._models if not _NOT_FOR_CHAT.search(name)), ""
        )
        if not self.model and listing.failure:
            said = _about_the_server(listing.failure.message)
            raise ConfigError(
                f"cannot list the server's models ({said}); if it is ready, name one with --model"
            )
        if not self.model:
            raise ConfigError(
                f"the server at {self._upstream.endpoint.base} lists no chat model; name one with --model"
            )
        pages = await asyncio.gather(*map(self._look_up, identity.PAGES))
        self.server = identity.name_server(dict(zip(identity.PAGES, pages, strict=True)))

    async def _look_up(self, path: str) -> Capture:
        return await ask(self._client, self._upstream, path, None, _LOOKUP_SECONDS)

    async def _probe_directly(self, direct: Round, probes: list[Probe]) -> None:
        for probe in probes:
            if direct.crashed_by:
                return
            await direct.run(probe)
            exchange = direct.exchanges[probe]
            reply = replace(exchange.replies[0], failure=exchange.as_received().failure)
            answered = any(each.as_received().chunks for each in direct.exchanges.values())
            if not answered and (
                probe.stream or direct.crashed_by or reply.status in (None, 401, 403, 404)
            ):
                raise self._cannot_probe(reply)

    async def _probe_through(self, settings: Json) -> Round:
        table = {"url": self.url, "api_key": self.api_key, **self._scoped(settings)}
        config = build({"server": {"port": 0, "drain_seconds": 0}, "upstreams": {"server": table}})
        async with running_proxy(config) as (_, url):
            through = self._round(upstream_at(url), "through ssefix")
            for probe in PROBES:
                if not through.crashed_by:
                    await through.run(probe)
        return through

    def _round(self, upstream: Upstream, route: str) -> Round:
        async def put(probe: Probe, again: bool) -> Exchange:
            self.say(
                f"  {PROBES.index(probe) + 1:>2}/{len(PROBES)} {route}: {probe}{', again' * again}"
            )
            body = probe.body(self.model)
            reply = await ask(self._client, upstream, _CHAT, body, self.timeout)
            return Exchange(ChatRequest(body), [reply])

        return Round(put, self._is_alive)

    async def _ask_unstreamed(self, topic: str, body: Json) -> Exchange:
        self.say(f"        directly: {topic}")
        return Exchange(
            ChatRequest(body), [await ask(self._client, self._upstream, _CHAT, body, self.timeout)]
        )

    async def _is_alive(self) -> bool:
        await asyncio.sleep(_TIME_TO_DIE_SECONDS)
        failure = (await self._look_up("/v1/models")).failure
        return failure is None or not failure.unavailable

    def _cannot_probe(self, reply: Capture) -> ConfigError:
        said = (
            _about_the_server(reply.failure.message)
            if reply.failure
            else "its reply is not a chat completion"
        )
        if reply.status in (401, 403):
            problem = "refused the key" if self.api_key else "needs a key; give it with --api-key"
            return ConfigError(f"the server {problem} (it said: {said})")
        if reply.failure and not reply.failure.quotes:
            return ConfigError(said)
        if self._models and self.model not in self._models and reply.status in (400, 404):
            listed = shortened(", ".join(self._models), 300)
            return ConfigError(
                f"the server does not know the model {self.model!r}; it lists {listed}"
            )
        return ConfigError(
            f"the server gives no answer for the model {self.model!r} (status {reply.status}: {said})"
        )


def _about_the_server(message: str) -> str:
    return shortened(message.replace("upstream 'server'", "the server"), 300)
