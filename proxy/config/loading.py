"""From a TOML file and the command line's overrides to a `Config`."""

import importlib.util
import json
import os
import re
import tomllib
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import msgspec

from proxy.config import checking
from proxy.config.checking import ConfigError, join
from proxy.config.endpoint import Endpoint
from proxy.config.layers import PER_MODEL_KEYS, layered
from proxy.config.schema import Config, ServerTable, Upstream, UpstreamTable
from proxy.core.mends import MENDS
from proxy.core.mends.modes import MendMode, mends_from_config
from proxy.core.model.limits import Limits
from proxy.core.rules import RULES
from proxy.core.rules.selection import RuleSetting, rules_from_config
from proxy.core.servers.policy import Policy
from proxy.core.text.jsonio import Json, as_object

_SECTIONS = ("server", "limits", "upstreams")
_MAX_FILE_BYTES = 2**22
_HEADER_NAME = re.compile(r"[!#$%&'*+.^_`|~0-9A-Za-z-]+")
_UNPRINTABLE = re.compile(r"[^\x20-\x7e]")
_ORIGIN = re.compile(r"\*|null|[a-z][a-z0-9+.-]*://[^/\s*]+")
_HUB_NAME = re.compile(r"\w[\w.-]*(/[\w.-]+)?")


@dataclass(frozen=True)
class Source:
    """Where the config comes from, kept so that it can be read again."""

    file: Path | None = None
    upstream: str | None = None
    profile: str | None = None
    server: Json = field(default_factory=dict)
    responses: str | None = None
    rules: Json = field(default_factory=dict)

    def load(self) -> Config:
        try:
            document = checking.expand(_read(self.file), "", os.environ) if self.file else {}
            return build(self._overridden(document), self.file.parent if self.file else Path())
        except ConfigError as error:
            raise ConfigError(f"{self.file}: {error}" if self.file else str(error)) from None

    def _overridden(self, document: Json) -> Json:
        server = checking.table(document.get("server", {}), "server") | self.server
        upstreams = checking.table(document.get("upstreams", {}), "upstreams")
        if self.upstream:
            if len(upstreams) > 1:
                raise ConfigError(
                    "--upstream or SSEFIX_UPSTREAM gives one URL, but this file has several upstreams"
                )
            name = next(iter(upstreams), "default")
            upstreams = {name: as_object(upstreams.get(name)) | {"url": self.upstream}}
        given = {"profile": self.profile, "responses": self.responses, "rules": self.rules}
        if flags := {key: value for key, value in given.items() if value}:
            upstreams = {
                name: layered(as_object(table), flags) for name, table in upstreams.items()
            }
        return document | {"server": server, "upstreams": upstreams}


def build(document: Json, folder: Path = Path()) -> Config:
    """`folder` is where relative paths start."""
    checking.table(document, "", _SECTIONS, "section")
    tables = checking.table(document.get("upstreams", {}), "upstreams")
    if not tables:
        raise ConfigError(
            'upstreams: there is none; add a table [upstreams.NAME] with url = "http://localhost:8080"'
        )
    upstreams = {name: _upstream(name, table, folder) for name, table in tables.items()}
    for name, upstream in upstreams.items():
        fallback, path = upstream.table.fallback, join(join("upstreams", name), "fallback")
        if fallback == name:
            raise ConfigError(f"{path}: an upstream cannot be its own fallback")
        if fallback is not None and fallback not in upstreams:
            raise checking.unknown(path, "upstream", fallback, upstreams)
    limits = checking.struct(Limits, document.get("limits", {}), "limits")
    return Config(_server(document.get("server", {}), folder), limits, upstreams)


def _read(file: Path) -> Json:
    try:
        with file.open("rb") as opened:
            data = opened.read(_MAX_FILE_BYTES + 1)
        if len(data) > _MAX_FILE_BYTES:
            raise ConfigError(
                f"the file is larger than {_MAX_FILE_BYTES >> 20} MiB, so it is hardly a config"
            )
        text = re.sub(r"\r+\n?", "\n", data.decode(json.detect_encoding(data)))
    except OSError as error:
        raise ConfigError(f"cannot read the file: {error.strerror}") from None
    except UnicodeDecodeError as error:
        raise ConfigError(
            f"line {error.object.count(10, 0, error.start) + 1} is not UTF-8; save it as UTF-8"
        ) from None
    try:
        return tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        raise ConfigError(f"not valid TOML: {error}{_toml_hint(text, str(error))}") from None
    except RecursionError:
        raise ConfigError("not valid TOML: it is nested too deeply") from None


def _toml_hint(text: str, error: str) -> str:
    number = re.search(r"line (\d+)", error)
    line = text.split("\n")[int(number[1]) - 1] if number else text.rstrip().rpartition("\n")[2]
    hints = {
        r"[“”‘’]": 'the line has curly quotes; use straight ones (")',
        r"[\u00a0\u200b\ufeff]": "the line has an invisible or non-breaking space; use a plain one",
        r'"[^"]*\\': "in a path, use / or put it in single quotes",
        r"=\s*(True|False|TRUE|FALSE)\b": "write true and false in lower case",
        r"=\s*(?!true|false)[A-Za-z$]": "a string needs quotes",
        r"^\s*[\w.-]+\s*:": "write key = value, not key: value",
    }
    return next((f"; {hint}" for sign, hint in hints.items() if re.search(sign, line)), "")


