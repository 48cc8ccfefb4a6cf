"""The base of the rules that look for markers in content. A subclass writes one parser; this does the chunks."""

import re
from typing import Any

from proxy.core.chunk import Chunk
from proxy.core.jsonio import Json
from proxy.core.rules.base import ALWAYS, NEVER, Rule
from proxy.core.scanner import Scanner, Step
from proxy.core.stream import Stream

MAX_WAITING_CHUNKS = 2048  # beyond this only their text is kept, and it leaves cut in other places
_STRIDE = 2**18  # one search keeps every other thread waiting


class TextRule(Rule):
    """A chunk waits whole until all of its text has been said, and then leaves as it came. Only an edit cuts anew."""

    def __init__(self, stream: Stream, options: Any) -> None:
        super().__init__(stream, options)
        self.finish: str | None = None  # why the text ended, once it has
        self.saw_reasoning = False
        self._scanner: Scanner | None = None
        self._parser: Step[None] | None = None
        self._parts: list[tuple[str, list[Any]]] = []  # what the parser has made of the waiting chunks' text
        self._waiting: list[Chunk] = []
        self._has_discarded = False
        self._last: Chunk | None = None
        self._last_key = ""
        self._held = 0

    def parse(self, text: Scanner) -> Step[None]:
        """Read from `text`, and call `say`, `think` and `call`. Whatever follows its return passes untouched."""
        raise NotImplementedError

    def say(self, text: str) -> None:
        self._add("content", text)

    def think(self, text: str) -> None:
        self._add("reasoning_content", text)

    def call(self, name: str, arguments: str) -> None:
        # Without an index: the tool_calls rule numbers these together with any that the server parsed itself.
        function = {"name": name, "arguments": arguments}
        self._add("tool_calls", {"id": self.stream.new_call_id(), "type": "function", "function": function})

    def discard(self, text: str) -> None:
        self._held, self._has_discarded = 0, True

    def feed(self, chunk: Chunk) -> list[Chunk]:
        self.saw_reasoning = self.saw_reasoning or bool(chunk.reasoning)
        is_read = chunk.content and (self._parser or not self._scanner)
        if is_read:
            said = self._read(chunk)
        if chunk.delta.get("tool_calls"):  # text after a call is read afresh
            return self._end_text("tool_calls") + ([] if is_read else [chunk])
        if is_read:
            return self._release_decided() if said or len(self._waiting) >= MAX_WAITING_CHUNKS else []
        if self._waiting and not chunk.has_payload:
            self._waiting.append(chunk)
            return self._release_anew() if len(self._waiting) >= MAX_WAITING_CHUNKS else []
        # Text that has been said keeps its place ahead of other payload. Text that is held has none yet.
        return [*self._release_anew(), chunk] if self._parts else [chunk]

    def flush(self, finish: str | None) -> list[Chunk]:
        return self._end_text(finish)

    def trigger(self, chunk: Chunk) -> re.Pattern[str]:
        if not chunk.content or (self._scanner and not self._parser):
            return NEVER
        if self._waiting or not (self._scanner and self._scanner.searching):
            return ALWAYS
        markers, sink = self._scanner.searching
        passes_text = sink == (self.say if self._last_key == "content" else self.think)
        return markers.first_characters if passes_text else ALWAYS

    def _read(self, chunk: Chunk) -> bool:
        """Whether anything has been decided."""
        if self._scanner is None:
            self._scanner = Scanner()
            self._parser = self.parse(self._scanner)
        self._last = chunk
        self._waiting.append(chunk)
        for start in range(0, len(chunk.content), _STRIDE):
            self._held += len(text := chunk.content[start : start + _STRIDE])
            held = self._held
            self._scanner.push(text)
            self._resume(self._scanner)
            self.check_held(self._held)
        return self._held < held or not self._parser

    def _resume(self, scanner: Scanner) -> None:
        if self._parser is None or next(self._parser, "returned"):
            self._parser = None
            self.say(scanner.take())

    def _end_text(self, finish: str | None) -> list[Chunk]:
        if self._scanner:
            self.finish = finish
            self._scanner.close()
            self._resume(self._scanner)
            self._scanner = self._parser = self.finish = None
        return self._release_decided()

    def _add(self, key: str, value: Any) -> None:
        if not value:
            return
        self._held, self._last_key = 0, key
        if self._parts and self._parts[-1][0] == key:
            self._parts[-1][1].append(value)
        else:
            self._parts.append((key, [value]))

    def _release_decided(self) -> list[Chunk]:
        """The chunks whose text has been said as it was; or, after an edit, all that has been made."""
        if [key for key, _ in self._parts] != ["content"] or self._has_discarded:
            return self._release_anew()
        said, at, count = "".join(self._parts[0][1]), 0, 0
        while count < len(self._waiting) and said.startswith(self._waiting[count].content, at):
            at, count = at + len(self._waiting[count].content), count + 1
        rest, undecided = said[at:], self._waiting[count:]
        may_be_innocent = self._parser and undecided and undecided[0].content.startswith(rest)
        if (rest or undecided) and not (may_be_innocent and len(undecided) < MAX_WAITING_CHUNKS):
            return self._release_anew()
        released, self._waiting, self._parts = self._waiting[:count], undecided, [("content", [rest])] if rest else []
        return released

    def _release_anew(self) -> list[Chunk]:
        waiting, self._waiting, self._has_discarded = self._waiting, [], False
        deltas: list[Json] = [{key: part if key == "tool_calls" else "".join(part)} for key, part in self._parts]
        self._parts = []
        # Logprobs and unknown fields stand once: on what is left of their chunk, or with the text that replaces it.
        rests = [chunk.without("content") for chunk in waiting]
        made = [self._last.sibling(delta) for delta in deltas if self._last]
        if rests and deltas and not rests[-1].has_payload:
            made[0] = rests.pop().with_delta(**deltas[0])
        calls = [rest for rest in rests if rest.delta.get("tool_calls")]
        return [rest for rest in rests if not rest.is_blank and rest not in calls] + made + calls
