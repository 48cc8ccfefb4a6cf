from proxy.core.mends.base import Details, Mend, MendExample, map_functions
from proxy.core.mends.loss import Loss
from proxy.core.text.jsonio import Json

_PLAIN_KEYWORDS = {"type", "title", "description", "required", "additionalProperties", "$schema"}


class ToolDefaults(Mend):
    """Gives a tool that has no description, parameters or properties empty ones.

    Refusal: `Failed to parse tools: … key 'description' not found`

    Gives up: Nothing.
    """

    name = "tool_defaults"
    loss = Loss.NOTHING
    phrases = ("Failed to parse tools",)
    example = MendExample(
        "Failed to parse tools: key 'description' not found",
        {"tools": [{"function": {"name": "clock"}}]},
    )

    def apply(self, body: Json, details: Details) -> Json:
        return map_functions(body, _with_defaults)


def _with_defaults(function: Json) -> Json:
    mended = dict(function)
    if function.get("description") is None:
        mended["description"] = ""
    parameters = function.get("parameters") or {}
    # With any other keyword, the properties may be given elsewhere, as by a reference.
    if isinstance(parameters, dict) and parameters.keys() <= _PLAIN_KEYWORDS:
        mended["parameters"] = {"type": "object", "properties": {}} | parameters
    return mended
