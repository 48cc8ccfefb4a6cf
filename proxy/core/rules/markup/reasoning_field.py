from typing import Annotated, Literal

from msgspec import Meta

from proxy.core.model.chunk import REASONING_KEYS, Chunk
from proxy.core.model.stream_state import StreamState
from proxy.core.rules import base
from proxy.core.rules.base import Rule, RuleExample
from proxy.core.text.jsonio import as_text

_KNOWN_KEYS = (*REASONING_KEYS, "reasoning_text", "thinking")


class ReasoningOptions(base.Options, frozen=True):
    name: Annotated[
        Literal["reasoning_content", "reasoning", "reasoning_text", "thinking", "content"],
        Meta(
            description="The key: `reasoning_content`, `reasoning`, `reasoning_text`, `thinking` or `content`."
        ),
    ] = "reasoning_content"


class ReasoningField(Rule):
    """Puts reasoning under the one key that the client reads.

    Symptom: The model's thinking is not shown, or is shown twice.

    The same text under two keys counts once. `reasoning_details` is left alone, since clients send it back.
    For a client that shows only content, `name = "content"` puts the reasoning there, in a `<think>` block.

    Can be wrong: All clients of an upstream get the same key. Clients that differ need an upstream each.
    """

    name = "reasoning_field"
    default = False
    Options = ReasoningOptions
    reads_text = False
    example = RuleExample(
        [{"reasoning": "Check"}, {"reasoning": " it.", "reasoning_content": " it."}, "Noon."]
    )

    def __init__(self, stream: StreamState, options: ReasoningOptions) -> None:
        super().__init__(stream, options)
        self._key: str = options.name
        self._open_block: Chunk | None = None  # the latest chunk in it

    def feed(self, chunk: Chunk) -> list[Chunk]:
        texts = {key: text for key in _KNOWN_KEYS if (text := as_text(chunk.delta.get(key)))}
        thought = "".join(dict.fromkeys(texts.values()))
        if self._key == "content":
            return self._in_content(chunk.without(*texts) if texts else chunk, thought)
        if texts.keys() <= {self._key}:
            return [chunk]
        return [chunk.without(*texts).with_delta(**{self._key: thought})]

    def flush(self, finish: str | None) -> list[Chunk]:
        return self._close_block() if finish else []

    def _in_content(self, chunk: Chunk, thought: str) -> list[Chunk]:
        if not thought:
            return [*self._close_block(), chunk] if chunk.has_payload else [chunk]
        opening = [] if self._open_block else [chunk.sibling({"content": "<think>\n"})]
        self._open_block = chunk
        if chunk.has_payload:
            return [*opening, chunk.sibling({"content": thought}), *self._close_block(), chunk]
        return [*opening, chunk.with_delta(content=thought)]

    def _close_block(self) -> list[Chunk]:
        latest, self._open_block = self._open_block, None
        return [latest.sibling({"content": "\n</think>\n\n"})] if latest else []
