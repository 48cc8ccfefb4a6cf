"""Settings as the TOML that a user would type."""

import json
import re
from typing import Any

from proxy.core.text.jsonio import Json

_BARE_KEY = re.compile(r"[\w-]+", re.ASCII)


def toml_value(value: Any) -> str:
    if isinstance(value, dict):
        members = [f"{_toml_key(key)} = {toml_value(member)}" for key, member in value.items()]
        return "{ " + ", ".join(members) + " }"
    # JSON's scalars and lists are TOML too. Only a variable's mark needs an escape.
    return json.dumps(value, ensure_ascii=False).replace("${", "$${")


def toml_lines(settings: Json) -> list[str]:
    lines = []
    for key, value in settings.items():
        if key not in ("rules", "per_model"):
            lines.append(f"{key} = {toml_value(value)}")
    for name, setting in settings.get("rules", {}).items():
        lines.append(f"rules.{name} = {toml_value(setting)}")
    for model, table in settings.get("per_model", {}).items():
        quoted_model = json.dumps(model, ensure_ascii=False)
        lines.extend(f"per_model.{quoted_model}.{line}" for line in toml_lines(table))
    return lines


def _toml_key(key: str) -> str:
    if _BARE_KEY.fullmatch(key):
        return key
    return json.dumps(key, ensure_ascii=False)
