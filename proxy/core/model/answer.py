"""What the first choice has answered, as it leaves the rules. Hints are searched for in it.

So that this search stays short, only the start and the end of a long text are kept, and only the
start of all the calls' arguments together.
"""

from collections import defaultdict, deque

from proxy.core.model.chunk import Chunk, SentWith
from proxy.core.text.jsonio import as_list, as_object, as_text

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
        self.call_names: dict[str, str] = {}  # of the calls, by index
        self.call_arguments: defaultdict[str, list[str]] = defaultdict(list)  # by index, in pieces
        self._arguments_size = 0

    @property
    def size(self) -> int:
        return len(self.content) + self._arguments_size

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
        for call in map(as_object, as_list(chunk.delta.get("tool_calls"))):
            index = str(call.get("index"))
            function = as_object(call.get("function"))
            self.call_names.setdefault(index, as_text(function.get("name")))
            room = _MAX_KEPT_CHARS - self._arguments_size
            piece = as_text(function.get("arguments"))[:room]
            if piece:
                self.call_arguments[index].append(piece)
                self._arguments_size += len(piece)
