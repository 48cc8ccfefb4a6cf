from proxy.core.mends.base import Details, Mend, MendExample
from proxy.core.mends.loss import Loss
from proxy.core.text.jsonio import Json, as_object


class JsonObject(Mend):
    """Turns the `response_format` `json_object` into a schema for any object.

    Refusal: `'response_format.type' must be 'json_schema'`, `must contain the word 'json'`

    Gives up: Nothing.
    """

    name = "json_object"
    loss = Loss.NOTHING
    phrases = ("'response_format...type' must be 'json_schema'", "must contain the word 'json'")
    guessed_details = None  # more servers lack schemas than `json_object`
    example = MendExample(
        "'response_format.type' must be 'json_schema'", {"response_format": {"type": "json_object"}}
    )

    def apply(self, body: Json, details: Details) -> Json:
        response_format = as_object(body.get("response_format"))
        if response_format.get("type") != "json_object":
            return body
        schema = response_format.get("schema") or {"type": "object"}
        json_schema = {"name": "object", "schema": schema}
        return body | {"response_format": {"type": "json_schema", "json_schema": json_schema}}
