"""Settings as the TOML that a user would type."""

import json
from typing import Any

from proxy.core.text.jsonio import Json


def toml_value(value: Any) -> str:
    if isinstance(value, dict):
        return (
            "{ "
            + ", ".join(f"{key} = {toml_value(member)}" for key, member in value.items())
            + " }"
        )
    return json.dumps(value, ensure_ascii=False).replace(
        "${", "$${"
    )  # JSON's scalars and lists are TOML too


def toml_lines(settings: Json) -> list[str]:
    lines = [
        f"{key} = {toml_value(value)}"
        for key, value in settings.items()
        if key not in ("rules", "per_model")
    ]
    lines += [
        f"rules.{name} = {toml_value(choice)}" for name, choice in settings.get("rules", {}).items()
    ]
    for model, table in settings.get("per_model", {}).items():
        lines += [
            f"per_model.{json.dumps(model, ensure_ascii=False)}.{line}"
            for line in toml_lines(table)
        ]
    return lines
