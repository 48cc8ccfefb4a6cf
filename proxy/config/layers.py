"""Lays one table of an upstream's settings over another: a `per_model` table, or the flags.

The tables are not checked yet, so a value of the wrong type is kept, for the check to name it.
"""

import re
import tomllib
from collections.abc import Callable, Iterable
from typing import Any

from proxy.config import checking
from proxy.config.checking import ConfigError
from proxy.core.mends import MENDS
from proxy.core.rules import RULES
from proxy.core.text.jsonio import Json, as_list, as_object

PER_MODEL_KEYS = ("profile", "api", "rules", "mends", "request")

# One of several flags with commas between. A comma in a list parts nothing.
_FLAG = re.compile(r"(?:\[.*?\](?=\s*(?:,|$))|[^,])+")
_WHERE = "--rule or SSEFIX_RULES"


def layered(under: Json, over: Json) -> Json:
    result = under | over
    for key, merge in (("rules", _merge_rule), ("request", _merge_request_edit)):
        if isinstance(under.get(key), dict) and isinstance(over.get(key), dict):
            result[key] = _merged(under[key], over[key], merge)
    if isinstance(over.get("mends"), dict):
        inherited = as_object(under.get("mends"))
        if under.get("mends") is False:
            inherited = dict.fromkeys(MENDS, False)
        result["mends"] = inherited | over["mends"]
    return result


def rules_from_flags(flags: Iterable[str]) -> Json:
    """Each is NAME, NAME=false or NAME.OPTION=VALUE, or several of those with commas between."""
    rules: Json = {}
    for several in flags:
        for flag in _FLAG.findall(several):
            if flag.strip():
                rules = _merged(rules, _read_flag(flag), _merge_rule)
    return rules


def _read_flag(flag: str) -> Json:
    key, equals, spelled = flag.partition("=")
    key = key.strip().removeprefix("rules.").replace("-", "_")
    name, _, option = key.partition(".")
    if name not in RULES:
        raise checking.unknown(_WHERE, "rule", name, RULES)
    value = _read_value(spelled.strip()) if equals else True
    if not option:
        if not isinstance(value, bool):
            raise ConfigError(f"{_WHERE}: write {name}, {name}=false or {name}.OPTION=VALUE")
        return {name: value}

    options_type = RULES[name].Options
    takes_list = isinstance(getattr(options_type(), option, None), tuple)
    if takes_list and not isinstance(value, list):
        value = [value]
    checking.struct(options_type, {option: value}, f"--rule {name}")
    return {name: {option: value}}


def _read_value(spelled: str) -> Any:
    if spelled.lower() in ("true", "false"):
        return spelled.lower() == "true"
    try:
        return tomllib.loads(f"value = {spelled}")["value"]
    except tomllib.TOMLDecodeError:
        return spelled


def _merged(under: Json, over: Json, merge: Callable[[Any, Any], Any]) -> Json:
    result = dict(under)
    for key, value in over.items():
        result[key] = merge(under.get(key), value)
    return result


def _merge_rule(under: Any, over: Any) -> Any:
    """Turning a rule on keeps its options."""
    turns_on = over is True or isinstance(over, dict)
    if turns_on and isinstance(under, dict):
        return under | as_object(over)
    return over


def _merge_request_edit(under: Any, over: Any) -> Any:
    if isinstance(over, list):
        return as_list(under) + over
    if isinstance(over, dict):
        return as_object(under) | over
    return over
