"""What the first choice has answered, as it leaves the rules. Hints are searched for in it.

So that this search stays short, only the start and the end of a long text are kept.
"""

from collections import deque

from proxy.core.model.chunk import Chunk, SentWith

_MAX_KEPT_CHARS = 2**16
_END_PIECES = 4
_MAX_END_PIECE_CHARS = _MAX_KEPT_CHARS // _END_PIECES
_OTHER_PAYLOAD_KEYS = ("tool_calls", "function_call", "refusal", "audio")


class _Excerpt:
    """The start of a text that arrives in pieces, and its last few pieces."""

    def __init__(self) -> None:
        self._start: list[str] = []
        self._end: deque[str] = deque(maxlen=_END_PIECES)
        self._room = _MAX_KEPT_CHARS  # left in `_start`

    def add(self, text: str) -> None:
        if self._room > 0:
            self._start.append(text[: self._room])
        if len(text) <= self._room:
            self._room -= len(text)
            return
        overflow = text[self._room :]
        self._end.append(overflow[-_MAX_END_PIECE_CHARS:])
        self._room = 0

    def __len__(self) -> int:
        return _MAX_KEPT_CHARS - self._room

    def __str__(self) -> str:
        return "".join([*self._start, *self._end])


class Answer:
    """What the first choice has said so far, as far as hints need it."""

    def __init__(self) -> None:
        self.content = _Excerpt()
        self.closing_delta = ""  # the text that came with the finish
        self.has_reasoning = False
        self.has_other_payload = False  # neither text nor reasoning

    @property
    def size(self) -> int:
        return len(self.content)

    def add(self, chunk: Chunk) -> None:
        if chunk.index != 0:
            return
        if chunk.content:
            self.content.add(chunk.content)
            self.closing_delta = chunk.content if chunk.sent_with is SentWith.FINISH else ""
        if not self.has_reasoning and chunk.reasoning:
            self.has_reasoning = True
        if any(map(chunk.delta.get, _OTHER_PAYLOAD_KEYS)):
            self.has_other_payload = True
