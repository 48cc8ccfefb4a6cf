from proxy.core.mends.base import Details, Mend, MendExample, map_messages, without
from proxy.core.mends.loss import Loss
from proxy.core.mends.refusal import Refusal
from proxy.core.text.jsonio import Json

_KEYS = ("reasoning", "reasoning_details")


class ReasoningDropped(Mend):
    """Drops `reasoning` from the history, for a server that takes it under no name.

    Refusal: `reasoning is unsupported` in a message, or `extra_forbidden` for it

    The same goes for `reasoning_details`.

    Gives up: The model's earlier thoughts, for which such a server has no place. All that was said
    stays.
    """

    name = "reasoning_dropped"
    loss = Loss.THOUGHTS
    reads_fields = True
    configured_details = _KEYS
    example = MendExample(
        "property 'messages.1.assistant.reasoning' is unsupported",
        {"messages": [{"role": "assistant", "reasoning": "Check.", "content": "Noon."}]},
    )

    def read(self, refusal: Refusal, body: Json) -> Details | None:
        # A field that the request has at its top level is not a member of a message.
        fields = refusal.fields - body.keys()
        refused_keys = [key for key in _KEYS if key in fields or f"messages.{key}" in fields]
        if not refused_keys:
            return None
        return tuple(refused_keys)

    def apply(self, body: Json, details: Details) -> Json:
        return map_messages(body, lambda message: without(message, *details))
