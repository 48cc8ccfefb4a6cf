from proxy.core.mends.base import Details, Mend, MendExample, with_messages, without
from proxy.core.mends.refusal import Refusal
from proxy.core.text.jsonio import Json

_KEYS = ("reasoning", "reasoning_details")


class ReasoningDropped(Mend):
    """Drops `reasoning` from the history, for a server that takes it under no name.

    Refusal: `reasoning is unsupported` in a message, or `extra_forbidden` for it

    The same goes for `reasoning_details`.

    Gives up: The model's earlier thoughts, for which such a server has no place. All that was said stays.
    """

    name = "reasoning_dropped"
    reads_fields = True
    example = MendExample(
        "property 'messages.1.assistant.reasoning' is unsupported",
        {"messages": [{"role": "assistant", "reasoning": "Check.", "content": "Noon."}]},
    )

    def read(self, refusal: Refusal, body: Json) -> Details | None:
        return (
            tuple(key for key in _KEYS if refusal.fields & ({key, f"messages.{key}"} - body.keys()))
            or None
        )

    def apply(self, body: Json, details: Details) -> Json:
        return with_messages(body, lambda message: without(message, *details or _KEYS))
