from proxy.core.mends.base import (
    Details,
    Mend,
    MendExample,
    messages,
    result_of_call,
    said,
)
from proxy.core.mends.loss import Loss
from proxy.core.mends.merging import join_contents
from proxy.core.mends.turns import Turn, id_answered, id_of, split_turns
from proxy.core.text.jsonio import Json

_LABEL = "Tool result:"


class StrayResults(Mend):
    """Moves a tool's result to its call, or makes it the user's text if there is no such call.

    Refusal: `Messages with role 'tool' must be a response to a preceding message with 'tool_calls'`

    Clients that shorten a long conversation often cut between a call and its result.

    Gives up: The result's place, or its role.
    """

    name = "stray_results"
    loss = Loss.PLACE
    phrases = (
        "must be a response to a pre ... message with 'tool_calls'",
        "no previous assistant message with a tool call",
    )
    example = MendExample(
        "Messages with role 'tool' must be a response to a preceding message with 'tool_calls'.",
        {"messages": [said("user", "When?"), result_of_call()]},
    )

    def apply(self, body: Json, details: Details) -> Json:
        if not messages(body):
            return body
        turns: list[Turn] = []
        waiting: dict[str, Turn] = {}  # the turn of each call that has no result yet
        for turn in split_turns(body):
            turns.append(turn)
            if not turn.calls and not turn.results:
                continue
            pairing = turn.pair()
            for call, result in pairing.pairs:
                if result is None:
                    waiting[id_of(call)] = turn
            if not pairing.strays:
                continue

            turn.results = [result for _, result in pairing.pairs if result]
            for stray in pairing.strays:
                caller = waiting.pop(id_answered(stray), None)
                if caller:
                    caller.results.append(stray)
                else:
                    turns.append(Turn(_as_users_text(stray)))
        return body | {"messages": [message for turn in turns for message in turn.messages]}


def _as_users_text(result: Json) -> Json:
    return said("user", join_contents(_LABEL, result.get("content"), separator="\n"))
