from collections import Counter, defaultdict
from typing import Any

from proxy.core.mends.base import Details, Mend, MendExample, without
from proxy.core.mends.loss import Loss
from proxy.core.mends.refusal import Refusal
from proxy.core.mends.schema_references import has_reference, written_out
from proxy.core.mends.tool_schemas import (
    map_parameters,
    map_schemas,
    request_with_property,
    with_note,
)
from proxy.core.text.jsonio import Json, as_list, as_object, as_text

# The detail for a server that refuses more than an `enum` of numbers.
_ALSO_TYPES = "also types"

# Each with the word that a description has before the branches that were taken out.
_COMBINATORS = {"anyOf": "or", "oneOf": "or", "allOf": "and"}
_MAX_NESTED_COMBINATORS = 8
_TYPE_NAMES = {bool: "boolean", int: "integer", dict: "object", list: "array", str: "string"}


class SchemaTypes(Mend):
    """Gives each value in a tool's schema one plain type.

    Refusal: `Invalid value at '…enum[0]' (TYPE_STRING)`, `Unrecognized schema`

    An `enum` that has more than strings moves into the description; after the first of those
    refusals, that is all. Alternatives that are all literals become one `enum`, and those that are
    all objects become one object with every property. Of other alternatives, or of a list of types,
    the first that is not null stays. The description tells the rest. A value of any type becomes a
    string. A schema that refers to itself stays.

    Gives up: The model is still told what has moved, but that is not enforced. A server that
    enforces the rest no longer lets it use the other types.
    """

    name = "schema_types"
    loss = Loss.ALTERNATIVES
    phrases = ("Unrecognized schema",)
    configured_details = (_ALSO_TYPES,)
    guessed_details = (_ALSO_TYPES,)
    example = MendExample(
        "Invalid value at 'tools[0].parameters.properties[0].value.enum[0]' (TYPE_STRING), 1",
        request_with_property(type="integer", enum=[1, 2]),
    )

    def read(self, refusal: Refusal, body: Json) -> Details | None:
        if self.recognises(refusal):
            return (_ALSO_TYPES,)
        if refusal.has_phrase("(TYPE_STRING)"):
            return ()
        return None

    def apply(self, body: Json, details: Details) -> Json:
        if _ALSO_TYPES in details:
            body = map_parameters(body, _with_plain_types)
        return map_parameters(body, lambda root: map_schemas(root, _with_only_string_choices))


def _with_only_string_choices(schema: Json) -> Json:
    choices = as_list(schema.get("enum"))
    if all(isinstance(choice, str) for choice in choices):
        return schema
    mended = with_note(schema, "enum", choices)
    strings = [choice for choice in choices if choice is not None]
    if strings and all(isinstance(choice, str) for choice in strings):
        return mended | {"enum": strings}
    return without(mended, "enum")


def _with_plain_types(root: Json) -> Json:
    written = written_out(root)
    if has_reference(written):  # it may point at a branch that would go
        return root
    return map_schemas({"type": "object"} | written, _plain)


def _plain(schema: Json) -> Json:
    for _ in range(_MAX_NESTED_COMBINATORS):
        keywords = [keyword for keyword in _COMBINATORS if keyword in schema]
        if not keywords:
            return _with_one_type(schema)
        schema = _without_combinator(schema, keywords[0])
    return schema


def _without_combinator(schema: Json, keyword: str) -> Json:
    branches = as_list(schema[keyword])
    own = without(schema, keyword)
    usable = [branch for branch in map(as_object, branches) if _says_a_type(branch)]
    has_own_shape = own.get("properties") or own.get("type") not in (None, "object")
    if has_own_shape or not usable:
        return with_note(own, keyword, branches)

    are_literals = keyword != "allOf" and all(map(_listed_values, usable))
    if are_literals:
        choices = [value for branch in usable for value in _listed_values(branch)]
        return with_note(own | {"enum": choices}, keyword, branches)

    if len(usable) > 1 and all(branch.get("properties") for branch in usable):
        joined = _joined_objects(usable, must_fit_all=keyword == "allOf")
        return with_note(_merged(own, joined), keyword, branches)

    first = usable[0]
    mended = _merged(own, first)
    others = [branch for branch in branches if branch is not first]
    if not others:
        return mended
    return with_note(mended, _COMBINATORS[keyword], others)


def _joined_objects(branches: list[Json], must_fit_all: bool) -> Json:
    """One object with every branch's properties, which requires only what is always required."""
    schemas_by_name: defaultdict[str, list[Any]] = defaultdict(list)
    times_required: Counter[str] = Counter()
    for branch in branches:
        for name, schema in as_object(branch["properties"]).items():
            schemas_by_name[name].append(schema)
        names = map(as_text, as_list(branch.get("required")))
        times_required.update(dict.fromkeys(names, 1))

    keyword = "allOf" if must_fit_all else "anyOf"
    properties = {}
    for name, schemas in schemas_by_name.items():
        are_alike = schemas.count(schemas[0]) == len(schemas)
        properties[name] = schemas[0] if are_alike else {keyword: schemas}

    joined: Json = {"type": "object", "properties": properties}
    enough = 1 if must_fit_all else len(branches)
    required = [name for name, times in times_required.items() if times >= enough]
    if required:
        joined["required"] = required
    return joined


def _merged(own: Json, branch: Json) -> Json:
    merged = branch | own
    if "properties" in branch:
        merged["properties"] = branch["properties"]
    if "required" in branch and "required" in own:
        names = map(as_text, as_list(own["required"]) + as_list(branch["required"]))
        merged["required"] = list(dict.fromkeys(names))
    if "description" in branch and "description" in own:
        merged["description"] = f"{as_text(own['description'])} {as_text(branch['description'])}"
    return merged


def _says_a_type(branch: Json) -> bool:
    if branch.get("type") == "null":
        return False
    return bool(branch.get("type") or _implied_type(branch) or branch.keys() & _COMBINATORS)


def _with_one_type(schema: Json) -> Json:
    stated = schema.get("type")
    names = [name for name in as_list(stated) if as_text(name) not in ("", "null")]
    if names:
        return with_note(schema | {"type": names[0]}, "type", stated)
    if stated:
        return schema
    implied = _implied_type(schema)
    if implied:
        return schema | {"type": implied}
    return with_note(schema | {"type": "string"}, "type", "any")


def _implied_type(schema: Json) -> str:
    if "properties" in schema:
        return "object"
    if "items" in schema:
        return "array"
    for value in (*_listed_values(schema), schema.get("default")):
        if value is not None:
            return _TYPE_NAMES.get(type(value), "number")
    return ""


def _listed_values(schema: Json) -> list[Any]:
    if "const" in schema:
        return [schema["const"]]
    return as_list(schema.get("enum"))
