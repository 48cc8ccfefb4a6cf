from typing import Any

from proxy.core.model.chunk import Chunk
from proxy.core.model.failure import End, Ending, Failure
from proxy.core.model.server_kind import ServerKind
from proxy.core.model.stream_state import StreamState
from proxy.core.rules.base import Rule, RuleExample
from proxy.core.rules.structure.finish_reason import standard_reason
from proxy.core.text.jsonio import as_object

_MIN_EMPTY_DELTAS = 3
_NEXT_TO_NOTHING = 2  # tokens: an end-of-turn mark, and perhaps a line break


class EmptyStream(Rule):
    """Asks once more, by another route, when a stream has only empty deltas.

    Symptom: The answer is blank when streamed, and fine when not.

    It acts on a stream that ends in `stop` with no payload at all, three or more `content: ""` deltas, and no usage
    showing that next to nothing was generated. From OVAI, one such delta is enough.
    It asks through `/api/chat` where the server answers that in Ollama's
    form, else unstreamed, inside the same response. If that is empty too, that is the answer. After two recoveries in
    a row, the upstream and model keep the route for ten minutes, and the log names the setting that makes it permanent.

    Can be wrong: A model that meant to say nothing is asked twice, which costs twice. Usage is that of the second try.
    """

    name = "empty_stream"
    default = True
    per_choice = False
    example = RuleExample(["", "", ""])

    def __init__(self, stream: StreamState, options: Any) -> None:
        super().__init__(stream, options)
        self.retired = not stream.request.stream
        self._empty_deltas = 0
        self._stopped = False
        self._is_ovai = False  # its deltas are batches, and it counts no end-of-turn mark
        self._generated: int | None = None

    def feed(self, chunk: Chunk) -> list[Chunk]:
        reason = standard_reason(chunk.finish)
        says_something = chunk.has_payload or any(
            value for key, value in chunk.delta.items() if key not in ("role", "function_call")
        )
        self._is_ovai = self.stream.server is ServerKind.OVAI
        self.retired = says_something or reason not in (
            None,
            "stop",
            "length" if self._is_ovai else None,
        )
        self._stopped |= reason is not None
        self._empty_deltas += chunk.delta.get("content") == ""
        if isinstance(count := as_object(chunk.body.get("usage")).get("completion_tokens"), int):
            self._generated = max(count, self._generated or 0)
        return [chunk]

    def judge(self, ending: Ending) -> Ending:
        whole = ending is End.DONE or (
            self._stopped and (not isinstance(ending, Failure) or ending.broke_off)
        )
        said_nothing = self._generated is not None and self._generated <= (
            0 if self._is_ovai else _NEXT_TO_NOTHING
        )
        has_gaps = self._empty_deltas >= (1 if self._is_ovai else _MIN_EMPTY_DELTAS)
        lost = whole and not self.retired and has_gaps and not said_nothing
        return End.EMPTY if lost else ending
