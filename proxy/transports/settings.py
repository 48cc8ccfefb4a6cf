"""A transport's keywords, and what its requests share."""

import dataclasses
from collections.abc import Mapping
from pathlib import Path
from typing import Any, TypedDict

import httpx

from proxy.config import checking
from proxy.config.checking import ConfigError
from proxy.config.endpoint import Endpoint
from proxy.config.schema import Upstream
from proxy.config.tunnel import Tunnel
from proxy.config.upstreams import build_upstream
from proxy.core.clients.store import Store
from proxy.core.model.limits import Limits
from proxy.core.model.upstream_call import ServerApi
from proxy.core.servers.policy import BridgeMode
from proxy.core.session.memory import Memory
from proxy.serving.services.tokenizers import Tokenizers

# httpx's default of 100 connections would hold up the streams of a busy program.
DEFAULT_LIMITS = httpx.Limits(max_connections=None, max_keepalive_connections=100)

_ROUTING_KEYS = ("url", "models", "fallback")
_PATH = "settings"  # what messages call the keywords


class TransportSettings(TypedDict, total=False):
    """The keys of an upstream's table in the config, and the table [limits]."""

    profile: str
    api: ServerApi
    responses: BridgeMode
    messages: BridgeMode
    rules: Mapping[str, bool | Mapping[str, Any]]
    mends: bool | Mapping[str, bool]
    request: Mapping[str, Any]
    per_model: Mapping[str, Mapping[str, Any]]
    aliases: Mapping[str, str]
    api_key: str
    headers: Mapping[str, str]
    proxy: str
    socket: str | Path
    connect_timeout_seconds: float
    idle_timeout_seconds: float
    limits: Mapping[str, int]


class TransportState:
    """The checked settings of one transport, with what it has learnt and stored."""

    def __init__(self, settings: Mapping[str, Any], wraps_a_transport: bool) -> None:
        table = {key: _as_in_toml(value) for key, value in settings.items() if value is not None}
        for key in _ROUTING_KEYS:
            if key in table:
                reason = "each request goes to its own URL; use create_app to route"
                raise ConfigError(f"{_PATH}.{key}: a transport has none, since {reason}")
        checking.table(table, _PATH, TransportSettings.__annotations__)
        self.limits = checking.struct(Limits, table.pop("limits", {}), f"{_PATH}.limits")
        self._upstream = build_upstream("", table | {"url": "unknown"}, _PATH, Path())
        if wraps_a_transport and self._upstream.tunnel:
            cure = "set it on the transport that you give"
            raise ConfigError(f"{_PATH}: proxy or socket is for the default transport; {cure}")

        self.tunnel = self._upstream.tunnel or Tunnel()
        # Without this setting, the client's own timeout holds.
        self.connect_seconds: float | None = table.get("connect_timeout_seconds")
        self.memory = Memory()
        self.store = Store()
        self.tokenizers = Tokenizers()
        self.tokenizers.preload([self._upstream])

    def upstream_at(self, base_url: httpx.URL, model: str) -> Upstream:
        """Each base URL is an upstream of its own, so one transport can serve several servers."""
        base = str(base_url).rstrip("/")
        return dataclasses.replace(
            self._upstream.for_model(model), name=base, address=base, endpoint=Endpoint(base)
        )


def _as_in_toml(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {key: _as_in_toml(member) for key, member in value.items()}
    if isinstance(value, list | tuple):
        return [_as_in_toml(member) for member in value]
    if isinstance(value, Path):
        return str(value)
    return value
