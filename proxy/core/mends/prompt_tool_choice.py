from proxy.core.mends.base import (
    Details,
    Mend,
    MendExample,
    said,
    without,
)
from proxy.core.mends.instructions import with_final_instruction
from proxy.core.mends.loss import Loss
from proxy.core.mends.named_tool_choice import mode_of
from proxy.core.mends.refusal import Refusal
from proxy.core.model.request import ChatRequest
from proxy.core.text.jsonio import Json, as_object

_REFUSED = r"(not|nt) support\w*|unsupported|incompatible|not allowed|only (support\w* )?auto"


class PromptToolChoice(Mend):
    """Asks for a call in words, in place of a `tool_choice` that forces one.

    Refusal: Any that names `tool_choice` as not supported, such as
    `tool_choice 'required' is incompatible with thinking enabled`

    Gives up: The call is no longer forced, so the model may answer without one.
    """

    name = "prompt_tool_choice"
    loss = Loss.FEATURE
    effect_when_always_on = "forces no call in any request"
    example = MendExample(
        "tool_choice 'required' is incompatible with thinking enabled",
        {
            "messages": [said("user", "When?")],
            "tools": [{"function": {"name": "tide"}}],
            "tool_choice": "required",
        },
    )

    def read(self, refusal: Refusal, body: Json) -> Details | None:
        if refusal.names("tool.choice") and refusal.names(_REFUSED):
            return ()
        return None

    def apply(self, body: Json, details: Details) -> Json:
        words = _choice_in_words(ChatRequest(body))
        if not words:
            return body
        return with_final_instruction(without(body, "tool_choice"), words)


def _choice_in_words(request: ChatRequest) -> str:
    choice = request.body.get("tool_choice")
    names = list(request.callable_tools)
    if not names:
        return ""
    if choice == "required":
        return "Reply with a call of one of the tools."
    if not as_object(choice):
        return ""
    if mode_of(as_object(choice)) == "auto":
        return f"Call no other tools than: {', '.join(names)}."
    return f"Reply with a call of {' or '.join(names)}."
