from proxy.core.mends.base import Details, Mend, MendExample, map_functions
from proxy.core.mends.loss import Loss
from proxy.core.text.jsonio import Json

_DEFAULTS = {"description": "", "parameters": {"type": "object", "properties": {}}}


class ToolDefaults(Mend):
    """Gives a tool that has no description or no parameters empty ones.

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
    missing = {key: value for key, value in _DEFAULTS.items() if function.get(key) is None}
    return function | missing
