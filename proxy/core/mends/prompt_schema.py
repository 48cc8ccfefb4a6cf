from proxy.core.mends.base import (
    Details,
    Mend,
    MendExample,
    said,
    without,
)
from proxy.core.mends.instructions import with_standing_instruction
from proxy.core.mends.loss import Loss
from proxy.core.mends.refusal import Refusal
from proxy.core.text import jsonio
from proxy.core.text.jsonio import Json, as_object, as_text

_SUBJECT = r"json_schema|json_object|response.(format|mime.type)|structured.outputs?|json mode"
_JSON_TYPES = ("json_schema", "json_object")

# The detail for a server that refuses `json_object` too.
NO_FORMAT = "no format"


class PromptSchema(Mend):
    """Puts a JSON schema into the prompt, and asks only for `json_object`.

    Refusal: Any that names `response_format` or its type, such as
    `This response_format type is unavailable now`

    If that is refused too, the prompt alone asks for JSON.

    Gives up: The answer is no longer forced to fit the schema.
    """

    name = "prompt_schema"
    loss = Loss.FEATURE
    effect_when_always_on = "enforces the schema of no request"
    example = MendExample(
        "This response_format type is unavailable now",
        {
            "messages": [said("user", "When?")],
            "response_format": {
                "type": "json_schema",
                "json_schema": {"schema": {"type": "object"}},
            },
        },
    )

    def read(self, refusal: Refusal, body: Json) -> Details | None:
        kind = _format_of(body).get("type")
        if kind not in _JSON_TYPES or not refusal.names(_SUBJECT):
            return None
        if kind == "json_object":
            return (NO_FORMAT,)
        return ()

    def apply(self, body: Json, details: Details) -> Json:
        response_format = _format_of(body)
        kind = response_format.get("type")
        is_refused = kind == "json_schema" or (kind == "json_object" and NO_FORMAT in details)
        if not is_refused:
            return body
        mended = with_standing_instruction(body, _instruction(response_format))
        if NO_FORMAT in details:
            return without(mended, "response_format")
        return mended | {"response_format": {"type": "json_object"}}


def asks_for_json(body: Json) -> bool:
    return _format_of(body).get("type") in _JSON_TYPES


def _format_of(body: Json) -> Json:
    return as_object(body.get("response_format"))


def _instruction(response_format: Json) -> str:
    # llama.cpp's clients put the schema beside the type.
    holder = as_object(response_format.get("json_schema")) or response_format
    lines = ["Answer with JSON, and nothing else."]
    if holder.get("schema"):
        lines.append(f"It must fit this schema: {jsonio.write_text(holder['schema'])}")
    if as_text(holder.get("description")):
        lines.append(holder["description"])
    return "\n".join(lines)
