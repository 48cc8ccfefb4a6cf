from proxy.core.mends.base import (
    Details,
    Mend,
    MendExample,
    message_with_call,
    result_of_call,
    said,
)
from proxy.core.mends.loss import Loss
from proxy.core.mends.turns import Turn, id_of, map_turns
from proxy.core.text.jsonio import Json

_NO_RESULT = "(no result)"


class MissingResults(Mend):
    """Gives a call that has no result, or an empty one, a result that says so.

    Refusal: `An assistant message with 'tool_calls' must be followed by tool messages`

    Gives up: Nobody wrote `(no result)`.
    """

    name = "missing_results"
    loss = Loss.FILLER
    phrases = (
        "must be followed by tool messages",
        "Not the same number of function calls and responses",
    )
    example = MendExample(
        "An assistant message with 'tool_calls' must be followed by tool messages.",
        {"messages": [message_with_call(), said("user", "Never mind.")]},
    )

    def apply(self, body: Json, details: Details) -> Json:
        return map_turns(body, _with_all_results)


def _with_all_results(turn: Turn) -> list[Json]:
    results = []
    for result in turn.results:
        results.append(result | {"content": result.get("content") or _NO_RESULT})
    for call, answer in turn.pair().pairs:
        if answer is None:
            results.append(result_of_call(_NO_RESULT, id_of(call)))
    return Turn(turn.message, results).messages
