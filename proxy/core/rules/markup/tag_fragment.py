from typing import Any

from proxy.core.model.chunk import Chunk
from proxy.core.model.stream_state import StreamState
from proxy.core.rules.base import Rule, RuleExample

_TAG = "<think>"
_MAX_HELD_CHUNKS = 32


class TagFragment(Rule):
    """Drops opening content that is only a prefix of `<think>`, when reasoning follows.

    Symptom: The answer starts with `<think`.

    llama.cpp's Granite parser sends the tag's first tokens as content before it knows what they
    are. The prefix is held until the next text: more content releases it untouched, so an answer
    that opens with `<th>` is safe.

    Can be wrong: Only if a model really answers "<" or "<t" and starts to reason after that.
    """

    name = "tag_fragment"
    default = True
    example = RuleExample(["<t", "hink", {"reasoning_content": "Check."}, "Noon."])

    def __init__(self, stream: StreamState, options: Any) -> None:
        super().__init__(stream, options)
        self._held: list[Chunk] = []
        self._text = ""

    def feed(self, chunk: Chunk) -> list[Chunk]:
        if not self._held and not chunk.has_payload:
            return [chunk]
        self._text += chunk.content
        self._held.append(chunk)
        could_be_tag = self._text and _TAG.startswith(self._text)
        if could_be_tag:
            if chunk.reasoning:
                self._drop_held_content()
            elif self._can_wait_after(chunk):
                return []
        self.retired = True
        return self._release()

    def flush(self, finish: str | None) -> list[Chunk]:
        return self._release()

    def _can_wait_after(self, chunk: Chunk) -> bool:
        has_other_payload = chunk.without("content").has_payload
        return not has_other_payload and len(self._held) < _MAX_HELD_CHUNKS

    def _drop_held_content(self) -> None:
        kept = []
        for chunk in self._held:
            if chunk.content:
                kept.extend(chunk.without("content").unless_blank())
            else:
                kept.append(chunk)
        self._held = kept

    def _release(self) -> list[Chunk]:
        held = self._held
        self._held = []
        return held
