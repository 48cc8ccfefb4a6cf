import functools
from typing import Any

from proxy.core.mends.base import Details, Mend, MendExample, function_of, without
from proxy.core.mends.loss import Loss
from proxy.core.mends.refusal import Refusal
from proxy.core.mends.tool_schemas import map_parameters, map_schemas, request_with_property
from proxy.core.text.jsonio import Json, as_list, as_object, as_text

# The detail for a server that wants `required` on every object. Others refuse an empty one.
_ALSO_REQUIRED = "also required"
_MAY_BE_NULL = ("default", "const")
_OF_ONE_TYPE = {"properties", "items"}  # servers want the type beside these


class ToolSpelling(Mend):
    """Writes tools and their schemas as strict validators want them.

    Refusal: `Tool names must be unique`, `array schema missing items`, `required must be an array`

    A tool gets its `type`, and one that is listed twice is listed once. In a schema, null keywords
    go, `true` and `properties: []` become `{}`, an array gets `items`, a list of `items` becomes
    `prefixItems`, a property's `type` moves into its `anyOf`, and the whole becomes an object. An
    empty `required` is added only after the last of those refusals.

    Gives up: A second copy of a tool. The schemas allow the same values.
    """

    name = "tool_spelling"
    loss = Loss.SPELLING
    phrases = (
        "Tool names must be unique",
        "array schema missing items",
        "type should be defined in anyOf items",
    )
    example = MendExample(
        "Invalid schema for function 'tide': array schema missing items",
        request_with_property(type="array"),
    )

    def read(self, refusal: Refusal, body: Json) -> Details | None:
        if refusal.has_phrase("required must be an array"):
            return (_ALSO_REQUIRED,)
        return super().read(refusal, body)

    def apply(self, body: Json, details: Details) -> Json:
        tools = as_list(body.get("tools"))
        if not tools:
            return body
        respell = functools.partial(_respelled, adds_required=_ALSO_REQUIRED in details)
        body = body | {"tools": [_with_type(tool) for tool in tools]}
        body = map_parameters(body, lambda root: map_schemas(_as_object_schema(root), respell))
        return body | {"tools": _without_copies(body["tools"])}


def _without_copies(tools: list[Any]) -> list[Any]:
    first_by_name: dict[str, Any] = {}
    kept = []
    for tool in tools:
        name = as_text(function_of(tool).get("name"))
        if not name or tool != first_by_name.get(name):
            kept.append(tool)
        first_by_name.setdefault(name, tool)
    return kept


def _with_type(tool: Any) -> Any:
    if not function_of(tool) or tool.get("type"):
        return tool
    return tool | {"type": "function"}


def _as_object_schema(root: Json) -> Json:
    if root.get("type"):
        return root
    return root | {"type": "object"}


def _respelled(schema: Json, adds_required: bool) -> Json:
    mended = {}
    for keyword, value in schema.items():
        if value is not None or keyword in _MAY_BE_NULL:
            mended[keyword] = value

    properties = mended.get("properties")
    if properties == []:  # as PHP and Lua write an empty table
        mended["properties"] = {}
    elif isinstance(properties, dict):
        mended["properties"] = {
            name: _with_type_in_branches(_as_schema(inner)) for name, inner in properties.items()
        }
    if isinstance(mended.get("items"), list) and "prefixItems" not in mended:  # an older tuple
        mended["prefixItems"] = mended["items"]
        mended["items"] = _as_schema(mended.pop("additionalItems", True))
    if mended.get("type") == "array":
        mended["items"] = _as_schema(mended.get("items", True))
    if mended.get("type") == "object" and adds_required:
        mended.setdefault("required", [])
    return mended


def _with_type_in_branches(schema: Any) -> Any:
    """Not for the outermost schema, which every server wants to have a type."""
    members = as_object(schema)
    stated = members.get("type")
    branches = as_list(members.get("anyOf"))
    if not stated or not branches or members.keys() & _OF_ONE_TYPE:
        return schema
    typed = [{"type": stated} | branch for branch in branches if isinstance(branch, dict)]
    allowed = as_list(stated) or [stated]
    is_same = all(branch["type"] == stated or branch["type"] in allowed for branch in typed)
    if not is_same or len(typed) < len(branches):
        return schema
    return without(members, "type") | {"anyOf": typed}


def _as_schema(value: Any) -> Any:
    if value is True:
        return {}
    return value
