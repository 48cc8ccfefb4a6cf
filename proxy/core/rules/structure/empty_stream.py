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

    It acts on a stream that ends in `stop` with no payload at all, three or more `content: ""`
    deltas, and no usage showing that next to nothing was generated. From OVAI, one such delta is
    enough. It asks through `/api/chat` where the server answers that in Ollama's form, else
    unstreamed, inside the same response. If that is empty too, that is the answer. After two
    recoveries in a row, the upstream and model keep the route for ten minutes, and the log names
    the setting that makes it permanent.

    Can be wrong: A model that meant to say nothing is asked twice, which costs twice. Usage is that
    of the second try.
    """

    name = "empty_stream"
    default = True
    per_choice = False
    example = RuleExample(["", "", ""])

    def __init__(self, stream: StreamState, options: Any) -> None:
        super().__init__(stream, options)
        self.retired = not stream.request.stream
        self._empty_deltas = 0
        self._has_finish = False
        self._is_ovai = False
        self._completion_tokens: int | None = None

    def feed(self, chunk: Chunk) -> list[Chunk]:
        self._is_ovai = self.stream.server is ServerKind.OVAI
        reason = standard_reason(chunk.finish)
        if _says_something(chunk) or not self._may_end_empty_stream(reason):
            self.retired = True
        if reason is not None:
            self._has_finish = True
        if chunk.delta.get("content") == "":
            self._empty_deltas += 1
        tokens = as_object(chunk.body.get("usage")).get("completion_tokens")
        if isinstance(tokens, int):
            self._completion_tokens = max(tokens, self._completion_tokens or 0)
        return [chunk]

    def judge(self, ending: Ending) -> Ending:
        if not self.retired and self._is_whole(ending) and self._has_lost_text():
            return End.EMPTY
        return ending

    def _may_end_empty_stream(self, reason: str | None) -> bool:
        if reason == "length":
            return self._is_ovai
        return reason in (None, "stop")

    def _is_whole(self, ending: Ending) -> bool:
        if isinstance(ending, Failure):
            return self._has_finish and ending.broke_off
        return self._has_finish or ending is End.DONE

    def _has_lost_text(self) -> bool:
        min_deltas = _MIN_EMPTY_DELTAS
        next_to_nothing = _NEXT_TO_NOTHING
        if self._is_ovai:
            # Its deltas are batches of tokens, and it counts no end-of-turn mark.
            min_deltas = 1
            next_to_nothing = 0
        if self._empty_deltas < min_deltas:
            return False
        return self._completion_tokens is None or self._completion_tokens > next_to_nothing


def _says_something(chunk: Chunk) -> bool:
    """Delta members that ssefix does not know count too."""
    if chunk.has_payload:
        return True
    return any(value for key, value in chunk.delta.items() if key not in ("role", "function_call"))
