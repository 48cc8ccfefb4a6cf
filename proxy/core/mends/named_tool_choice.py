from proxy.core.mends.base import Details, Mend, MendExample, function_of
from proxy.core.mends.loss import Loss
from proxy.core.model.request import ChatRequest
from proxy.core.text.jsonio import Json, as_object, as_text


class NamedToolChoice(Mend):
    """Turns a `tool_choice` that names tools into `required`, with only those tools offered.

    Refusal: `Invalid tool_choice type: 'object'`

    `allowed_tools` keeps its own mode.

    Gives up: The model no longer sees the other tools, and may call the named one more than once.
    """

    name = "named_tool_choice"
    loss = Loss.EXTRAS
    phrases = ("Invalid tool_choice type",)
    example = MendExample(
        "Invalid tool_choice type: 'object'.",
        {
            "tools": [{"function": {"name": "tide"}}, {"function": {"name": "clock"}}],
            "tool_choice": {"type": "function", "function": {"name": "tide"}},
        },
    )

    def apply(self, body: Json, details: Details) -> Json:
        choice = as_object(body.get("tool_choice"))
        chosen_names = ChatRequest(body).callable_tools
        if not choice or not chosen_names:
            return body
        tools = [tool for tool in body["tools"] if _name_of(tool) in chosen_names]
        return body | {"tools": tools, "tool_choice": mode_of(choice)}


def _name_of(tool: object) -> str:
    return as_text(function_of(tool).get("name"))


def mode_of(choice: Json) -> str:
    # Clients put the mode inside `allowed_tools`, or on the choice itself.
    allowed_tools = as_object(choice.get("allowed_tools")) or choice
    if allowed_tools.get("mode") == "auto":
        return "auto"
    return "required"
