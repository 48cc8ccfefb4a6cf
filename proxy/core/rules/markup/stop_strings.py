from typing import Any

from proxy.core.model.chunk import Chunk
from proxy.core.model.stop_strings import watched_stop_strings
from proxy.core.model.stream_state import StreamState
from proxy.core.rules.base import RuleExample
from proxy.core.rules.markup.text_rule import TextRule
from proxy.core.text.scanner import Markers, Scanner, Step

_END_OF_TEXT = Markers([])  # with nothing to find, a search runs to the end


class StopStrings(TextRule):
    """Drops everything from a requested stop string on.

    Symptom: The request's `stop` text, and what follows it, is in the answer.

    Only a whole stop string counts: an answer that ends with the start of one keeps it. The finish
    becomes `stop`, with the string as its `stop_reason`, as in vLLM. Reasoning is not searched. The
    first 64 stop strings of up to 256 characters are watched.

    Can be wrong: A client that asks the server to include the stop string in another way than
    vLLM's `include_stop_str_in_output`, which turns the rule off. The server goes on generating
    until its own end.
    """

    name = "stop_strings"
    default = False
    example = RuleExample(["Noon.\nGu", "est: and"], {"stop": ["\nGuest:"]})

    def __init__(self, stream: StreamState, options: Any) -> None:
        super().__init__(stream, options)
        self._stops = Markers(watched_stop_strings(stream.request.body))
        self._stop: str | None = None  # that has been seen
        self.retired = not self._stops.all

    def feed(self, chunk: Chunk) -> list[Chunk]:
        if self._stop and chunk.finish in ("stop", "length"):
            chunk = chunk.with_choice(finish_reason="stop", stop_reason=self._stop)
        return super().feed(chunk)

    def parse(self, text: Scanner) -> Step[None]:
        # Text after a tool call is parsed anew, and an earlier stop string still holds for it.
        if not self._stop:
            self._stop = yield from text.until(self._stops, self.say)
        yield from text.until(_END_OF_TEXT, self.discard)
