"""The config's keys and their defaults. `config.example.toml` explains each."""

import fnmatch
from dataclasses import dataclass
from functools import cached_property
from typing import Annotated, Any, Literal

from msgspec import Meta, Struct

from proxy.config.endpoint import SECRET_NAME, Endpoint
from proxy.core.apis import Api
from proxy.core.limits import Limits
from proxy.core.profiles import PROFILES, Policy
from proxy.core.request import Rewrite

_Seconds = Annotated[float, Meta(ge=0, le=10**7)]
_Timeout = Annotated[float, Meta(gt=0, le=10**7)]
_Name = Annotated[str, Meta(min_length=1)]


class Server(Struct, frozen=True):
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
    record: str = ""
    record_only: Literal["all", "faults"] = "all"
    record_max_mb: Annotated[float, Meta(gt=0, le=10**9)] = 500


class UpstreamTable(Struct, frozen=True):
    url: str
    models: tuple[_Name, ...] | None = None
    aliases: dict[str, _Name] = {}
    profile: Annotated[str, Meta(extra={"choices": tuple(PROFILES)})] = "auto"
    api: Api | None = None
    api_key: str = ""
    headers: dict[str, str] = {}
    connect_timeout_seconds: _Timeout = 10
    idle_timeout_seconds: _Timeout = 3600
    fallback: str | None = None
    request: Rewrite = Rewrite()
    rules: dict[str, Any] = {}


@dataclass(frozen=True, eq=False)
class Upstream:
    name: str
    table: UpstreamTable
    endpoint: Endpoint
    policy: Policy

    def __str__(self) -> str:
        return f"upstream {self.name!r} ({self.endpoint.base})"

    @cached_property
    def headers(self) -> dict[str, str]:
        """Sent with every request, in place of the client's of the same name."""
        key = self.table.api_key.strip()
        authorization = f"Bearer {key}" if key else self.endpoint.basic_auth
        own = {name.lower(): value.strip() for name, value in self.table.headers.items()}
        return {"authorization": authorization, **own} if authorization else own

    @cached_property
    def secrets(self) -> list[str]:
        """The keys that the proxy adds to a request."""
        values = [value for name, value in self.headers.items() if SECRET_NAME.search(name)]
        return [value.rpartition(" ")[2] for value in values if value] + self.endpoint.query_secrets

    def names(self, model: str) -> bool:
        globs = self.table.models or ()
        return model in self.table.aliases or model in globs or any(fnmatch.fnmatchcase(model, glob) for glob in globs)

    def real_name(self, model: str) -> str:
        return self.table.aliases.get(model, model)


@dataclass(frozen=True)
class Config:
    server: Server
    limits: Limits
    upstreams: dict[str, Upstream]

    @cached_property
    def first(self) -> Upstream:
        return next(iter(self.upstreams.values()))

    @cached_property
    def routes_by_model(self) -> bool:
        return len(self.upstreams) > 1 or bool(self.first.table.aliases)

    def with_fallbacks(self, upstream: Upstream) -> list[Upstream]:
        chain = [upstream]
        while (name := chain[-1].table.fallback) and self.upstreams[name] not in chain:
            chain.append(self.upstreams[name])
        return chain
