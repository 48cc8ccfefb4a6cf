"""The doctor's I/O: identifies the server, probes it, and probes it again through the cures."""

import asyncio
import re
from collections.abc import Callable
from dataclasses import replace

from proxy.commands.asking import ask, upstream_at
from proxy.commands.doctor import evidence, identity, refusals
from proxy.commands.doctor.diagnosis import diagnose
from proxy.commands.doctor.findings import Diagnosis, Verdict
from proxy.commands.doctor.probes import PROBES, RISKY_PROBE, SAFE_PROBES, Probe, Topic
from proxy.commands.doctor.rounds import Round
from proxy.config.checking import ConfigError
from proxy.config.loading import build
from proxy.config.schema import Upstream
from proxy.core.mends.mender import MAX_ROUNDS
from proxy.core.model.failure import Failure
from proxy.core.model.request import ChatRequest
from proxy.core.model.server_kind import ServerKind
from proxy.core.model.upstream_call import CHAT_PATH
from proxy.core.servers import ollama_context
from proxy.core.servers.recognition import MODELS_PATH
from proxy.core.text.jsonio import Json
from proxy.recording.exchange import Capture, Exchange
from proxy.serving.http import header_lists
from proxy.serving.http.upstream import UpstreamClient
from proxy.serving.server import running_proxy
from proxy.serving.services.catalog import fetch_listing

# There are two rounds, in which each topic is asked up to three times. Two tries may be streamed,
# and the proxy may ask for an empty stream by two more routes.
_MAX_REQUESTS_PER_TOPIC = 2 * 3 + 2 * 2
_MAX_REFUSAL_REQUESTS = (1 + MAX_ROUNDS) * len(refusals.REQUESTS)
_MAX_CHAT_REQUESTS = _MAX_REQUESTS_PER_TOPIC * len(Topic) + _MAX_REFUSAL_REQUESTS
_MIN_CHAT_REQUESTS = len(PROBES) + len(refusals.REQUESTS)

_LOOKUP_SECONDS = 5
_TIME_TO_DIE_SECONDS = 0.5
_KEY_REFUSED = (401, 403)
_NOT_FOR_CHAT = re.compile(
    r"embed|rerank|whisper|tts|dall-e|diffusion|moderation|\bbge\b|minilm", re.IGNORECASE
)


