from typing import Annotated, Literal

from msgspec import Meta

from proxy.core.model.chunk import REASONING_KEYS, Chunk
from proxy.core.model.stream_state import StreamState
from proxy.core.rules import base
from proxy.core.rules.base import Rule, RuleExample
from proxy.core.text.jsonio import as_text

_KNOWN_KEYS = (*REASONING_KEYS, "reasoning_text", "thinking")
_BLOCK_START = "<think>\n"
_BLOCK_END = "\n</think>\n\n"


class ReasoningOptions(base.Options, frozen=True):
    name: Annotated[
        Literal["reasoning_content", "reasoning", "reasoning_text", "thinking", "content"],
        Meta(
            description="The key: `reasoning_content`, `reasoning`, `reasoning_text`, `thinking` "
            "or `content`."
        ),
    ] = "reasoning_content"


class ReasoningField(Rule):
    """Puts reasoning under the one key that the client reads.

    Symptom: The model's thinking is not shown, or is shown twice.

    The same text under two keys counts once. `reasoning_details` is left alone, since clients send
    it back. For a client that shows only content, `name = "content"` puts the reasoning there, in a
    `<think>` block, unless the request asks for JSON.

    Can be wrong: All clients of an upstream get the same key. Clients that differ need an upstream
    each.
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
        if self._key == "content" and stream.request.json_schema is not None:
            self._key = "reasoning_content"  # beside a think block the answer would not parse
        self._latest_in_block: Chunk | None = None  # None unless a think block is open

    def feed(self, chunk: Chunk) -> list[Chunk]:
        texts = {}
        for key in _KNOWN_KEYS:
            text = as_text(chunk.delta.get(key))
            if text:
                texts[key] = text
        distinct_texts = dict.fromkeys(texts.values())
        reasoning = "".join(distinct_texts)
        if self._key == "content":
            if texts:
                chunk = chunk.without(*texts)
            return self._move_into_content(chunk, reasoning)
        if texts.keys() <= {self._key}:
            return [chunk]
        return [chunk.without(*texts).with_delta(**{self._key: reasoning})]

    def flush(self, finish: str | None) -> list[Chunk]:
        if finish is None:
            return []
        return self._close_block()

    def _move_into_content(self, chunk: Chunk, reasoning: str) -> list[Chunk]:
        """`reasoning` has been taken out of `chunk`. Any other payload closes the block."""
        if not reasoning:
            if chunk.has_payload:
                return [*self._close_block(), chunk]
            return [chunk]
        output = []
        if self._latest_in_block is None:
            output.append(chunk.sibling({"content": _BLOCK_START}))
        self._latest_in_block = chunk
        if chunk.has_payload:
            output.append(chunk.sibling({"content": reasoning}))
            output.extend(self._close_block())
            output.append(chunk)
        else:
            output.append(chunk.with_delta(content=reasoning))
        return output

    def _close_block(self) -> list[Chunk]:
        latest = self._latest_in_block
        if latest is None:
            return []
        self._latest_in_block = None
        return [latest.sibling({"content": _BLOCK_END})]
