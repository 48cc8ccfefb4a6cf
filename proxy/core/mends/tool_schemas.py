"""Moves keywords of the tools' schemas into their descriptions."""

from collections.abc import Callable
from typing import Any

from proxy.core.text.jsonio import Json, as_list, as_object, as_text

GRAMMAR_FAILS = "failed to parse grammar"

_MAX_DEPTH = 64
_NAMED_SCHEMAS = ("properties", "patternProperties", "$defs", "definitions", "dependentSchemas")
_SCHEMAS = (
    "items",
    "prefixItems",
    "additionalProperties",
    "anyOf",
    "oneOf",
    "allOf",
    "propertyNames",
    "contains",
)


def described(body: Json, is_refused: Callable[[str, Any], bool]) -> Json:
    def in_schema(schema: Any, depth: int) -> Any:
        if depth > _MAX_DEPTH or not isinstance(schema, dict | list):
            return schema
        if isinstance(schema, list):
            return [in_schema(each, depth + 1) for each in schema]
        kept = {
            key: in_member(key, value, depth + 1)
            for key, value in schema.items()
            if not is_refused(key, value)
        }
        notes = [f"({key}: {value})" for key, value in schema.items() if key not in kept]
        return (
            kept | {"description": " ".join([as_text(kept.get("description")), *notes]).strip()}
            if notes
            else kept
        )

    def in_member(key: str, value: Any, depth: int) -> Any:
        if key in _NAMED_SCHEMAS and isinstance(
            value, dict
        ):  # a property may itself be named "pattern"
            return {name: in_schema(each, depth) for name, each in value.items()}
        return in_schema(value, depth) if key in _SCHEMAS else value

    def in_tool(tool: Any) -> Any:
        function = as_object(as_object(tool).get("function"))
        if "parameters" not in function:
            return tool
        return tool | {"function": function | {"parameters": in_schema(function["parameters"], 0)}}

    return (
        body | {"tools": list(map(in_tool, tools))}
        if (tools := as_list(body.get("tools")))
        else body
    )


def tool_with(**keywords: object) -> Json:
    """For examples."""
    return {
        "tools": [{"function": {"name": "tide", "parameters": {"properties": {"port": keywords}}}}]
    }
