from proxy.core.mends.base import Details, Mend, MendExample
from proxy.core.model.request import ChatRequest
from proxy.core.text.jsonio import Json, as_object, as_text


class NamedToolChoice(Mend):
    """Turns a `tool_choice` that names tools into `required`, with only those tools offered.

    Refusal: `Invalid tool_choice type: 'object'`

    `allowed_tools` keeps its own mode.

    Gives up: The model no longer sees the other tools, and may call the named one more than once.
    """

    name = "named_tool_choice"
    phrases = ("Invalid tool_choice type",)
    example = MendExample(
        "Invalid tool_choice type: 'object'.",
        {
            "tools": [{"function": {"name": "tide"}}, {"function": {"name": "clock"}}],
            "tool_choice": {"type": "function", "function": {"name": "tide"}},
        },
    )

    def apply(self, body: Json, details: Details) -> Json:
        choice, named = as_object(body.get("tool_choice")), ChatRequest(body).callable_tools
        if not choice or not named:
            return body
        tools = [
            tool
            for tool in body["tools"]
            if as_text(as_object(as_object(tool).get("function")).get("name")) in named
        ]
        mode = (as_object(choice.get("allowed_tools")) or choice).get("mode")
        return body | {"tools": tools, "tool_choice": "auto" if mode == "auto" else "required"}
