"""What the proxy knows under one config. A reload starts afresh."""

from proxy.config.schema import Config
from proxy.core.session.memory import Memory
from proxy.serving.http.upstream import UpstreamClient
from proxy.serving.services.catalog import Catalog
from proxy.serving.telemetry.recorder import Recorder


class ConfigState:
    """What requests share until the next reload."""

    def __init__(self, config: Config, client: UpstreamClient) -> None:
        self.catalog = Catalog(config, client)
        self.memory = Memory()
        self.recorder = Recorder(config.server) if config.server.record else None
