from typing import Any

from proxy.core.mends.base import Details, Mend, MendExample, without
from proxy.core.mends.loss import Loss
from proxy.core.mends.tool_schemas import map_parameters, map_schemas
from proxy.core.text import jsonio
from proxy.core.text.jsonio import Json, as_object, as_text

_DEFINITIONS = ("$defs", "definitions")
_MAX_GROWTH = 10  # references that refer to others can double a schema at each step
_MAX_CHAIN = 8  # of references that lead straight to another; they may form a ring

_EXAMPLE_SCHEMA = {
    "properties": {"port": {"$ref": "#/$defs/Port"}},
    "$defs": {"Port": {"enum": ["Hull", "Leith"]}},
}


class SchemaReferences(Mend):
    """Writes out what each `$ref` in the schema of a tool or of the answer refers to.

    Refusal: `Unknown name "$ref"`, `Unknown name "$defs"`

    Pydantic writes such references for every nested model. A schema stays as it is if it refers to
    itself or to another document, or if it would grow more than tenfold.

    Gives up: The names of the definitions. The schema allows the same values.
    """

    name = "schema_references"
    loss = Loss.SPELLING
    phrases = ('Unknown name "$ref"', 'Unknown name "$defs"')
    example = MendExample(
        'Invalid JSON payload received. Unknown name "$ref"',
        {"tools": [{"function": {"name": "tide", "parameters": _EXAMPLE_SCHEMA}}]},
    )

    def apply(self, body: Json, details: Details) -> Json:
        body = map_parameters(body, written_out)
        response_format = as_object(body.get("response_format"))
        described = as_object(response_format.get("json_schema"))
        schema = as_object(described.get("schema"))
        if not schema:
            return body
        described = described | {"schema": written_out(schema)}
        return body | {"response_format": response_format | {"json_schema": described}}


class _Resolver:
    """Follows the references of one schema, for as long as there is room."""

    def __init__(self, root: Json) -> None:
        self._root = root
        self._room = _MAX_GROWTH * len(jsonio.write(root))

    def resolved(self, schema: Json) -> Json:
        """Raises ValueError if no schema without a reference says the same."""
        for _ in range(_MAX_CHAIN):
            if "$ref" in schema:
                schema = _joined(self._take(as_text(schema["$ref"])), without(schema, "$ref"))
        if "$ref" in schema:
            raise ValueError("the references have no end")
        discriminator = as_object(schema.get("discriminator"))
        if "mapping" in discriminator:  # it refers to the definitions by their names
            return schema | {"discriminator": without(discriminator, "mapping")}
        return schema

    def _take(self, reference: str) -> Json:
        target = self._target(reference)
        self._room -= len(jsonio.write(target))
        if self._room < 0:
            raise ValueError("the schema grows too large")
        return target

    def _target(self, reference: str) -> Json:
        document, _, pointer = reference.partition("#/")
        target: Any = self._root
        for step in pointer.split("/"):
            if isinstance(target, list) and step.isdecimal() and int(step) < len(target):
                target = target[int(step)]
            else:
                target = as_object(target).get(step)
        if document or not isinstance(target, dict):
            raise ValueError("the reference leads nowhere")
        return target


def written_out(root: Json) -> Json:
    if not has_reference(root):
        return root
    try:
        written = map_schemas(without(root, *_DEFINITIONS), _Resolver(root).resolved)
    except ValueError:
        return root
    if has_reference(written):  # too deep, or under a keyword that is not known here
        return root
    return written


def has_reference(schema: Json) -> bool:
    return b'"$ref":' in jsonio.write(schema)


def _joined(target: Json, own: Json) -> Json:
    """`own` has the keywords that stand beside the reference."""
    joined = target | own
    for keyword in target.keys() & own.keys():
        if keyword == "title" or target[keyword] == own[keyword]:
            continue
        if keyword != "description":
            raise ValueError("the two say different things")
        joined[keyword] = f"{as_text(own[keyword])} {as_text(target[keyword])}"
    return joined
