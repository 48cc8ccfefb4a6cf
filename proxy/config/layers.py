"""Lays one table of an upstream's settings over another: a `per_model` table, or what the flags say."""

import re
import tomllib
from collections.abc import Iterable
from typing import Any

from proxy.config import checking
from proxy.config.checking import ConfigError
from proxy.core.mends import MENDS
from proxy.core.rules import RULES
from proxy.core.text.jsonio import Json, as_list, as_object

PER_MODEL_KEYS = ("profile", "api", "rules", "mends", "request")

_FLAG = re.compile(r"(?:\[.*?\](?=\s*(?:,|$))|[^,])+")  # a comma in a list parts nothing


def layered(under: Json, over: Json) -> Json:
    result = under | over
    if isinstance(under.get("rules"), dict) and isinstance(over.get("rules"), dict):
        result["rules"] = under["rules"] | {
            name: _rule(under["rules"].get(name), each) for name, each in over["rules"].items()
        }
    if isinstance(over.get("mends"), dict):
        result["mends"] = (
            dict.fromkeys(MENDS, False)
            if under.get("mends") is False
            else as_object(under.get("mends"))
        ) | over["mends"]
    if isinstance(under.get("request"), dict) and isinstance(over.get("request"), dict):
        result["request"] = under["request"] | {
            key: _both(under["request"].get(key), each) for key, each in over["request"].items()
        }
    return result


def rules_from_flags(flags: Iterable[str]) -> Json:
    """Each is NAME, NAME=false or NAME.OPTION=VALUE, or several of those with commas between."""
    rules: Json = {}
    for flag in filter(
        None, (each.strip() for several in flags for each in _FLAG.findall(several))
    ):
        key, has_value, spelled = (part.strip() for part in flag.partition("="))
        name, _, option = key.removeprefix("rules.").replace("-", "_").partition(".")
        if name not in RULES:
            raise checking.unknown("--rule or SSEFIX_RULES", "rule", name, RULES)
        value = _value(spelled) if has_value else True
        if not option and not isinstance(value, bool):
            raise ConfigError(
                f"--rule or SSEFIX_RULES: write {name}, {name}=false or {name}.OPTION=VALUE"
            )
        if option:
            takes_list = isinstance(getattr(RULES[name].Options(), option, None), tuple)
            value = [value] if takes_list and not isinstance(value, list) else value
            checking.struct(RULES[name].Options, {option: value}, f"--rule {name}")
        rules[name] = _rule(rules.get(name), {option: value} if option else value)
    return rules


def _rule(under: Any, over: Any) -> Any:
    """Turning a rule on keeps its options."""
    return (
        under | as_object(over)
        if isinstance(under, dict) and (over is True or isinstance(over, dict))
        else over
    )


def _both(under: Any, over: Any) -> Any:
    if isinstance(over, list):
        return as_list(under) + over
    return as_object(under) | over if isinstance(over, dict) else over


def _value(spelled: str) -> Any:
    if spelled.lower() in ("true", "false"):
        return spelled.lower() == "true"
    try:
        return tomllib.loads(f"value = {spelled}")["value"]
    except tomllib.TOMLDecodeError:
        return spelled
