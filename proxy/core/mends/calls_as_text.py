from typing import Any

from proxy.core.mends.base import (
    Details,
    Mend,
    MendExample,
    function_of,
    message_with_call,
    result_of_call,
    said,
    without,
)
from proxy.core.mends.loss import Loss
from proxy.core.mends.merging import join_contents
from proxy.core.mends.turns import Turn, map_turns
from proxy.core.text import jsonio
from proxy.core.text.jsonio import Json, as_text


class CallsAsText(Mend):
    """Writes earlier calls as the assistant's text, and their results as the user's.

    Refusal: `Only user and assistant roles are supported`

    The tools are still offered. A model that goes on to write its calls in this way is read by
    [`text_tool_calls`](rules.md#text_tool_calls).

    Gives up: The roles, the ids, and the form in which the model has learnt to see calls.
    """

    name = "calls_as_text"
    loss = Loss.TURNS_FORM
    phrases = ("assistant roles are supported!",)
    example = MendExample(
        "Only user and assistant roles are supported!",
        {"messages": [message_with_call(), result_of_call()]},
    )

    def apply(self, body: Json, details: Details) -> Json:
        return map_turns(body, _write_turn)


def _write_turn(turn: Turn) -> list[Json]:
    pairing = turn.pair()
    mended = []
    if turn.calls:
        calls = "\n".join(_write_call(call) for call in turn.calls)
        content = join_contents(turn.message.get("content"), calls)
        mended.append(without(turn.message, "tool_calls") | {"content": content})
    elif turn.message:
        mended.append(turn.message)

    # Without ids, only their order shows which call each result answers.
    results = [result for _, result in pairing.pairs if result] + pairing.strays
    pieces = []
    for result in results:
        pieces.extend(["<tool_response>", result.get("content"), "</tool_response>"])
    if pieces:
        mended.append(said("user", join_contents(*pieces, separator="\n")))
    return mended


def _write_call(call: Any) -> str:
    function = function_of(call)
    if not function:  # a call of another type
        return f"<tool_call>{jsonio.write_text(call)}</tool_call>"
    arguments = function.get("arguments") or {}
    parsed = jsonio.read_object(as_text(arguments))
    if parsed is not None:
        arguments = parsed
    written = jsonio.write_text({"name": function.get("name"), "arguments": arguments})
    return f"<tool_call>{written}</tool_call>"