class Checkup:
    """One run of the doctor. After `run`, its attributes hold the results."""

    def __init__(
        self, url: str, api_key: str, model: str, timeout: float, progress: Callable[[str], None]
    ) -> None:
        """If `model` is empty, the first chat model that the server lists is taken."""
        self.api_key = api_key
        self.model = model
        self.server: str = ServerKind.UNKNOWN.value
        self.diagnosis = Diagnosis()
        self.context_length: int | None = None  # known only of Ollama
        self._url = url
        self._timeout = timeout
        self._progress = progress
        self._listed_models: list[str] = []

    @property
    def not_probed(self) -> list[str]:
        """The server's other chat models."""
        probed = (self.model, f"{self.model}:latest")
        return [name for name in self._chat_models if name not in probed]

    @property
    def settings(self) -> Json:
        return self._scoped_to_model(self.diagnosis.settings)

    @property
    def _chat_models(self) -> list[str]:
        return [name for name in self._listed_models if not _NOT_FOR_CHAT.search(name)]

    async def run(self) -> None:
        """Raises `ConfigError` if the server cannot be probed."""
        self._upstream = upstream_at(self._url, self.api_key)
        self._client = UpstreamClient()
        try:
            await self._choose_model()
            await self._identify()
            base_url = self._upstream.endpoint.base
            self._progress(f"Probing {self.server} at {base_url}, model {self.model}.")
            self._progress(
                f"This makes {_MIN_CHAT_REQUESTS} short chat requests, and at most"
                f" {_MAX_CHAT_REQUESTS} if answers differ or there is a repair to try."
            )
            await self._examine()
            await self._find_context()
        finally:
            await self._client.close()

    async def _choose_model(self) -> None:
        listing = await fetch_listing(
            self._client, self._upstream, header_lists.own(self._upstream)
        )
        failure = listing.failure
        if failure and (failure.status in _KEY_REFUSED or failure.code == "upstream_unreachable"):
            raise self._cannot_probe(Capture(failure.status, failure=failure))
        self._listed_models = [model["id"] for model in listing.models]
        if not self.model and self._chat_models:
            self.model = self._chat_models[0]
        if self.model:
            return
        if failure:
            raise ConfigError(
                f"cannot list the server's models ({_reason(failure)});"
                " if it is ready, name one with --model"
            )
        base_url = self._upstream.endpoint.base
        raise ConfigError(f"the server at {base_url} lists no chat model; name one with --model")

    async def _identify(self) -> None:
        pages = await asyncio.gather(*map(self._look_up, identity.PAGES))
        self.server = identity.name_server(dict(zip(identity.PAGES, pages, strict=True)))

    async def _find_context(self) -> None:
        """After the probes, which have loaded the model."""
        if self.server.startswith(ServerKind.OLLAMA.value):
            page = await self._look_up(ollama_context.LOADED_MODELS_PATH)
            self.context_length = ollama_context.context_in(page.body, self.model)

    async def _examine(self) -> None:
        direct = self._new_round(self._upstream, "directly")
        await self._probe_directly(direct, SAFE_PROBES)
        refused = Diagnosis()
        if not direct.crashed_by:
            refused = await refusals.probe_refusals(self.model, self._send_refusal_probe)

        # The granite profile keeps the risky probe from the server. So it is tried now, before
        # that probe can kill the server.
        proxied = None
        early_settings = diagnose(direct).settings
        if early_settings.get("profile") == "granite" and not direct.crashed_by:
            proxied = await self._probe_through_proxy(early_settings)

        await self._probe_directly(direct, [RISKY_PROBE])
        diagnosis = diagnose(direct)
        if diagnosis.unanswered and not diagnosis.findings:
            raise ConfigError(f"the server did not answer every probe; {diagnosis.unanswered[0]}")
        if proxied is None and diagnosis.findings and not direct.crashed_by:
            proxied = await self._probe_through_proxy(diagnosis.settings)
        if proxied is not None:
            _judge_cures(diagnosis, proxied)

        diagnosis.findings.update(refused.findings)
        diagnosis.routine.update(refused.routine)
        diagnosis.routine.difference_update(diagnosis.findings)
        diagnosis.could_not_tell.extend(refused.could_not_tell)
        self.diagnosis = diagnosis

    async def _probe_directly(self, direct: Round, probes: list[Probe]) -> None:
        for probe in probes:
            if direct.crashed_by:
                return
            await direct.run(probe)
            self._give_up_if_silent(direct, probe)

    def _give_up_if_silent(self, direct: Round, latest: Probe) -> None:
        if any(exchange.as_received().chunks for exchange in direct.exchanges.values()):
            return
        exchange = direct.exchanges[latest]
        reply = replace(exchange.replies[0], failure=exchange.as_received().failure)
        is_hopeless = direct.crashed_by or reply.status in (None, *_KEY_REFUSED, 404)
        # Otherwise a server that fails unstreamed gets the chance to stream.
        if is_hopeless or latest.stream:
            raise self._cannot_probe(reply)

    async def _probe_through_proxy(self, settings: Json) -> Round:
        table = {"url": self._url, "api_key": self.api_key, **self._scoped_to_model(settings)}
        config = build({"server": {"port": 0, "drain_seconds": 0}, "upstreams": {"server": table}})
        async with running_proxy(config) as (_, url):
            proxied = self._new_round(upstream_at(url), "through ssefix")
            for probe in PROBES:
                if proxied.crashed_by:
                    break
                await proxied.run(probe)
        return proxied

    def _scoped_to_model(self, settings: Json) -> Json:
        """Moves one model's settings under `per_model`: they may leave another's answers blank."""
        if not self.not_probed:
            return settings
        shared: Json = {}
        for_model = {}
        for key, value in settings.items():
            if key == "rules" or value == "granite":
                for_model[key] = value
            else:
                shared[key] = value
        if for_model:
            shared["per_model"] = {self.model: for_model}
        return shared

    def _new_round(self, upstream: Upstream, route: str) -> Round:
        async def send(probe: Probe, again: bool) -> Exchange:
            line = f"  {PROBES.index(probe) + 1:>2}/{len(PROBES)} {route}: {probe}"
            if again:
                line += ", again"
            self._progress(line)
            return await self._chat(upstream, probe.body(self.model))

        return Round(send, self._is_alive)

    async def _send_refusal_probe(self, topic: str, body: Json) -> Exchange:
        self._progress(f"        directly: {topic}")
        return await self._chat(self._upstream, body)

    async def _chat(self, upstream: Upstream, body: Json) -> Exchange:
        reply = await ask(self._client, upstream, CHAT_PATH, body, self._timeout)
        return Exchange(ChatRequest(body), [reply])

    async def _look_up(self, path: str) -> Capture:
        return await ask(self._client, self._upstream, path, None, _LOOKUP_SECONDS)

    async def _is_alive(self) -> bool:
        await asyncio.sleep(_TIME_TO_DIE_SECONDS)
        reply = await self._look_up(MODELS_PATH)
        return reply.failure is None or not reply.failure.unavailable

    def _cannot_probe(self, reply: Capture) -> ConfigError:
        reason = "its reply is not a chat completion"
        if reply.failure:
            reason = _reason(reply.failure)
        if reply.status in _KEY_REFUSED and self.api_key:
            return ConfigError(f"the server refused the key (it said: {reason})")
        if reply.status in _KEY_REFUSED:
            return ConfigError(
                f"the server needs a key; give it with --api-key (it said: {reason})"
            )
        if reply.failure and not reply.failure.quotes:
            return ConfigError(reason)  # ssefix's own message says it all

        model = f"the model {self.model!r}"
        is_unlisted = self._listed_models and self.model not in self._listed_models
        if is_unlisted and reply.status in (400, 404):
            listed = evidence.line(", ".join(self._listed_models))
            return ConfigError(f"the server does not know {model}; it lists {listed}")
        answer = f"status {reply.status}: {reason}"
        return ConfigError(f"the server gives no answer for {model} ({answer})")


def _judge_cures(diagnosis: Diagnosis, proxied: Round) -> None:
    """A fault is cured if its probe was answered through the proxy, and the fault is gone."""
    remaining = diagnose(proxied).findings
    answered = set()
    for probe, exchange in proxied.exchanges.items():
        if not exchange.as_received().failure:
            answered.add(str(probe))
    for fault, finding in diagnosis.findings.items():
        if finding.probe in answered and fault not in remaining:
            finding.verdict = Verdict.CURED
        else:
            finding.verdict = Verdict.NOT_CURED


def _reason(failure: Failure) -> str:
    """Its message, without the name that `upstream_at` made up for the server."""
    return evidence.line(failure.message.replace("upstream 'server'", "the server"))
