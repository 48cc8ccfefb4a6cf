from typing import Annotated, Literal

from msgspec import Meta

from proxy.core.chunk import REASONING_KEYS, Chunk
from proxy.core.jsonio import as_text
from proxy.core.rules import base
from proxy.core.rules.base import Example, Rule
from proxy.core.stream import Stream

_KNOWN_KEYS = (*REASONING_KEYS, "reasoning_text", "thinking")


class ReasoningOptions(base.Options, frozen=True):
    name: Annotated[
        Literal["reasoning_content", "reasoning", "reasoning_text", "thinking"],
        Meta(description="The client's key: `reasoning_content`, `reasoning`, `reasoning_text` or `thinking`."),
    ] = "reasoning_content"


class ReasoningField(Rule):
    """Puts reasoning under the one key that the client reads.

    Symptom: The model's thinking is not shown, or is shown twice.

    The same text under two keys counts once. `reasoning_details` is left alone, since clients send it back.

    Can be wrong: All clients of an upstream get the same key. Clients that differ need an upstream each.
    """

    name = "reasoning_field"
    default = False
    Options = ReasoningOptions
    reads_text = False
    example = Example([{"reasoning": "Check"}, {"reasoning": " it.", "reasoning_content": " it."}, "Noon."])

    def __init__(self, stream: Stream, options: ReasoningOptions) -> None:
        super().__init__(stream, options)
        self._key: str = options.name

    def feed(self, chunk: Chunk) -> list[Chunk]:
        texts = {key: text for key in _KNOWN_KEYS if (text := as_text(chunk.delta.get(key)))}
        if texts.keys() <= {self._key}:
            return [chunk]
        return [chunk.without(*texts).with_delta(**{self._key: "".join(dict.fromkeys(texts.values()))})]
