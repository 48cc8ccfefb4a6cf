"""The doctor's visit: identify the server, probe it, and probe it again through the prescribed config."""

import asyncio
import re
from collections.abc import Callable
from dataclasses import dataclass, field

from proxy.asking import Capture, ask, upstream_at
from proxy.config.checking import ConfigError
from proxy.config.loading import build
from proxy.config.schema import Upstream
from proxy.core import jsonio
from proxy.core.jsonio import Json, as_text
from proxy.core.request import ChatRequest
from proxy.display import shortened
from proxy.doctor.diagnosis import diagnose
from proxy.doctor.findings import Diagnosis
from proxy.doctor.probes import PROBES, RISKY, TOPICS, Probe
from proxy.replay.engine import Exchange
from proxy.serving import headers
from proxy.serving.catalog import fetch_listing
from proxy.serving.server import running_proxy
from proxy.serving.upstream import Connections

# Two rounds, in which each topic is asked up to three times. The proxy may ask for an empty stream by two more routes.
MAX_CHAT_REQUESTS = (2 * 3 + 2) * len(TOPICS)

_LOOKUP_SECONDS = 5
_TIME_TO_DIE_SECONDS = 0.5
_NOT_FOR_CHAT = re.compile(r"embed|rerank|whisper|tts|dall-e|diffusion|moderation|\bbge\b|minilm", re.IGNORECASE)


