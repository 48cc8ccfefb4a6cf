from typing import Any

from proxy.core.mends.base import Details, Mend, MendExample
from proxy.core.text.jsonio import Json, as_list, as_object

_DEFAULTS = {"description": "", "parameters": {"type": "object", "properties": {}}}


class ToolDefaults(Mend):
    """Gives a tool that has no description or no parameters empty ones.

    Refusal: `Failed to parse tools: … key 'description' not found`

    Gives up: Nothing.
    """

    name = "tool_defaults"
    phrases = ("Failed to parse tools",)
    example = MendExample(
        "Failed to parse tools: key 'description' not found",
        {"tools": [{"function": {"name": "clock"}}]},
    )

    def keeps_meaning(self, body: Json, details: Details) -> bool:
        return True

    def apply(self, body: Json, details: Details) -> Json:
        return (
            body | {"tools": list(map(_filled, tools))}
            if (tools := as_list(body.get("tools")))
            else body
        )


def _filled(tool: Any) -> Any:
    if not (function := as_object(as_object(tool).get("function"))):
        return tool
    return tool | {
        "function": function
        | {key: value for key, value in _DEFAULTS.items() if function.get(key) is None}
    }
