"""The base of the rules that look for markers in content. A subclass writes one parser; this does the chunks."""

import re
from typing import Any, ClassVar

from proxy.core.model.chunk import REASONING_KEYS, Chunk
from proxy.core.model.stream_state import StreamState
from proxy.core.rules.base import ALWAYS, NEVER, Rule
from proxy.core.text.jsonio import Json, as_object, as_text
from proxy.core.text.scanner import Scanner, Step

MAX_WAITING_CHUNKS = 8192  # beyond this only their text is kept, and it leaves cut in other places
_STRIDE = 2**12  # one search keeps every other thread waiting


class TextRule(Rule):
    """A chunk waits whole until all of its text has been said, and then leaves as it came. Only an edit cuts anew."""

    reads_reasoning: ClassVar[bool] = (
        False  # as a text of its own, which `say` then passes on as reasoning
    )

    def __init__(self, stream: StreamState, options: Any) -> None:
        super().__init__(stream, options)
        self.finish: str | None = None  # why the text ended, once it has
        self.field = "content"  # where the text comes from
        self.saw_reasoning = self.saw_call = False
        self._scanner: Scanner | None = None
        self._parser: Step[None] | None = None
        self._parts: list[
            tuple[str, list[Any]]
        ] = []  # what the parser has made of the waiting chunks' text
        self._waiting: list[Chunk] = []
        self._has_discarded = self._has_edited = False
        self._last: Chunk | None = None
        self._last_key = ""
        self._held = 0

    def parse(self, text: Scanner) -> Step[None]:
        """Read from `text`, and call `say`, `think` and `call`. Whatever follows its return passes untouched."""
        raise NotImplementedError

    def say(self, text: str) -> None:
        self._add(self.field, text)

    def think(self, text: str) -> None:
        self._add("reasoning_content", text)

    def call(self, name: str, arguments: str, call_id: str | None = None) -> None:
        # Without an index: the tool_calls rule numbers these together with any that the server parsed itself.
        function = {"name": name, "arguments": arguments}
        self._add(
            "tool_calls",
            {"id": call_id or self.stream.new_call_id(), "type": "function", "function": function},
        )

    def discard(self, text: str) -> None:
        self._held, self._has_discarded = 0, True

    def has_stopped(self) -> bool:
        """Whether it was the model that ended the text, and not a limit or a failure."""
        return self.finish in ("stop", "tool_calls") and not self.stream.out_of_budget

    def feed(self, chunk: Chunk) -> list[Chunk]:
        delta = chunk.delta
        self.saw_reasoning = self.saw_reasoning or bool(chunk.reasoning)
        self.saw_call = self.saw_call or bool(
            delta.get("tool_calls") or as_object(delta.get("function_call")).get("name")
        )
        if self.reads_reasoning and (field := self._field_of(chunk)) != self.field:
            released, self.field = self._end_text(None), field
            return released + self._feed(chunk)
        return self._feed(chunk)

    def flush(self, finish: str | None) -> list[Chunk]:
        return self._end_text(finish)

    def trigger(self, chunk: Chunk) -> re.Pattern[str]:
        if not self._text_of(chunk) or (self._scanner and not self._parser):
            return NEVER
        if self._waiting or not (self._scanner and self._scanner.searching):
            return ALWAYS
        markers, sink = self._scanner.searching
        passes_text = sink == (self.say if self._last_key == self.field else self.think)
        return markers.beginning if passes_text else ALWAYS

    def _field_of(self, chunk: Chunk) -> str:
        if chunk.content and not (
            self._waiting and chunk.content.isspace()
        ):  # white space is no answer
            return "content"
        return next((key for key in REASONING_KEYS if as_text(chunk.delta.get(key))), self.field)

    def _text_of(self, chunk: Chunk) -> str:
        return chunk.content if self.field == "content" else as_text(chunk.delta.get(self.field))

    def _feed(self, chunk: Chunk) -> list[Chunk]:
        is_read = self._text_of(chunk) and (self._parser or not self._scanner)
        if is_read:
            said = self._read(chunk)
        if chunk.delta.get("tool_calls"):  # text after a call is read afresh
            return self._end_text("tool_calls") + ([] if is_read else [chunk])
        if is_read:
            return (
                self._release_decided() if said or len(self._waiting) >= MAX_WAITING_CHUNKS else []
            )
        if not self._waiting:
            return [chunk]
        if not chunk.without("content").has_payload:
            self._waiting.append(chunk)
            return self._release_anew() if len(self._waiting) >= MAX_WAITING_CHUNKS else []
        # Other payload must not overtake healthy text. Once there is an edit, what is held has no place yet.
        return [*(self._release_anew() if self._has_edited else self._end_text(None)), chunk]

    def _read(self, chunk: Chunk) -> bool:
        """Whether anything has been decided."""
        if self._scanner is None:
            self._scanner = Scanner()
            self._parser = self.parse(self._scanner)
        self._last = chunk
        self._waiting.append(chunk)
        for start in range(0, len(whole := self._text_of(chunk)), _STRIDE):
            self._held += len(text := whole[start : start + _STRIDE])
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
        if [key for key, _ in self._parts] != [self.field] or self._has_discarded:
            return self._release_anew()
        said, at, count = "".join(self._parts[0][1]), 0, 0
        while count < len(self._waiting) and said.startswith(
            text := self._text_of(self._waiting[count]), at
        ):
            at, count = at + len(text), count + 1
        rest, undecided = said[at:], self._waiting[count:]
        may_be_innocent = (
            self._parser and undecided and self._text_of(undecided[0]).startswith(rest)
        )
        if (rest or undecided) and not (may_be_innocent and len(undecided) < MAX_WAITING_CHUNKS):
            return self._release_anew()
        released, self._waiting, self._parts = (
            self._waiting[:count],
            undecided,
            [(self.field, [rest])] if rest else [],
        )
        return released

    def _release_anew(self) -> list[Chunk]:
        waiting, self._waiting, self._has_discarded = self._waiting, [], False
        self._has_edited = self._has_edited or bool(waiting)
        deltas: list[Json] = [
            {key: part if key == "tool_calls" else "".join(part)} for key, part in self._parts
        ]
        self._parts = []
        # Logprobs and unknown fields stand once: on what is left of their chunk, or with the text that replaces it.
        keys = ("content",) if self.field == "content" else REASONING_KEYS
        rests = [chunk.without(*keys) for chunk in waiting]
        made = [self._last.sibling(delta) for delta in deltas if self._last]
        if rests and deltas and not rests[-1].has_payload:
            made[0] = rests.pop().with_delta(**deltas[0])
        calls = [rest for rest in rests if rest.delta.get("tool_calls")]
        return [rest for rest in rests if not rest.is_blank and rest not in calls] + made + calls
