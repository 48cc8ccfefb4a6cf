from typing import Any

from proxy.core.mends.base import Details, Mend, MendExample, without
from proxy.core.mends.loss import Loss
from proxy.core.mends.tool_schemas import (
    map_parameters,
    map_schemas,
    request_with_property,
    with_note,
)
from proxy.core.text.jsonio import Json, as_list, as_object, as_text

_UNIONS = ("anyOf", "oneOf")
_MAX_NESTED_UNIONS = 8
_TYPE_NAMES = {bool: "boolean", int: "integer", dict: "object", list: "array", str: "string"}
# A schema with one of these has its type from another.
_BORROWING = ("$ref", "allOf", *_UNIONS)


class SchemaTypes(Mend):
    """Gives each value in a tool's schema one plain type.

    Refusal: `Invalid value at '…enum[0]' (TYPE_STRING)`, `Unrecognized schema`

    Of `anyOf`, `oneOf` or a list of types, the first that is not null stays, and the others move
    into the description. So does an `enum` that has more than strings. A value of any type becomes
    a string.

    Gives up: The model is still told the other types, but a server that enforces the schema no
    longer lets it use them.
    """

    name = "schema_types"
    loss = Loss.ALTERNATIVES
    phrases = ("(TYPE_STRING)", "Unrecognized schema")
    example = MendExample(
        "Invalid value at 'tools[0].parameters.properties[0].value.enum[0]' (TYPE_STRING), 1",
        request_with_property(type=["integer", "null"], enum=[1, 2]),
    )

    def apply(self, body: Json, details: Details) -> Json:
        return map_parameters(body, lambda root: map_schemas({"type": "object"} | root, _plain))


def _plain(schema: Json) -> Json:
    for _ in range(_MAX_NESTED_UNIONS):
        unions = [keyword for keyword in _UNIONS if keyword in schema]
        if not unions:
            break
        schema = _without_union(schema, unions[0])
    schema = _with_one_type(schema)

    choices = as_list(schema.get("enum"))
    if all(isinstance(choice, str) for choice in choices):
        return schema
    return with_note(without(schema, "enum"), "enum", choices)


def _without_union(schema: Json, keyword: str) -> Json:
    branches = as_list(schema[keyword])
    own = without(schema, keyword)
    usable = [as_object(branch) for branch in branches if _is_usable(as_object(branch))]
    if not usable or own.get("properties"):
        return with_note(own, keyword, branches)

    first = usable[0]
    mended = first | own
    if "properties" in first:
        mended["properties"] = first["properties"]
    if "description" in first and "description" in own:
        mended["description"] = f"{as_text(own['description'])} {as_text(first['description'])}"
    others = [branch for branch in branches if branch is not first]
    if not others:
        return mended
    return with_note(mended, "or", others)


def _is_usable(branch: Json) -> bool:
    if branch.get("type") == "null":
        return False
    return bool(branch.get("type") or _implied_type(branch) or _borrows_type(branch))


def _with_one_type(schema: Json) -> Json:
    stated = schema.get("type")
    names = [name for name in as_list(stated) if as_text(name) not in ("", "null")]
    if names:
        return with_note(schema | {"type": names[0]}, "type", stated)
    if stated or _borrows_type(schema):
        return schema
    implied = _implied_type(schema)
    if implied:
        return schema | {"type": implied}
    return with_note(schema | {"type": "string"}, "type", "any")


def _borrows_type(schema: Json) -> bool:
    return any(keyword in schema for keyword in _BORROWING)


def _implied_type(schema: Json) -> str:
    if "properties" in schema:
        return "object"
    if "items" in schema:
        return "array"
    values: list[Any] = as_list(schema.get("enum")) or [schema.get("const")]
    if values[0] is None:
        return ""
    return _TYPE_NAMES.get(type(values[0]), "number")
