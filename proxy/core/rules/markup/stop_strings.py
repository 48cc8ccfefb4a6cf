from typing import Any

from proxy.core.model.chunk import Chunk
from proxy.core.model.stream_state import StreamState
from proxy.core.rules.base import RuleExample
from proxy.core.rules.markup.text_rule import TextRule
from proxy.core.text.scanner import Markers, Scanner, Step

_MAX_STRINGS = 64
_MAX_LENGTH = 256
_NOTHING = Markers([])


class StopStrings(TextRule):
    """Drops everything from a requested stop string on.

    Symptom: The request's `stop` text, and what follows it, is in the answer.

    Only a whole stop string counts: an answer that ends with the start of one keeps it. The finish becomes `stop`.
    Reasoning is not searched. The first 64 stop strings of up to 256 characters are watched.

    Can be wrong: A client that asks the server to include the stop string in another way than vLLM's
    `include_stop_str_in_output`, which turns the rule off. The server goes on generating until its own end.
    """

    name = "stop_strings"
    default = False
    example = RuleExample(["Noon.\nGu", "est: and"], {"stop": ["\nGuest:"]})

    def __init__(self, stream: StreamState, options: Any) -> None:
        super().__init__(stream, options)
        request = stream.request
        self._stops = Markers(
            [stop for stop in request.stop_strings if len(stop) <= _MAX_LENGTH][:_MAX_STRINGS]
        )
        self.retired = not self._stops.all or bool(request.body.get("include_stop_str_in_output"))
        self._stopped = False

    def feed(self, chunk: Chunk) -> list[Chunk]:
        if self._stopped and chunk.finish == "length":
            chunk = chunk.with_choice(finish_reason="stop")
        return super().feed(chunk)

    def parse(self, text: Scanner) -> Step[None]:
        self._stopped = self._stopped or bool((yield from text.until(self._stops, self.say)))
        yield from text.until(_NOTHING, self.discard)