def _server(value: Any, folder: Path) -> ServerTable:
    server = checking.struct(ServerTable, value, "server")
    keys = tuple(key.strip() for key in server.api_keys)
    if "" in keys:
        raise ConfigError(f"server.api_keys[{keys.index('')}]: the key is empty")
    origins = tuple(origin.strip().rstrip("/").lower() for origin in server.cors_origins)
    for origin in origins:
        if not _ORIGIN.fullmatch(origin):
            raise ConfigError(
                f'server.cors_origins: {origin!r} is not an origin such as "https://chat.example.com"'
            )
    record = server.record and str(folder / os.path.expanduser(server.record))
    host = server.host.strip().strip("[]")
    return msgspec.structs.replace(
        server, host=host, api_keys=keys, cors_origins=origins, record=record
    )


def _upstream(name: str, value: Any, folder: Path) -> Upstream:
    path = join("upstreams", name)
    if not isinstance(value, dict):
        raise ConfigError(
            f"{path}: expected a table; each upstream has a name, as in [upstreams.local]"
        )
    upstream = _settings(name, value, path, folder)
    for glob, table in value.get("per_model", {}).items():
        where = join(f"{path}.per_model", glob)
        if glob in PER_MODEL_KEYS:
            raise ConfigError(
                f'{where}: the name of the model is missing, as in per_model."qwen3*".{glob}'
            )
        _check_misplaced(checking.table(table, where), where)
        if any(
            key not in PER_MODEL_KEYS and as_object(each).keys() & PER_MODEL_KEYS
            for key, each in table.items()
        ):
            raise ConfigError(f"{where}: {checking.QUOTE_DOTS}")
        upstream.variants[glob] = _settings(
            name, layered(value, checking.table(table, where, PER_MODEL_KEYS)), where, folder, glob
        )
    return upstream


def _check_misplaced(value: Json, path: str) -> None:
    for key, member in value.items():
        if key in RULES or key in MENDS:
            kind = "rule" if key in RULES else "mend"
            raise ConfigError(f"{join(path, key)}: this is a {kind}; write {kind}s.{key}")
        if isinstance(member, dict) and "url" in member and "url" not in value:
            raise ConfigError(f"{join(path, key)}: {checking.QUOTE_DOTS}")


def _settings(name: str, value: Json, path: str, folder: Path, glob: str = "") -> Upstream:
    _check_misplaced(value, path)
    table = checking.struct(UpstreamTable, value, path)
    try:
        endpoint = Endpoint.parse(table.url)
    except ValueError as error:
        raise ConfigError(f"{path}.url: {error}") from None
    if _UNPRINTABLE.search(table.api_key.strip()):
        raise ConfigError(f"{path}.api_key: it has a character that an HTTP header cannot carry")
    for header, text in table.headers.items():
        if not _HEADER_NAME.fullmatch(header) or _UNPRINTABLE.search(text.strip()):
            raise ConfigError(
                f"{join(path + '.headers', header)}: it has a character that an HTTP header cannot carry"
            )
    if "stream" in (*table.request.drop, *table.request.default, *table.request.set):
        raise ConfigError(
            f'{path}.request: "stream" is the client\'s choice; use api = "openai-unstreamed" instead'
        )
    rules = rule_choices(value.get("rules", {}), f"{path}.rules", folder)
    mends = mend_choices(value.get("mends", {}), f"{path}.mends")
    modes = {} if table.responses == "auto" else {"responses": table.responses}
    policy = Policy(table.profile, table.api, rules, mends, modes)
    return Upstream.of(name, table, endpoint, policy, glob)


def mend_choices(value: Any, path: str) -> dict[str, MendMode]:
    if not isinstance(value, dict):
        return mends_from_config(checking.convert(value, bool, path))
    choices = checking.table(value, path, MENDS, "mend").items()
    return mends_from_config(
        {name: checking.convert(choice, bool, join(path, name)) for name, choice in choices}
    )


def rule_choices(value: Any, path: str, folder: Path | None = None) -> dict[str, RuleSetting]:
    """Without `folder`, a tokenizer is not looked for."""
    choices: dict[str, bool | Json] = {}
    for name, choice in checking.table(value, path, RULES, "rule").items():
        if isinstance(choice, dict):
            options = checking.struct(RULES[name].Options, choice, join(path, name))
            chosen = {key: getattr(options, key) for key in choice}
            if folder and "tokenizer" in chosen:
                chosen["tokenizer"] = _tokenizer(
                    chosen["tokenizer"], f"{path}.{name}.tokenizer", folder
                )
            choices[name] = chosen
        else:
            try:
                choices[name] = checking.convert(choice, bool, path)
            except ConfigError:
                raise ConfigError(
                    f"{path}.{name}: expected true, false or a table of options"
                ) from None
    return rules_from_config(choices)


def _tokenizer(name: str, path: str, folder: Path) -> str:
    if name in ("words", "upstream"):
        return name
    if name.lower().rstrip("s") in ("word", "upstream"):
        raise checking.unknown(path, "tokenizer", name, ("words", "upstream"))
    file = folder / os.path.expanduser(name)
    file = file / "tokenizer.json" if file.is_dir() else file
    if not file.is_file() and (name.endswith(".json") or not _HUB_NAME.fullmatch(name)):
        raise ConfigError(f"{path}: there is no file {file}")
    if importlib.util.find_spec("tokenizers") is None:
        raise ConfigError(
            f"{path}: this needs the tokenizers extra; in the checkout, run: pip install '.[tokenizers]'"
        )
    return str(file.absolute()) if file.is_file() else name
