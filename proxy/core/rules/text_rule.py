"""The base of the rules that look for markers in content. A subclass writes one parser; this does the chunks."""

from typing import Any

from proxy.core.chunk import Chunk
from proxy.core.jsonio import Json
from proxy.core.rules.base import Rule
from proxy.core.scanner import Scanner, Step
from proxy.core.stream import Stream

_MAX_WAITING_CHUNKS = 32


class TextRule(Rule):
    def __init__(self, stream: Stream, options: Any) -> None:
        super().__init__(stream, options)
        self.finish: str | None = None  # why the text ended, once it has
        self.saw_reasoning = False
        self._scanner: Scanner | None = None
        self._parser: Step[None] | None = None
        self._parts: list[tuple[str, list[Any]]] = []
        self._waiting: list[Chunk] = []  # kept whole, so that they can leave untouched if their text is innocent
        self._last: Chunk | None = None
        self._held = 0
        self._removed = 0

    def parse(self, text: Scanner) -> Step[None]:
        """Read from `text`, and call `say`, `think` and `call`. Whatever follows its return passes untouched."""
        raise NotImplementedError

    def say(self, text: str) -> None:
        self._removed -= len(text)
        self._add("content", text)

    def think(self, text: str) -> None:
        self._add("reasoning_content", text)

    def call(self, name: str, arguments: str) -> None:
        # Without an index: the tool_calls rule numbers these together with any that the server parsed itself.
        function = {"name": name, "arguments": arguments}
        self._add("tool_calls", {"id": self.stream.new_call_id(), "type": "function", "function": function})

    def discard(self, text: str) -> None:
        self._held = 0

    @property
    def repairs(self) -> int:
        """Text that was only cut in other places is no repair."""
        return super().repairs if self._removed else 0

    def feed(self, chunk: Chunk) -> list[Chunk]:
        self.saw_reasoning = self.saw_reasoning or bool(chunk.reasoning)
        if chunk.content and (self._parser or not self._scanner):
            self._read(chunk)
            if chunk.delta.get("tool_calls"):
                return self.flush("tool_calls")
            return self._release() if self._parts or not self._parser or self._has_waited_enough() else []
        if chunk.delta.get("tool_calls"):
            return [*self.flush("tool_calls"), chunk]  # text after a call is read afresh
        return [*self._release(), chunk] if self._waiting else [chunk]

    def flush(self, finish: str | None) -> list[Chunk]:
        if self._scanner:
            self.finish = finish
            self._scanner.close()
            self._resume(self._scanner)
            self._scanner = self._parser = self.finish = None
        return self._release()

    def _read(self, chunk: Chunk) -> None:
        if self._scanner is None:
            self._scanner = Scanner()
            self._parser = self.parse(self._scanner)
        self._last = chunk
        self._waiting.append(chunk)
        self._held += len(chunk.content)
        self._removed += len(chunk.content)
        self._scanner.push(chunk.content)
        self._resume(self._scanner)
        self.check_held(self._held)

    def _resume(self, scanner: Scanner) -> None:
        if self._parser and next(self._parser, "returned"):
            self._parser = None
            self.say(scanner.take())

    def _has_waited_enough(self) -> bool:
        return len(self._waiting) >= _MAX_WAITING_CHUNKS

    def _add(self, key: str, value: Any) -> None:
        if not value:
            return
        self._held = 0
        if self._parts and self._parts[-1][0] == key:
            self._parts[-1][1].append(value)
        else:
            self._parts.append((key, [value]))

    def _release(self) -> list[Chunk]:
        waiting, self._waiting = self._waiting, []
        deltas: list[Json] = [{key: part if key == "tool_calls" else "".join(part)} for key, part in self._parts]
        self._parts = []
        if self._last is None or deltas == [{"content": "".join(chunk.content for chunk in waiting)}]:
            return waiting
        # Logprobs and unknown fields stand once: on what is left of their chunk, or with the text that replaces it.
        rests = [chunk.without("content") for chunk in waiting]
        made = [self._last.sibling(delta) for delta in deltas]
        if rests and deltas and not rests[-1].has_payload:
            made[0] = rests.pop().with_delta(**deltas[0])
        calls = [rest for rest in rests if rest.delta.get("tool_calls")]
        return [rest for rest in rests if not rest.is_blank and rest not in calls] + made + calls
