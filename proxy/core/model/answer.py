"""What the first choice has said, as it leaves the rules. Of a long text, only the start and the end are kept.

Of the calls' arguments only the start is kept, of all together, so that the search for hints stays short.
"""

from collections import defaultdict, deque

from proxy.core.model.chunk import Chunk
from proxy.core.text.jsonio import as_list, as_object, as_text

_MAX_KEPT_CHARS = 2**16
_LAST_PIECES = 4


class _Excerpt:
    def __init__(self) -> None:
        self._start: list[str] = []
        self._end: deque[str] = deque(maxlen=_LAST_PIECES)
        self._room = _MAX_KEPT_CHARS

    def add(self, text: str) -> None:
        if self._room > 0:
            self._start.append(text[: self._room])
        if len(text) > self._room:
            self._end.append(
                text[max(self._room, len(text) - _MAX_KEPT_CHARS // _LAST_PIECES, 0) :]
            )
        self._room -= len(text)

    def __len__(self) -> int:
        return min(_MAX_KEPT_CHARS - self._room, _MAX_KEPT_CHARS)

    def __str__(self) -> str:
        return "".join([*self._start, *self._end])


class Answer:
    def __init__(self) -> None:
        self.content = _Excerpt()
        self.closing_delta = ""  # the text that came with the finish
        self.has_reasoning = self.has_other_payload = False
        self.names: dict[str, str] = {}  # of the calls, by index
        self.arguments: defaultdict[str, list[str]] = defaultdict(list)  # in pieces
        self._arguments_size = 0

    @property
    def size(self) -> int:
        return len(self.content) + self._arguments_size

    def add(self, chunk: Chunk) -> None:
        if chunk.index != 0:
            return
        if chunk.content:
            self.content.add(chunk.content)
            self.closing_delta = chunk.content if chunk.split_from == "finish" else ""
        self.has_reasoning = self.has_reasoning or bool(chunk.reasoning)
        self.has_other_payload |= any(
            map(chunk.delta.get, ("tool_calls", "function_call", "refusal", "audio"))
        )
        for entry in map(as_object, as_list(chunk.delta.get("tool_calls"))):
            function, index = as_object(entry.get("function")), str(entry.get("index"))
            self.names.setdefault(index, as_text(function.get("name")))
            if piece := as_text(function.get("arguments"))[
                : _MAX_KEPT_CHARS - self._arguments_size
            ]:
                self.arguments[index].append(piece)
                self._arguments_size += len(piece)
