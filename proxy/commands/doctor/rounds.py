"""One round of probes, at the server or through a proxy, with the second tries that keep chance from a verdict."""

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field

from proxy.commands.doctor.probes import Probe
from proxy.recording.exchange import Exchange
from proxy.recording.transcript import Transcript

_PAUSE_SECONDS = 1


@dataclass
class Round:
    ask: Callable[[Probe, bool], Awaitable[Exchange]]  # the flag marks a second try
    is_alive: Callable[[], Awaitable[bool]]
    exchanges: dict[Probe, Exchange] = field(default_factory=dict)
    steady: set[str] = field(
        default_factory=set
    )  # topics whose unstreamed answer was the same twice
    crashed_by: Probe | None = None
    _tried_again: set[str] = field(default_factory=set)  # once for each topic

    async def run(self, probe: Probe) -> None:
        reply = await self._ask(probe)
        if self.crashed_by or probe.topic in self._tried_again:
            return
        if reply.failure and reply.failure.code != "upstream_timeout":
            self._tried_again.add(probe.topic)
            await asyncio.sleep(_PAUSE_SECONDS)
            await self._ask(probe, again=True)
        elif probe.stream and not reply.failure:
            await self._confirm(probe._replace(stream=False), reply)

    async def _ask(self, probe: Probe, again: bool = False) -> Transcript:
        self.exchanges[probe] = await self.ask(probe, again)
        reply = self.exchanges[probe].as_received()
        if reply.failure and not await self.is_alive():
            self.crashed_by = probe
        return reply

    async def _confirm(self, unstreamed: Probe, streamed: Transcript) -> None:
        """Even at temperature 0, a prompt's first answer often differs from those that come from its cache."""
        first = self.exchanges[unstreamed].as_received()
        if first.failure or _said(first) == _said(streamed):
            return
        again = await self.ask(unstreamed, True)
        if not (second := again.as_received()).failure:
            self.exchanges[unstreamed] = again
            self.steady |= {unstreamed.topic} if _said(second) == _said(first) else set()


def _said(reply: Transcript) -> tuple[str, str]:
    return reply.content, reply.reasoning
