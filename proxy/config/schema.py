"""The config's keys and their defaults. `config.example.toml` explains each."""

import fnmatch
import hashlib
from dataclasses import dataclass, field
from functools import cached_property
from typing import Annotated, Any, Literal

from msgspec import Meta, Struct

from proxy.config.endpoint import SECRET_NAME, Endpoint
from proxy.core.model.limits import Limits
from proxy.core.model.request import Rewrite
from proxy.core.model.upstream_call import ServerApi
from proxy.core.servers.policy import BridgeMode, Policy
from proxy.core.servers.profiles import PROFILES
from proxy.core.servers.target import Target
from proxy.core.text.secrets import Secrets

_Seconds = Annotated[float, Meta(ge=0, le=10**7)]
_Timeout = Annotated[float, Meta(gt=0, le=10**7)]
_Name = Annotated[str, Meta(min_length=1)]

_MAX_MATCHED_NAME = 4096  # characters of a client's model name that a glob sees


class ServerTable(Struct, frozen=True, dict=True):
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
    url: str
    models: tuple[_Name, ...] | None = None
    aliases: dict[str, _Name] = {}
    profile: Annotated[str, Meta(extra={"choices": tuple(PROFILES)})] = "auto"
    api: ServerApi | None = None
    responses: BridgeMode = "auto"
    api_key: str = ""
    headers: dict[str, str] = {}
    connect_timeout_seconds: _Timeout = 10
    idle_timeout_seconds: _Timeout = 3600
    fallback: str | None = None
    request: Rewrite = Rewrite()
    rules: dict[str, Any] = {}
    mends: Any = {}
    per_model: dict[str, Any] = {}


@dataclass(frozen=True, eq=False, kw_only=True)
class Upstream(Target):
    table: UpstreamTable
    endpoint: Endpoint
    headers: dict[str, str]  # sent with every request, in place of the client's of the same name
    variants: dict[str, "Upstream"] = field(
        default_factory=dict
    )  # this upstream under each `per_model` glob

    @classmethod
    def of(
        cls, name: str, table: UpstreamTable, endpoint: Endpoint, policy: Policy, glob: str = ""
    ) -> "Upstream":
        key = table.api_key.strip()
        authorization = f"Bearer {key}" if key else endpoint.basic_auth
        own = {header.lower(): value.strip() for header, value in table.headers.items()}
        headers = {"authorization": authorization, **own} if authorization else own
        keys = [
            value.rpartition(" ")[2]
            for header, value in headers.items()
            if value and SECRET_NAME.search(header)
        ]
        secrets = Secrets(keys + endpoint.query_secrets)
        known = (
            name,
            endpoint.base,
            policy,
            table.idle_timeout_seconds,
            secrets,
            table.request,
            table.aliases,
        )
        return cls(*known, glob, table=table, endpoint=endpoint, headers=headers)

    def for_model(self, model: str) -> "Upstream":
        """A glob may fit the client's name or the server's. As in Ollama, ":latest" may be left out."""
        model = model[:_MAX_MATCHED_NAME]
        plain = (
            {name.removesuffix(":latest") for name in (model, self.real_name(model))}
            if self.variants
            else set()
        )
        names = [*plain, *(f"{name}:latest" for name in plain if ":" not in name)]
        fitting = (
            each
            for glob, each in self.variants.items()
            if glob in names or fnmatch.filter(names, glob)
        )
        return next(fitting, self)

    def names(self, model: str) -> bool:
        model = model[:_MAX_MATCHED_NAME]
        globs = self.table.models or ()
        return (
            model in self.table.aliases
            or model in globs
            or any(fnmatch.fnmatchcase(model, glob) for glob in globs)
        )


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
        while (name := chain[-1].table.fallback) and self.upstreams[name] not in chain:
            chain.append(self.upstreams[name])
        return [each.for_model(model) for each in chain]
