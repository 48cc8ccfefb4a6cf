from typing import Any

from proxy.core.chunk import Chunk
from proxy.core.rules.base import Example, Rule
from proxy.core.stream import Stream


class FirstTokenEcho(Rule):
    """Drops the second of two identical opening deltas. On with the `localai` profile.

    Symptom: The first word is doubled ("HelloHello there"), or JSON opens with `{"{"`.

    LocalAI 4.1.2 and 4.1.3 attach the first token to llama.cpp's role element too. Fixed builds send that element as
    an empty chunk, so an empty chunk after the role chunk marks a real repeat; so do counters or logprobs that differ.
    One copy goes, and nothing is held back.

    Can be wrong: A model that really opens with a repeat ("ha", "ha") loses one copy in three cases, none of which
    shows on the wire: a request with tools on a fixed LocalAI up to 4.2.4; a backend other than llama-cpp that reports
    zero counters; and a first character that takes several tokens, as some emoji do. `auto` also takes any other server
    that opens with an all-zero `usage` for LocalAI. For such a server, set this rule to `false`.
    """

    name = "first_token_echo"
    default = False
    example = Example([{"role": "assistant"}, "High", "High", " tide"])

    def __init__(self, stream: Stream, options: Any) -> None:
        super().__init__(stream, options)
        self._opening: Chunk | None = None
        self._first: Chunk | None = None

    def feed(self, chunk: Chunk) -> list[Chunk]:
        if self._first:
            self.retired = True
            return [] if self._is_echo(self._first, chunk) else [chunk]
        if chunk.content or chunk.reasoning:
            self._first = chunk
        elif self._opening and self._opening.delta.get("role"):
            self.retired = True
        else:
            self._opening = chunk
        self.retired |= bool(chunk.delta.get("tool_calls"))
        return [chunk]

    def _is_echo(self, first: Chunk, second: Chunk) -> bool:
        # LocalAI reports usage on every chunk. A server that does so only on its role chunk is another one.
        stopped_counting = bool(self._opening and self._opening.body.get("usage") and not first.body.get("usage"))
        return _essence(first) == _essence(second) and not second.finish and not stopped_counting


def _essence(chunk: Chunk) -> tuple[Any, ...]:
    delta = {key: value for key, value in chunk.delta.items() if value and key != "role"}
    return delta, chunk.extras, {key: value for key, value in chunk.choice_extras.items() if value}
