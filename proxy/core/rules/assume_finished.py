from typing import Any

from proxy.core.chunk import Chunk
from proxy.core.failure import End, Ending
from proxy.core.rules.base import Example, Rule
from proxy.core.stream import Stream


class AssumeFinished(Rule):
    """Counts a clean end of the body as `stop`, for servers that send no end marker.

    Symptom: Every answer is whole, yet ends in the error "the upstream's stream ended before the answer was finished".

    A broken connection or half an event is still an error.

    Can be wrong: Ollama and OVAI end the body cleanly when they fail. With this rule, such half answers look whole.
    """

    name = "assume_finished"
    default = False
    per_choice = False
    reads_text = False
    example = Example(["No", "on"], finish=None)

    def __init__(self, stream: Stream, options: Any) -> None:
        super().__init__(stream, options)
        self._saw_finish = False

    def feed(self, chunk: Chunk) -> list[Chunk]:
        self._saw_finish = bool(chunk.finish) or (self._saw_finish and not chunk.has_payload)
        return [chunk]

    def judge(self, ending: Ending) -> Ending:
        if ending is not End.CLOSED:
            return ending
        self.made_chunks = not self._saw_finish
        return End.DONE
