from proxy.core.mends.base import (
    Details,
    Mend,
    MendExample,
    map_functions,
    without,
)
from proxy.core.mends.loss import Loss
from proxy.core.mends.tool_schemas import (
    map_parameters,
    map_schemas,
    move_to_descriptions,
    request_with_property,
)
from proxy.core.text.jsonio import Json, as_object

# They tell the model nothing.
_LABELS = ("$schema", "$id", "$comment")
_CHECKS = (
    "additionalProperties",
    "const",
    "default",
    "examples",
    "exclusiveMaximum",
    "exclusiveMinimum",
    "format",
    "maxItems",
    "maxLength",
    "maximum",
    "minItems",
    "minLength",
    "minimum",
    "multipleOf",
    "not",
    "patternProperties",
    "prefixItems",
    "propertyNames",
    "uniqueItems",
)


class SchemaKeywords(Mend):
    """Leaves a tool's schema only its types, properties and choices, and drops `strict`.

    Refusal: `Unknown name "additionalProperties" at 'tools[0]…'`

    Other keywords, such as `format` and `minimum`, move into the description. A `const` that is a
    string becomes an `enum`.

    Gives up: The model is still told them, but they are no longer enforced.
    """

    name = "schema_keywords"
    loss = Loss.EXTRAS
    phrase_regex = r"unknown name (?!\$ref|\$defs)\S{1,60} at tools\["  # those are another mend's
    example = MendExample(
        "Unknown name \"format\" at 'tools[0].function_declarations[0].parameters'",
        request_with_property(type="string", format="uri"),
    )

    def apply(self, body: Json, details: Details) -> Json:
        body = map_functions(body, _without_labels)
        body = map_parameters(body, lambda root: map_schemas(root, _with_const_as_enum))
        return move_to_descriptions(body, lambda keyword, _: keyword in _CHECKS)


def _with_const_as_enum(schema: Json) -> Json:
    """It may be all that tells the branches of a `oneOf` apart."""
    value = schema.get("const")
    if not isinstance(value, str):
        return schema
    return without(schema, "const") | {"enum": [value]}


def _without_labels(function: Json) -> Json:
    mended = without(function, "strict")
    parameters = as_object(function.get("parameters"))
    if parameters:
        mended["parameters"] = without(parameters, *_LABELS)
    return mended
