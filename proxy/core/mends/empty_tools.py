from proxy.core.mends.base import Details, Mend, MendExample, without
from proxy.core.mends.loss import Loss
from proxy.core.text.jsonio import Json


class EmptyTools(Mend):
    """Drops `tools: []`, and the fields that mean nothing without tools.

    Refusal: `tools must not be an empty array`, `When using tool_choice, tools must be set`

    Those are `parallel_tool_calls`, and a `tool_choice` of `auto` or `none`.

    Gives up: Nothing.
    """

    name = "empty_tools"
    loss = Loss.NOTHING
    phrases = (
        "must not be an empty array",
        "`tools` must be set",
        "'tools': empty array",
        "only allowed when 'tools' are specified",
    )
    example = MendExample(
        "`tools` must not be an empty array.", {"tools": [], "tool_choice": "auto"}
    )

    def apply(self, body: Json, details: Details) -> Json:
        demands_a_call = body.get("tool_choice") not in (None, "auto", "none")
        if body.get("tools") or demands_a_call:
            return body
        return without(body, "tools", "tool_choice", "parallel_tool_calls")
