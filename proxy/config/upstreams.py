"""Checks one upstream's table, and makes an `Upstream` of it."""

import importlib.util
import os
import re
from pathlib import Path
from typing import Any

from proxy.config import checking
from proxy.config.checking import ConfigError, join
from proxy.config.endpoint import SECRET_NAME, Endpoint
from proxy.config.layers import PER_MODEL_KEYS, layered
from proxy.config.schema import Upstream, UpstreamTable
from proxy.config.tunnel import read_tunnel
from proxy.core.clients import BRIDGED_APIS
from proxy.core.mends import MENDS
from proxy.core.mends.modes import MendMode, mends_from_config
from proxy.core.rules import RULES
from proxy.core.rules.selection import RuleSetting
from proxy.core.servers.policy import BridgeMode, Policy
from proxy.core.text.jsonio import Json, as_object
from proxy.core.text.secrets import Secrets

UPSTREAM_KEYS = (*UpstreamTable.__struct_fields__, *BRIDGED_APIS)

_HEADER_NAME = re.compile(r"[!#$%&'*+.^_`|~0-9A-Za-z-]+")
_UNPRINTABLE = re.compile(r"[^\x20-\x7e]")
_HUB_NAME = re.compile(r"\w[\w.-]*(/[\w.-]+)?")
_BUILT_IN_TOKENIZERS = ("words", "upstream")


def build_upstream(name: str, value: Any, path: str, folder: Path) -> Upstream:
    """`path` names the table in messages, and `folder` is where relative paths start."""
    if not isinstance(value, dict):
        reason = "each upstream has a name, as in [upstreams.local]"
        raise ConfigError(f"{path}: expected a table; {reason}")
    upstream = _build_variant(name, value, path, folder)
    for glob, table in value.get("per_model", {}).items():
        model_path = join(f"{path}.per_model", glob)
        _check_per_model(glob, table, model_path)
        settings = layered(value, table)
        upstream.variants[glob] = _build_variant(name, settings, model_path, folder, glob)
    return upstream


def read_mends(value: Any, path: str) -> dict[str, MendMode]:
    if not isinstance(value, dict):
        return mends_from_config(checking.convert(value, bool, path))
    checked = {}
    for name, is_on in checking.table(value, path, MENDS, "mend").items():
        checked[name] = checking.convert(is_on, bool, join(path, name))
    return mends_from_config(checked)


def read_rules(value: Any, path: str, folder: Path | None = None) -> dict[str, RuleSetting]:
    """Without `folder`, a tokenizer is not looked for."""
    settings = {}
    for name, given in checking.table(value, path, RULES, "rule").items():
        settings[name] = _read_rule(name, given, join(path, name), folder)
    return settings


def _build_variant(name: str, value: Json, path: str, folder: Path, glob: str = "") -> Upstream:
    _check_misplaced(value, path)
    checking.table(value, path, UPSTREAM_KEYS)
    fixed_keys = {key: member for key, member in value.items() if key not in BRIDGED_APIS}
    table = checking.struct(UpstreamTable, fixed_keys, path)
    try:
        endpoint = Endpoint.parse(table.url)
    except ValueError as error:
        raise ConfigError(f"{path}.url: {error}") from None
    _check_headers(table, path)
    if "stream" in (*table.request.drop, *table.request.default, *table.request.set):
        cure = 'use api = "openai-unstreamed" instead'
        raise ConfigError(f'{path}.request: "stream" is the client\'s choice; {cure}')

    policy = Policy(
        table.profile,
        table.api,
        read_rules(value.get("rules", {}), f"{path}.rules", folder),
        read_mends(value.get("mends", {}), f"{path}.mends"),
        _read_bridge_modes(value, path),
    )
    headers = _own_headers(table, endpoint)
    return Upstream(
        name=name,
        address=endpoint.base,
        policy=policy,
        idle_timeout_seconds=table.idle_timeout_seconds,
        secrets=Secrets(_keys_in(headers) + endpoint.query_secrets),
        rewrite=table.request,
        aliases=table.aliases,
        glob=glob,
        table=table,
        endpoint=endpoint,
        tunnel=read_tunnel(table.proxy, table.socket, path, folder),
        headers=headers,
    )


