"""From a TOML file and the command line's overrides to a `Config`."""

import os
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import msgspec

from proxy.config import checking
from proxy.config.checking import ConfigError, join
from proxy.config.layers import layered
from proxy.config.schema import Config, ServerTable, Upstream
from proxy.config.toml_file import read_document
from proxy.config.upstreams import build_upstream
from proxy.core.model.limits import Limits
from proxy.core.text.jsonio import Json, as_object

_SECTIONS = ("server", "limits", "upstreams")
_ORIGIN = re.compile(r"\*|null|[a-z][a-z0-9+.-]*://[^/\s*]+")


@dataclass(frozen=True)
class Source:
    """Where the config comes from, kept so that it can be read again."""

    file: Path | None = None
    url: str | None = None  # of the only upstream
    server: Json = field(default_factory=dict)  # laid over [server]
    upstreams: Json = field(default_factory=dict)  # laid over every upstream's table

    def load(self) -> Config:
        if self.file is None:
            return build(self._overridden({}))
        try:
            return build(self._overridden(read_document(self.file)), self.file.parent)
        except ConfigError as error:
            raise ConfigError(f"{self.file}: {error}") from None

    def _overridden(self, document: Json) -> Json:
        server = checking.table(document.get("server", {}), "server")
        tables = checking.table(document.get("upstreams", {}), "upstreams")
        if self.url and len(tables) > 1:
            raise ConfigError(
                "--upstream or SSEFIX_UPSTREAM gives one URL, but this file has several upstreams"
            )
        if self.url:
            name = next(iter(tables), "default")
            tables = {name: as_object(tables.get(name)) | {"url": self.url}}

        overrides = {key: value for key, value in self.upstreams.items() if value}
        if overrides:
            tables = {name: layered(as_object(table), overrides) for name, table in tables.items()}
        return document | {"server": server | self.server, "upstreams": tables}


def build(document: Json, folder: Path = Path()) -> Config:
    """`folder` is where relative paths start."""
    checking.table(document, "", _SECTIONS, "section")
    tables = checking.table(document.get("upstreams", {}), "upstreams")
    if not tables:
        cure = 'add a table [upstreams.NAME] with url = "http://localhost:8080"'
        raise ConfigError(f"upstreams: there is none; {cure}")
    upstreams = {}
    for name, table in tables.items():
        upstreams[name] = build_upstream(name, table, join("upstreams", name), folder)
    _check_fallbacks(upstreams)
    limits = checking.struct(Limits, document.get("limits", {}), "limits")
    return Config(_server(document.get("server", {}), folder), limits, upstreams)


def _check_fallbacks(upstreams: dict[str, Upstream]) -> None:
    for name, upstream in upstreams.items():
        fallback = upstream.table.fallback
        path = f"{join('upstreams', name)}.fallback"
        if fallback == name:
            raise ConfigError(f"{path}: an upstream cannot be its own fallback")
        if fallback is not None and fallback not in upstreams:
            raise checking.unknown(path, "upstream", fallback, upstreams)


def _server(value: Any, folder: Path) -> ServerTable:
    server = checking.struct(ServerTable, value, "server")
    keys = tuple(key.strip() for key in server.api_keys)
    if "" in keys:
        raise ConfigError(f"server.api_keys[{keys.index('')}]: the key is empty")
    origins = tuple(origin.strip().rstrip("/").lower() for origin in server.cors_origins)
    for origin in origins:
        if not _ORIGIN.fullmatch(origin):
            problem = f'{origin!r} is not an origin such as "https://chat.example.com"'
            raise ConfigError(f"server.cors_origins: {problem}")
    record = ""
    if server.record:
        record = str(folder / os.path.expanduser(server.record))
    host = server.host.strip().strip("[]")
    return msgspec.structs.replace(
        server, host=host, api_keys=keys, cors_origins=origins, record=record
    )
