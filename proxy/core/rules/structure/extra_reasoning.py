from typing import Annotated

from msgspec import Meta

from proxy.core.model.chunk import PAYLOAD_KEYS, REASONING_KEYS, Chunk
from proxy.core.model.stream_state import StreamState
from proxy.core.rules import base
from proxy.core.rules.base import Rule, RuleExample, ShortText
from proxy.core.text.jsonio import as_text


class ExtraReasoningOptions(base.Options, frozen=True):
    keys: Annotated[
        tuple[ShortText, ...], Meta(description="The keys in which the server sends reasoning.")
    ] = ()

    def __post_init__(self) -> None:
        for key in self.keys:
            if key in ("role", *PAYLOAD_KEYS):
                raise ValueError(f"keys cannot have {key!r}, which has a meaning of its own")


class ExtraReasoning(Rule):
    """Takes the text under keys that you name for reasoning.

    Symptom: The model's thinking comes under a key of the server's own, which no client reads.

    The text moves to `reasoning_content` before the other rules run, so they repair it like any
    reasoning. The same text under two keys counts once.

    Can be wrong: A client that was made for that server no longer finds the text under its key.
    """

    name = "extra_reasoning"
    default = False
    reads_text = False
    Options = ExtraReasoningOptions
    example = RuleExample([{"thought": "Check it."}, "Noon."], options={"keys": ["thought"]})

    def __init__(self, stream: StreamState, options: ExtraReasoningOptions) -> None:
        super().__init__(stream, options)
        self._keys = options.keys

    def feed(self, chunk: Chunk) -> list[Chunk]:
        keys = [key for key in self._keys if as_text(chunk.delta.get(key))]
        if not keys:
            return [chunk]
        has_other_shape = any(map(chunk.delta.get, REASONING_KEYS)) and not chunk.reasoning
        if has_other_shape:  # such as a list of parts, which would be overwritten
            return [chunk]
        texts = [chunk.reasoning, *(chunk.delta[key] for key in keys)]
        reasoning = "".join(dict.fromkeys(texts))
        return [chunk.without("reasoning", *keys).with_delta(reasoning_content=reasoning)]
