from proxy.core.mends.base import (
    Details,
    Mend,
    MendExample,
    result_of_call,
    said,
)
from proxy.core.mends.loss import Loss
from proxy.core.mends.turns import Turn, map_turns
from proxy.core.text.jsonio import Json

_TWO_CALLS = [{"id": "a", "function": {"name": "tide"}}, {"id": "b", "function": {"name": "wind"}}]


class OneCallPerTurn(Mend):
    """Makes a turn with several calls one turn for each, followed by its result.

    Refusal: `This model only supports single tool-calls at once`

    Gives up: The model seems to have made its calls one after the other.
    """

    name = "one_call_per_turn"
    loss = Loss.PLACE
    phrases = ("only supports single tool-calls",)
    example = MendExample(
        "This model only supports single tool-calls at once!",
        {
            "messages": [
                {"role": "assistant", "tool_calls": _TWO_CALLS},
                result_of_call("12:00", "a"),
                result_of_call("West", "b"),
            ]
        },
    )

    def apply(self, body: Json, details: Details) -> Json:
        return map_turns(body, _split_calls)


def _split_calls(turn: Turn) -> list[Json]:
    if len(turn.calls) <= 1:
        return turn.messages
    pairing = turn.pair()
    mended = []
    caller = turn.message  # only the first keeps what was said with the calls
    for call, result in pairing.pairs:
        mended.append(caller | {"tool_calls": [call]})
        if result:
            mended.append(result)
        caller = said("assistant", "")
    return mended + pairing.strays
