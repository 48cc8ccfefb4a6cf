"""The config's keys and their defaults. `config.example.toml` explains each."""

import fnmatch
import hashlib
from dataclasses import dataclass, field
from functools import cached_property
from typing import Annotated, Any, Literal

from msgspec import Meta, Struct

from proxy.config.endpoint import Endpoint
from proxy.config.tunnel import Tunnel
from proxy.core.model.limits import Limits
from proxy.core.model.request import Rewrite
from proxy.core.model.upstream_call import ServerApi
from proxy.core.servers.profiles import PROFILES
from proxy.core.servers.target import Target

_Seconds = Annotated[float, Meta(ge=0, le=10**7)]
_Timeout = Annotated[float, Meta(gt=0, le=10**7)]
_Name = Annotated[str, Meta(min_length=1)]

_MAX_MATCHED_NAME = 4096  # characters of a client's model name that a glob sees


class ServerTable(Struct, frozen=True, dict=True):
    """The table [server]."""

    host: _Name = "127.0.0.1"
    port: Annotated[int, Meta(ge=0, le=65535)] = 8787
    api_keys: tuple[str, ...] = ()
    cors_origins: tuple[_Name, ...] = ()
    allowed_hosts: tuple[_Name, ...] = ()
    heartbeat_seconds: _Seconds = 15
    first_heartbeat_seconds: _Seconds = 45
    drain_seconds: _Seconds = 8
    stalled_client_seconds: _Timeout = 60
    log_format: Literal["text", "json"] = "text"
    inspect: bool = False
    record: str = ""
    record_only: Literal["all", "faults"] = "all"
    record_max_mb: Annotated[float, Meta(gt=0, le=10**9)] = 500

    @cached_property
    def api_key_digests(self) -> frozenset[bytes]:
        return frozenset(hashlib.sha256(key.encode()).digest() for key in self.api_keys)


class UpstreamTable(Struct, frozen=True):
    """A table [upstreams.NAME]. It also takes a key for each client API that has a bridge."""

    url: str
    models: tuple[_Name, ...] | None = None
    aliases: dict[str, _Name] = {}
    profile: Annotated[str, Meta(extra={"choices": tuple(PROFILES)})] = "auto"
    api: ServerApi | None = None
    api_key: str = ""
    headers: dict[str, str] = {}
    proxy: str = ""
    socket: str = ""
    connect_timeout_seconds: _Timeout = 10
    idle_timeout_seconds: _Timeout = 3600
    fallback: str | None = None
    request: Rewrite = Rewrite()
    rules: dict[str, Any] = {}
    mends: Any = {}
    per_model: dict[str, Any] = {}


@dataclass(frozen=True, eq=False, kw_only=True)
class Upstream(Target):
    """A `Target`, with all that it takes to reach it over HTTP."""

    table: UpstreamTable
    endpoint: Endpoint
    tunnel: Tunnel | None  # None for a direct connection
    headers: dict[str, str]  # sent with every request, in place of the client's of the same name
    variants: dict[str, "Upstream"] = field(default_factory=dict)  # by their `per_model` globs

    def for_model(self, model: str) -> "Upstream":
        """A glob may fit the client's name or the server's. As in Ollama, ":latest" is optional."""
        if not self.variants:
            return self
        model = model[:_MAX_MATCHED_NAME]
        names = []
        for name in (model, self.real_name(model)):
            name = name.removesuffix(":latest")
            names.append(name)
            if ":" not in name:
                names.append(f"{name}:latest")
        for glob, variant in self.variants.items():
            if glob in names or fnmatch.filter(names, glob):
                return variant
        return self

    def names(self, model: str) -> bool:
        """Whether `models` or `aliases` has this model."""
        model = model[:_MAX_MATCHED_NAME]
        globs = self.table.models or ()
        if model in self.aliases or model in globs:
            return True
        return any(fnmatch.fnmatchcase(model, glob) for glob in globs)


@dataclass(frozen=True)
class Config:
    server: ServerTable
    limits: Limits
    upstreams: dict[str, Upstream]

    @cached_property
    def first(self) -> Upstream:
        return next(iter(self.upstreams.values()))

    @cached_property
    def routes_by_model(self) -> bool:
        return len(self.upstreams) > 1 or bool(self.first.table.aliases)

    def chain(self, upstream: Upstream, model: str) -> list[Upstream]:
        """The upstream and then its fallbacks, each with its settings for this model."""
        chain = [upstream]
        while chain[-1].table.fallback:
            fallback = self.upstreams[chain[-1].table.fallback]
            if fallback in chain:
                break
            chain.append(fallback)
        return [each.for_model(model) for each in chain]
