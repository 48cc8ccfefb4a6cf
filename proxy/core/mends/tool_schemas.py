"""Moves keywords of the tools' schemas into their descriptions."""

from collections.abc import Callable
from typing import Any, TypeAlias

from proxy.core.mends.base import map_functions
from proxy.core.text import jsonio
from proxy.core.text.jsonio import Json, as_text

GRAMMAR_FAILS = "failed to parse grammar"

_MAX_DEPTH = 64

# Keywords whose value is a table of schemas. Its keys are no keywords: a property may itself be
# named "pattern".
_SCHEMA_TABLES = ("properties", "patternProperties", "$defs", "definitions", "dependentSchemas")

# Keywords whose value is a schema, or a list of schemas.
_SUBSCHEMAS = (
    "items",
    "prefixItems",
    "additionalProperties",
    "anyOf",
    "oneOf",
    "allOf",
    "propertyNames",
    "contains",
)

# Takes a keyword and its value.
KeywordTest: TypeAlias = Callable[[str, Any], bool]


def move_to_descriptions(body: Json, is_refused: KeywordTest) -> Json:
    def mend_function(function: Json) -> Json:
        if "parameters" not in function:
            return function
        parameters = _mend_schema(function["parameters"], is_refused, depth=0)
        return function | {"parameters": parameters}

    return map_functions(body, mend_function)


def _mend_schema(schema: Any, is_refused: KeywordTest, depth: int) -> Any:
    if depth > _MAX_DEPTH:
        return schema
    if isinstance(schema, list):
        return [_mend_schema(item, is_refused, depth + 1) for item in schema]
    if not isinstance(schema, dict):
        return schema

    mended = {}
    notes = []
    for keyword, value in schema.items():
        if is_refused(keyword, value):
            written = value if isinstance(value, str) else jsonio.write_text(value)
            notes.append(f"({keyword}: {written})")
        else:
            mended[keyword] = _mend_value(keyword, value, is_refused, depth + 1)
    if notes:
        description = as_text(mended.get("description"))
        mended["description"] = " ".join([description, *notes]).strip()
    return mended


def _mend_value(keyword: str, value: Any, is_refused: KeywordTest, depth: int) -> Any:
    if keyword in _SCHEMA_TABLES and isinstance(value, dict):
        return {name: _mend_schema(schema, is_refused, depth) for name, schema in value.items()}
    if keyword in _SUBSCHEMAS:
        return _mend_schema(value, is_refused, depth)
    return value


def request_with_property(**keywords: object) -> Json:
    """For a mend's example: a request with one tool, whose one property has these keywords."""
    function = {"name": "tide", "parameters": {"properties": {"port": keywords}}}
    return {"tools": [{"function": function}]}
