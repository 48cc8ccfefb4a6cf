"""What all requests share, and what outlives a reload of the config."""

import asyncio
from dataclasses import dataclass, field

from proxy.core.clients.store import Store
from proxy.serving.http.alarm import Alarm
from proxy.serving.http.upstream import UpstreamClient
from proxy.serving.inspector.history import History
from proxy.serving.services.tokenizers import Tokenizers
from proxy.serving.telemetry.metrics import Metrics


@dataclass
class Drain:
    """The time that open requests get when the proxy stops."""

    alarms: set[Alarm] = field(default_factory=set)  # one for each open relay
    has_begun: bool = False
    is_over: bool = False

    def begin(self, seconds: float) -> None:
        self.has_begun = True
        asyncio.get_running_loop().call_later(seconds, self._end)

    def _end(self) -> None:
        self.is_over = True
        for alarm in self.alarms:
            alarm.ring()


@dataclass
class Services:
    """One for each app."""

    is_standalone: bool  # `ssefix serve` runs the app, and no other ASGI server
    client: UpstreamClient = field(default_factory=UpstreamClient)
    metrics: Metrics = field(default_factory=Metrics)
    tokenizers: Tokenizers = field(default_factory=Tokenizers)
    drain: Drain = field(default_factory=Drain)
    history: History = field(default_factory=History)
    store: Store = field(default_factory=Store)
