"""Goes through the tools' schemas, and moves their keywords into descriptions."""

import functools
from collections.abc import Callable
from typing import Any, TypeAlias

from proxy.core.mends.base import map_functions, without
from proxy.core.text import jsonio
from proxy.core.text.jsonio import Json, as_object, as_text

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
SchemaChange: TypeAlias = Callable[[Json], Json]


def map_parameters(body: Json, change: SchemaChange) -> Json:
    """Change the outermost schema of each tool."""

    def change_function(function: Json) -> Json:
        parameters = as_object(function.get("parameters"))
        if not parameters:
            return function
        return function | {"parameters": change(parameters)}

    return map_functions(body, change_function)


def map_schemas(schema: Json, change: SchemaChange, depth: int = 0) -> Json:
    """Change a schema, and then each that the result holds."""
    if depth > _MAX_DEPTH:
        return schema
    changed = dict(change(schema))
    for keyword, value in changed.items():
        if keyword in _SCHEMA_TABLES and isinstance(value, dict):
            changed[keyword] = {
                name: _map_inner(inner, change, depth) for name, inner in value.items()
            }
        elif keyword in _SUBSCHEMAS and isinstance(value, list):
            changed[keyword] = [_map_inner(inner, change, depth) for inner in value]
        elif keyword in _SUBSCHEMAS:
            changed[keyword] = _map_inner(value, change, depth)
    return changed


def _map_inner(value: Any, change: SchemaChange, depth: int) -> Any:
    if not isinstance(value, dict):
        return value
    return map_schemas(value, change, depth + 1)


def move_to_descriptions(body: Json, is_refused: KeywordTest) -> Json:
    move = functools.partial(_with_notes, is_refused=is_refused)
    return map_parameters(body, lambda parameters: map_schemas(parameters, move))


def _with_notes(schema: Json, is_refused: KeywordTest) -> Json:
    refused = [keyword for keyword, value in schema.items() if is_refused(keyword, value)]
    mended = without(schema, *refused)
    for keyword in refused:
        mended = with_note(mended, keyword, schema[keyword])
    return mended


def with_note(schema: Json, label: str, value: Any) -> Json:
    """The note ends the schema's description."""
    written = value if isinstance(value, str) else jsonio.write_text(value)
    description = f"{as_text(schema.get('description'))} ({label}: {written})"
    return schema | {"description": description.strip()}


def request_with_property(**keywords: object) -> Json:
    """For a mend's example: a request with one tool, whose one property has these keywords."""
    function = {"name": "tide", "parameters": {"properties": {"port": keywords}}}
    return {"tools": [{"function": function}]}
