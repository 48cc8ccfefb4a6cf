"""What the first choice has said, as it leaves the rules. Of a long text, only the start and the end are kept."""

from collections import defaultdict, deque

from proxy.core.chunk import Chunk
from proxy.core.jsonio import as_list, as_object, as_text

_MAX_KEPT_CHARS = 2**16
_LAST_PIECES = 4


class _Text:
    def __init__(self) -> None:
        self._start: list[str] = []
        self._end: deque[str] = deque(maxlen=_LAST_PIECES)
        self._room = _MAX_KEPT_CHARS

    def add(self, text: str) -> None:
        if self._room > 0:
            self._start.append(text[: self._room])
        if len(text) > self._room:
            self._end.append(text[max(self._room, len(text) - _MAX_KEPT_CHARS // _LAST_PIECES, 0) :])
        self._room -= len(text)

    def __str__(self) -> str:
        return "".join([*self._start, *self._end])


class Answer:
    def __init__(self) -> None:
        self.content = _Text()
        self.closing_delta = ""  # the text that came with the finish
        self.has_reasoning = self.has_other_payload = False
        self.names: dict[str, str] = {}  # of the calls, by index
        self.arguments: defaultdict[str, _Text] = defaultdict(_Text)

    def add(self, chunk: Chunk) -> None:
        if chunk.index != 0:
            return
        if chunk.content:
            self.content.add(chunk.content)
            self.closing_delta = chunk.content if chunk.split_from == "finish" else ""
        self.has_reasoning = self.has_reasoning or bool(chunk.reasoning)
        self.has_other_payload |= any(map(chunk.delta.get, ("tool_calls", "function_call", "refusal", "audio")))
        for entry in map(as_object, as_list(chunk.delta.get("tool_calls"))):
            function, index = as_object(entry.get("function")), str(entry.get("index"))
            self.names.setdefault(index, as_text(function.get("name")))
            self.arguments[index].add(as_text(function.get("arguments")))
