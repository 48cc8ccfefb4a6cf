"""What the proxy knows under one config. A reload starts afresh."""

from proxy.config.schema import Config
from proxy.core.memory import Memory
from proxy.serving.catalog import Catalog
from proxy.serving.recorder import Recorder
from proxy.serving.responses_routes import ResponsesRoutes
from proxy.serving.upstream import UpstreamClient


class ConfigState:
    def __init__(self, config: Config, client: UpstreamClient) -> None:
        self.catalog = Catalog(config, client)
        self.memory = Memory()
        self.responses_routes = ResponsesRoutes(client)
        self.recorder = Recorder(config.server) if config.server.record else None
