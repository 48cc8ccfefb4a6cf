from proxy.core.mends.base import Details, Mend, MendExample, map_messages, message_with_call
from proxy.core.mends.loss import Loss
from proxy.core.mends.refusal import Refusal
from proxy.core.text.jsonio import Json, as_text

# The detail for a server that counts empty reasoning as missing.
_EMPTY_IS_MISSING = "empty is missing"


class ReasoningRequired(Mend):
    """Gives the assistant's turns a `reasoning_content`.

    Refusal: `reasoning_content … must be passed back to the API`, `reasoning_content is missing`

    It is a copy of the turn's `reasoning`, or else empty. Kimi counts that as missing, so there,
    and in a guess, a turn with calls gets one space.

    Gives up: Nothing more. But reasoning that the client has dropped does not come back, and the
    model is without it.
    """

    name = "reasoning_required"
    loss = Loss.FILLER
    phrases = (
        "must be passed back to the API",
        "requires `reasoning_content`",
        "Missing `reasoning_content`",
    )
    guessed_details = (_EMPTY_IS_MISSING,)
    example = MendExample(
        "The `reasoning_content` must be passed back to the API.",
        {"messages": [message_with_call()]},
    )

    def read(self, refusal: Refusal, body: Json) -> Details | None:
        if refusal.has_phrase("reasoning_content is missing"):
            return (_EMPTY_IS_MISSING,)
        return super().read(refusal, body)

    def apply(self, body: Json, details: Details) -> Json:
        if details:
            return map_messages(body, _fill_turn_with_calls)
        return map_messages(body, _fill_turn)


def _fill_turn(message: Json, placeholder: str = "") -> Json:
    if message.get("role") != "assistant" or message.get("reasoning_content"):
        return message
    reasoning = as_text(message.get("reasoning")) or placeholder
    return message | {"reasoning_content": reasoning}


def _fill_turn_with_calls(message: Json) -> Json:
    if not message.get("tool_calls"):
        return message
    return _fill_turn(message, placeholder=" ")
