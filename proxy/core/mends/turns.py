"""A conversation as turns: each message with the tool results that follow it."""

from collections import defaultdict, deque
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from proxy.core.mends.base import messages
from proxy.core.text.jsonio import Json, as_list, as_object, as_text


class CallAndResult(NamedTuple):
    call: Any
    result: Json | None


class Pairing(NamedTuple):
    """Which of a turn's results answers which of its calls."""

    pairs: list[CallAndResult]  # in the order of the calls
    strays: list[Json]  # the results that answer none


@dataclass
class Turn:
    """A message, and the results straight after it."""

    message: Json  # empty, if the conversation opens with results
    results: list[Json] = field(default_factory=list)

    @property
    def calls(self) -> list[Any]:
        return as_list(self.message.get("tool_calls"))

    @property
    def messages(self) -> list[Json]:
        if not self.message:
            return self.results
        return [self.message, *self.results]

    def pair(self) -> Pairing:
        """By id. A result that has none answers the first call that is left."""
        results_by_id: defaultdict[str, deque[Json]] = defaultdict(deque)
        for result in self.results:
            results_by_id[id_answered(result)].append(result)

        pairs = []
        for call in self.calls:
            candidates = results_by_id[id_of(call)] or results_by_id[""]
            answer = candidates.popleft() if candidates else None
            pairs.append(CallAndResult(call, answer))
        strays = [result for left in results_by_id.values() for result in left]
        return Pairing(pairs, strays)


def split_turns(body: Json) -> list[Turn]:
    turns = [Turn({})]
    for message in messages(body):
        if message.get("role") == "tool":
            turns[-1].results.append(message)
        else:
            turns.append(Turn(message))
    return turns


def map_turns(body: Json, change: Callable[[Turn], list[Json]]) -> Json:
    """`change` gives the messages that take the place of a turn with calls or results."""
    if not messages(body):
        return body
    mended = []
    for turn in split_turns(body):
        if turn.calls or turn.results:
            mended.extend(change(turn))
        else:
            mended.extend(turn.messages)
    return body | {"messages": mended}


def id_of(call: Any) -> str:
    return as_text(as_object(call).get("id"))


def id_answered(result: Json) -> str:
    return as_text(result.get("tool_call_id"))
