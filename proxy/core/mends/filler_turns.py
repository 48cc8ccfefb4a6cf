import itertools

from proxy.core.mends.base import (
    Details,
    Mend,
    MendExample,
    is_system,
    message_with_call,
    messages,
    result_of_call,
    said,
)
from proxy.core.mends.loss import Loss
from proxy.core.text.jsonio import Json

_OPENING = said("user", "Begin.")
_ACKNOWLEDGEMENT = said("assistant", "OK.")


class FillerTurns(Mend):
    """Adds the turn that a server insists on.

    Refusal: `Unexpected role 'user' after role 'tool'`, `No user query found in messages`

    The assistant says `OK.` between a tool's result and the user. The user says `Begin.` in a
    conversation that the user does not open.

    Gives up: Nobody wrote those words.
    """

    name = "filler_turns"
    loss = Loss.FILLER
    phrases = ("Unexpected role 'user' after role 'tool'", "No user query found")
    example = MendExample(
        "Unexpected role 'user' after role 'tool'",
        {"messages": [message_with_call(), result_of_call(), said("user", "Thanks.")]},
    )

    def apply(self, body: Json, details: Details) -> Json:
        if not messages(body):
            return body
        mended = list(itertools.takewhile(is_system, messages(body)))
        rest = messages(body)[len(mended) :]
        if not rest or rest[0].get("role") != "user":
            mended.append(_OPENING)
        for message in rest:
            follows_result = bool(mended) and mended[-1].get("role") == "tool"
            if follows_result and message.get("role") == "user":
                mended.append(_ACKNOWLEDGEMENT)
            mended.append(message)
        return body | {"messages": mended}
