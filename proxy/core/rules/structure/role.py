from typing import Any

from proxy.core.model.chunk import Chunk
from proxy.core.model.stream_state import StreamState
from proxy.core.rules.base import Rule, RuleExample


class Role(Rule):
    """Sends `role: "assistant"` once per choice, first, and opens choices in the order 0, 1, 2.

    Symptom: The role reads "assistantassistant…", or the SDK says that it is missing.

    Can be wrong: A server that answers in another role on purpose has it renamed.
    """

    name = "role"
    default = True
    tidies = True
    per_choice = False
    outlives_attempt = True
    reads_text = False
    example = RuleExample(
        [{"role": "assistant", "content": "No"}, {"role": "assistant", "content": "on"}]
    )

    def __init__(self, stream: StreamState, options: Any) -> None:
        super().__init__(stream, options)
        self._choices_opened = 0

    def feed(self, chunk: Chunk) -> list[Chunk]:
        role = chunk.delta.get("role")
        if chunk.index < self._choices_opened:
            if role is None:
                return [chunk]
            return [chunk.without("role")]

        output = []
        for skipped_index in range(self._choices_opened, chunk.index):
            output.append(chunk.sibling({"role": "assistant"}, index=skipped_index))
        self._choices_opened = chunk.index + 1
        if role != "assistant":
            delta = {"role": "assistant"} | chunk.without("role").delta
            chunk = chunk.with_choice(delta=delta)
        output.append(chunk)
        return output