def _check_per_model(glob: str, value: Any, path: str) -> None:
    if glob in PER_MODEL_KEYS:
        example = f'per_model."qwen3*".{glob}'
        raise ConfigError(f"{path}: the name of the model is missing, as in {example}")
    table = checking.table(value, path)
    _check_misplaced(table, path)
    for key, member in table.items():
        # TOML reads per_model.qwen2.5 as a table in a table.
        if key not in PER_MODEL_KEYS and as_object(member).keys() & PER_MODEL_KEYS:
            raise ConfigError(f"{path}: {checking.QUOTE_DOTS}")
    checking.table(table, path, PER_MODEL_KEYS)


def _check_misplaced(table: Json, path: str) -> None:
    for key, member in table.items():
        if key in RULES:
            raise ConfigError(f"{join(path, key)}: this is a rule; write rules.{key}")
        if key in MENDS:
            raise ConfigError(f"{join(path, key)}: this is a mend; write mends.{key}")
        if "url" in as_object(member) and "url" not in table:
            raise ConfigError(f"{join(path, key)}: {checking.QUOTE_DOTS}")


def _check_headers(table: UpstreamTable, path: str) -> None:
    problem = "it has a character that an HTTP header cannot carry"
    if _UNPRINTABLE.search(table.api_key.strip()):
        raise ConfigError(f"{path}.api_key: {problem}")
    for name, value in table.headers.items():
        if not _HEADER_NAME.fullmatch(name) or _UNPRINTABLE.search(value.strip()):
            raise ConfigError(f"{join(path + '.headers', name)}: {problem}")


def _own_headers(table: UpstreamTable, endpoint: Endpoint) -> dict[str, str]:
    headers = {}
    key = table.api_key.strip()
    if key:
        headers["authorization"] = f"Bearer {key}"
    elif endpoint.basic_auth:
        headers["authorization"] = endpoint.basic_auth
    for name, value in table.headers.items():
        headers[name.lower()] = value.strip()
    return headers


def _keys_in(headers: dict[str, str]) -> list[str]:
    keys = []
    for name, value in headers.items():
        if value and SECRET_NAME.search(name):
            _, _, without_scheme = value.rpartition(" ")
            keys.append(without_scheme)
    return keys


def _read_bridge_modes(table: Json, path: str) -> dict[str, BridgeMode]:
    modes = {}
    for api in BRIDGED_APIS:
        mode = checking.convert(table.get(api, "auto"), BridgeMode, join(path, api))
        if mode != "auto":
            modes[api] = mode
    return modes


def _read_rule(name: str, given: Any, path: str, folder: Path | None) -> RuleSetting:
    if not isinstance(given, dict):
        try:
            return RuleSetting(enabled=checking.convert(given, bool, path))
        except ConfigError:
            raise ConfigError(f"{path}: expected true, false or a table of options") from None
    checked = checking.struct(RULES[name].Options, given, path)
    options = {key: getattr(checked, key) for key in given}
    if folder and "tokenizer" in options:
        options["tokenizer"] = _find_tokenizer(options["tokenizer"], f"{path}.tokenizer", folder)
    return RuleSetting(options=options)


def _find_tokenizer(name: str, path: str, folder: Path) -> str:
    if name in _BUILT_IN_TOKENIZERS:
        return name
    is_misspelt = name.lower().rstrip("s") in ("word", "upstream")
    if is_misspelt:
        raise checking.unknown(path, "tokenizer", name, _BUILT_IN_TOKENIZERS)

    file = folder / os.path.expanduser(name)
    if file.is_dir():
        file = file / "tokenizer.json"
    may_be_on_the_hub = _HUB_NAME.fullmatch(name) and not name.endswith(".json")
    if not file.is_file() and not may_be_on_the_hub:
        raise ConfigError(f"{path}: there is no file {file}")
    if importlib.util.find_spec("tokenizers") is None:
        cure = "in the checkout, run: pip install '.[tokenizers]'"
        raise ConfigError(f"{path}: this needs the tokenizers extra; {cure}")
    return str(file.absolute()) if file.is_file() else name
