"""One round of probes, at the server or through a proxy, with second tries to rule out chance."""

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from typing import Protocol

from proxy.commands.doctor.probes import Probe, Topic
from proxy.recording.exchange import Exchange
from proxy.recording.transcript import Transcript

_PAUSE_SECONDS = 1


class ProbeSender(Protocol):
    async def __call__(self, probe: Probe, again: bool) -> Exchange: ...


@dataclass
class Round:
    """One pass of the probes, directly or through the proxy."""

    send: ProbeSender
    is_alive: Callable[[], Awaitable[bool]]
    exchanges: dict[Probe, Exchange] = field(default_factory=dict)
    steady: set[Topic] = field(default_factory=set)  # the unstreamed answer was the same twice
    crashed_by: Probe | None = None
    _retried: set[Topic] = field(default_factory=set)  # each gets one retry after a failure

    async def run(self, probe: Probe) -> None:
        reply = await self._ask(probe, again=False)
        if self.crashed_by or probe.topic in self._retried:
            return
        if reply.failure and reply.failure.code != "upstream_timeout":
            self._retried.add(probe.topic)
            await asyncio.sleep(_PAUSE_SECONDS)
            await self._ask(probe, again=True)
        elif probe.stream and not reply.failure:
            await self._confirm_difference(probe.unstreamed, reply)

    async def _ask(self, probe: Probe, again: bool) -> Transcript:
        exchange = await self.send(probe, again)
        self.exchanges[probe] = exchange
        reply = exchange.as_received()
        if reply.failure and not await self.is_alive():
            self.crashed_by = probe
        return reply

    async def _confirm_difference(self, unstreamed: Probe, streamed: Transcript) -> None:
        """Asks unstreamed once more, if the two answers differ.

        Even at temperature 0, a prompt's first answer often differs from the later ones, for which
        the server has the prompt in its cache.
        """
        first = self.exchanges[unstreamed].as_received()
        if first.failure or _have_same_text(first, streamed):
            return
        exchange = await self.send(unstreamed, again=True)
        second = exchange.as_received()
        if second.failure:
            return
        self.exchanges[unstreamed] = exchange
        if _have_same_text(first, second):
            self.steady.add(unstreamed.topic)


def _have_same_text(one: Transcript, other: Transcript) -> bool:
    return one.content == other.content and one.reasoning == other.reasoning
