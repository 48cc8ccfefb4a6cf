import itertools

from proxy.core.mends.base import Details, Mend, MendExample, is_system, messages
from proxy.core.mends.loss import Loss
from proxy.core.mends.merging import merge_messages
from proxy.core.text.jsonio import Json


class SystemFirst(Mend):
    """Merges the leading system messages, and makes a later one a user message.

    Refusal: `System message must be at the beginning`

    A later one keeps its place, so that the start of the prompt stays the same. Only one that
    stands between a call and its results moves behind them.

    Gives up: A later message's role. The model may give its words less weight.
    """

    name = "system_first"
    loss = Loss.PLACE
    phrases = ("roles must alternate", "Unexpected role 'system' after", "roles are supported")
    # "System message must be at the beginning", in its many wordings.
    phrase_regex = (
        r"System messages? (must|can only|should) (be|appear) "
        r"(at the beginning|at the start|the first|first)"
    )
    example = MendExample(
        "System message must be at the beginning.",
        {
            "messages": [
                {"role": "user", "content": "When?"},
                {"role": "system", "content": "Use metres."},
            ]
        },
    )

    def apply(self, body: Json, details: Details) -> Json:
        leading = list(itertools.takewhile(is_system, messages(body)))
        rest = messages(body)[len(leading) :]

        mended = []
        if leading:
            mended.append(merge_messages(leading))
        # A later system message is held back while tool results follow it.
        held = []
        for message in rest:
            if is_system(message):
                held.append(message | {"role": "user"})
            elif message.get("role") == "tool":
                mended.append(message)
            else:
                mended.extend(held)
                held.clear()
                mended.append(message)
        mended.extend(held)
        return body | {"messages": mended}