@dataclass
class Checkup:
    url: str
    api_key: str
    model: str
    timeout: float
    say: Callable[[str], None]
    server: str = "a server of unknown make"
    diagnosis: Diagnosis = field(default_factory=Diagnosis)
    _models: list[str] = field(default_factory=list)
    _crashed_by: Probe | None = None

    async def run(self) -> None:
        """Raises `ConfigError` if the server cannot be probed."""
        self._upstream, self._connections = upstream_at(self.url, self.api_key), Connections()
        try:
            await self._identify()
            self.say(f"Probing {self.server} at {self._upstream.endpoint.base}, model {self.model}.")
            self.say(
                f"This makes {len(PROBES)} short chat requests, and at most {MAX_CHAT_REQUESTS} if answers differ or"
                " there is a repair to try."
            )
            await self._examine()
        finally:
            await self._connections.close()

    async def _examine(self) -> None:
        direct = await self._probe_directly(PROBES[:-1], {})
        # Where the config already keeps the risky probe from the server, it is tried while the server still lives.
        early = diagnose(direct)
        tried_early = early.settings.get("profile") == "granite" and not self._crashed_by
        through = await self._probe_through(early.settings) if tried_early else None
        direct = await self._probe_directly([RISKY], direct)
        self.diagnosis = diagnose(direct, self._crashed_by)
        if self.diagnosis.findings and not self._crashed_by and not tried_early:
            through = await self._probe_through(self.diagnosis.settings)
        if through is not None:
            remaining = diagnose(through).findings
            failed = {str(probe) for probe, exchange in through.items() if exchange.as_received().failure}
            for fault, finding in self.diagnosis.findings.items():
                finding.cured = fault not in remaining and finding.probe not in failed

    async def _identify(self) -> None:
        listing = await fetch_listing(self._connections, self._upstream, headers.own(self._upstream))
        if listing.failure and (listing.failure.status in (401, 403) or listing.failure.code == "upstream_unreachable"):
            raise self._cannot_probe(Capture(listing.failure.status, failure=listing.failure))
        self._models = [model["id"] for model in listing.models]
        self.model = self.model or next((name for name in self._models if not _NOT_FOR_CHAT.search(name)), "")
        if not self.model:
            raise ConfigError(
                f"the server at {self._upstream.endpoint.base} lists no chat model; name one with --model"
            )
        paths = ("/v1/models", "/api/version", "/version")
        models, ollama, other = await asyncio.gather(*(self._look_up(path) for path in paths))
        if models.server.startswith("llama.cpp"):
            self.server = "llama.cpp"
        elif version := _version(ollama):
            self.server = f"Ollama {version}"
        elif ollama.body.strip() == b"Ollama is running":  # its answer on every unknown path
            self.server = "OVAI"
        elif version := _version(other):
            self.server = (
                f"LocalAI {version}" if re.fullmatch(r"v\d\S* \(.*\)", version) else f"a server with version {version}"
            )

    async def _look_up(self, path: str) -> Capture:
        return await ask(self._connections, self._upstream, path, None, _LOOKUP_SECONDS)

    async def _probe_directly(self, probes: list[Probe], done: dict[Probe, Exchange]) -> dict[Probe, Exchange]:
        for probe in probes:
            if self._crashed_by:
                break
            done[probe] = exchange = await self._probe(self._upstream, probe, "directly")
            reply, failure = exchange.replies[0], exchange.as_received().failure
            answered = any(each.as_received().chunks for each in done.values())
            if not answered and (probe.stream or reply.status in (None, 401, 403, 404)):
                reply.failure = failure
                raise self._cannot_probe(reply)
            if failure and not await self._is_alive():
                self._crashed_by = probe
            await self._ask_again_if_different(self._upstream, probe, done, "directly")
        return done

    async def _probe_through(self, settings: Json) -> dict[Probe, Exchange]:
        table = {"url": self.url, "api_key": self.api_key, **settings}
        config = build({"server": {"port": 0, "drain_seconds": 0}, "upstreams": {"server": table}})
        done: dict[Probe, Exchange] = {}
        async with running_proxy(config) as (_, url):
            for probe in PROBES:
                done[probe] = await self._probe(upstream_at(url), probe, "through ssefix")
                await self._ask_again_if_different(upstream_at(url), probe, done, "through ssefix")
        return done

    async def _ask_again_if_different(
        self, upstream: Upstream, probe: Probe, done: dict[Probe, Exchange], route: str
    ) -> None:
        """Even at temperature 0, a prompt's first answer often differs from those that come from its cache."""
        unstreamed = probe._replace(stream=False)
        first, second = done[unstreamed].as_received(), done[probe].as_received()
        if first.failure or second.failure or (first.content, first.reasoning) == (second.content, second.reasoning):
            return
        again = await self._probe(upstream, unstreamed, f"{route}, again")
        if not again.as_received().failure:
            done[unstreamed] = again

    async def _probe(self, upstream: Upstream, probe: Probe, route: str) -> Exchange:
        self.say(f"  {PROBES.index(probe) + 1:>2}/{len(PROBES)} {route}: {probe}")
        body = probe.body(self.model)
        return Exchange(
            ChatRequest(body), [await ask(self._connections, upstream, "/v1/chat/completions", body, self.timeout)]
        )

    async def _is_alive(self) -> bool:
        await asyncio.sleep(_TIME_TO_DIE_SECONDS)
        failure = (await self._look_up("/v1/models")).failure
        return failure is None or not failure.unavailable

    def _cannot_probe(self, reply: Capture) -> ConfigError:
        said = shortened(reply.failure.message, 300) if reply.failure else "its reply is not a chat completion"
        if reply.status in (401, 403):
            problem = "refused the key" if self.api_key else "needs a key; give it with --api-key"
            return ConfigError(f"the server {problem} (it said: {said})")
        if reply.failure and not reply.failure.quotes:
            return ConfigError(said.replace("upstream 'server'", "the server"))
        if self._models and self.model not in self._models and reply.status in (400, 404):
            listed = shortened(", ".join(self._models), 300)
            return ConfigError(f"the server does not know the model {self.model!r}; it lists {listed}")
        return ConfigError(f"the server gives no answer for the model {self.model!r} (status {reply.status}: {said})")


def _version(capture: Capture) -> str:
    return shortened(as_text((jsonio.read_object(capture.body.decode(errors="replace")) or {}).get("version")), 80)
