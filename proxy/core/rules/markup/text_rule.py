"""The base of the rules that look for markers in content.

A subclass writes one parser over the text, and this class turns its output back into chunks. The
code here runs for every chunk, so it avoids function calls where it can.
"""

import re
from typing import Any, ClassVar

from proxy.core.model.chunk import REASONING_KEYS, Chunk
from proxy.core.model.stream_state import StreamState
from proxy.core.rules.base import ALWAYS, NEVER, Rule
from proxy.core.text.jsonio import Json, as_object, as_text
from proxy.core.text.scanner import Scanner, Step

MAX_WAITING_CHUNKS = 8192  # beyond this only their text is kept, and it is cut into new chunks
_STRIDE = 2**12  # text is parsed in pieces, since a long search keeps other threads waiting


class TextRule(Rule):
    """A chunk waits until the parser has passed on all of its text, and then leaves as it came.

    Only when the parser edits the text are the waiting chunks rebuilt.
    """

    # Reasoning is then parsed too, as a text of its own, which `say` passes on as reasoning.
    reads_reasoning: ClassVar[bool] = False

    def __init__(self, stream: StreamState, options: Any) -> None:
        super().__init__(stream, options)
        self.finish: str | None = None  # why the text ended, once it has
        self.field = "content"  # where the text comes from
        self.thought_key = "reasoning_content"  # where `think` puts it
        self.saw_reasoning = False
        self.saw_call = False
        self._scanner: Scanner | None = None  # None until a text begins
        self._parser: Step[None] | None = None  # None also once it has returned
        self._waiting: list[Chunk] = []
        # What the parser has made of the waiting chunks' text: delta keys, each with its pieces.
        self._output: list[tuple[str, list[Any]]] = []
        self._has_discarded = False
        self._has_edited = False
        self._latest_chunk: Chunk | None = None
        self._latest_output_key = ""
        self._held_chars = 0  # read since the parser's latest output

    def parse(self, text: Scanner) -> Step[None]:
        """Read from `text`, and call `say`, `think`, `call` and `discard`.

        Once this returns, the rest of the text passes untouched.
        """
        raise NotImplementedError

    def say(self, text: str) -> None:
        """Pass text on in the field that it came from."""
        self._add_output(self.field, text)

    def think(self, text: str) -> None:
        """Pass text on as reasoning."""
        self._add_output(self.thought_key, text)

    def call(self, name: str, arguments: str, call_id: str | None = None) -> None:
        """Pass on a whole tool call."""
        if not call_id:
            call_id = self.stream.new_call_id()
        function = {"name": name, "arguments": arguments}
        # It has no index: the tool_calls rule numbers it together with the server's own calls.
        self._add_output("tool_calls", {"id": call_id, "type": "function", "function": function})

    def discard(self, text: str) -> None:
        self._held_chars = 0
        self._has_discarded = True

    def has_stopped(self) -> bool:
        """Whether it was the model that ended the text, and not a limit or a failure."""
        return self.finish in ("stop", "tool_calls") and not self.stream.out_of_budget

    @property
    def is_holding(self) -> bool:
        return bool(self._waiting)

    def feed(self, chunk: Chunk) -> list[Chunk]:
        if not self.saw_reasoning and chunk.reasoning:
            self.saw_reasoning = True
        if not self.saw_call:
            delta = chunk.delta
            if delta.get("tool_calls") or as_object(delta.get("function_call")).get("name"):
                self.saw_call = True
        if self.reads_reasoning:
            field = self._field_of(chunk)
            if field != self.field:
                released = self._end_text(None)
                self.field = field
                return released + self._feed(chunk)
        return self._feed(chunk)

    def flush(self, finish: str | None) -> list[Chunk]:
        return self._end_text(finish)

    def trigger(self, chunk: Chunk) -> re.Pattern[str]:
        parser_has_returned = self._scanner and not self._parser
        if not self._text_of(chunk) or parser_has_returned:
            return NEVER
        if self._waiting or not self._scanner or not self._scanner.searching:
            return ALWAYS
        # The next chunk is treated alike only if its text would go where the latest text went.
        markers, sink = self._scanner.searching
        latest_sink = self.say if self._latest_output_key == self.field else self.think
        if sink == latest_sink:
            return markers.beginning
        return ALWAYS

    def _field_of(self, chunk: Chunk) -> str:
        # White space is no answer, so it does not end reasoning that is being held.
        is_only_space = self._waiting and chunk.content.isspace()
        if chunk.content and not is_only_space:
            return "content"
        for key in REASONING_KEYS:
            if as_text(chunk.delta.get(key)):
                return key
        return self.field

    def _text_of(self, chunk: Chunk) -> str:
        if self.field == "content":
            return chunk.content
        return as_text(chunk.delta.get(self.field))

    def _feed(self, chunk: Chunk) -> list[Chunk]:
        # A tool call ends the text. What follows it is parsed anew.
        has_calls = chunk.delta.get("tool_calls")
        parser_has_returned = self._scanner and not self._parser
        if self._text_of(chunk) and not parser_has_returned:
            has_decided = self._read(chunk)
            if has_calls:
                return self._end_text("tool_calls")
            if has_decided or len(self._waiting) >= MAX_WAITING_CHUNKS:
                return self._release_decided()
            return []
        if has_calls:
            return [*self._end_text("tool_calls"), chunk]
        if self._waiting:
            return self._feed_behind_waiting(chunk)
        return [chunk]

    def _feed_behind_waiting(self, chunk: Chunk) -> list[Chunk]:
        """Take a chunk that has nothing for the parser, while earlier chunks wait."""
        if not chunk.without("content").has_payload:
            self._waiting.append(chunk)
            if len(self._waiting) >= MAX_WAITING_CHUNKS:
                return self._release_rebuilt()
            return []
        if self._has_edited:
            # After an edit it is not yet known where the held text belongs, so it stays held.
            return [*self._release_rebuilt(), chunk]
        # Other payload must not overtake healthy text.
        return [*self._end_text(None), chunk]

    def _read(self, chunk: Chunk) -> bool:
        """Give the chunk's text to the parser, and return whether it has decided anything."""
        if self._scanner is None:
            self._scanner = Scanner()
            self._parser = self.parse(self._scanner)
        self._latest_chunk = chunk
        self._waiting.append(chunk)
        text = self._text_of(chunk)
        for start in range(0, len(text), _STRIDE):
            piece = text[start : start + _STRIDE]
            self._held_chars += len(piece)
            held_before = self._held_chars
            self._scanner.push(piece)
            self._resume_parser(self._scanner)
            self.check_held(self._held_chars)
        return self._held_chars < held_before or not self._parser

    def _resume_parser(self, scanner: Scanner) -> None:
        if self._parser is not None:
            has_returned = next(self._parser, True)  # a parser that pauses yields None
            if not has_returned:
                return
            self._parser = None
        self.say(scanner.take())

    def _end_text(self, finish: str | None) -> list[Chunk]:
        if self._scanner:
            self.finish = finish
            self._scanner.close()
            self._resume_parser(self._scanner)
            self._scanner = None
            self._parser = None
            self.finish = None
        return self._release_decided()

    def _add_output(self, key: str, piece: Any) -> None:
        if not piece:
            return
        self._held_chars = 0
        self._latest_output_key = key
        if self._output:
            last_key, pieces = self._output[-1]
            if last_key == key:
                pieces.append(piece)
                return
        self._output.append((key, [piece]))

    def _release_decided(self) -> list[Chunk]:
        """Release the chunks whose text has passed unchanged; or, after an edit, all output."""
        if len(self._output) != 1 or self._has_discarded:
            return self._release_rebuilt()
        key, pieces = self._output[0]
        if key != self.field:
            return self._release_rebuilt()

        output = "".join(pieces)
        matched_chars = 0
        matched_chunks = 0
        for chunk in self._waiting:
            text = self._text_of(chunk)
            if not output.startswith(text, matched_chars):
                break
            matched_chars += len(text)
            matched_chunks += 1
        rest = output[matched_chars:]
        undecided = self._waiting[matched_chunks:]
        if (rest or undecided) and not self._may_yet_pass(undecided, rest):
            return self._release_rebuilt()

        released = self._waiting[:matched_chunks]
        self._waiting = undecided
        self._output = []
        if rest:
            self._output.append((key, [rest]))
        return released

    def _may_yet_pass(self, chunks: list[Chunk], output: str) -> bool:
        """Whether these chunks may still leave unchanged, given the output of their text so far."""
        if not self._parser or not chunks or len(chunks) >= MAX_WAITING_CHUNKS:
            return False
        return self._text_of(chunks[0]).startswith(output)

    def _release_rebuilt(self) -> list[Chunk]:
        """Release the output in new chunks, and the waiting chunks without their text."""
        remnants = self._take_waiting_without_text()
        deltas = self._take_output()
        made = []
        if self._latest_chunk:
            made = [self._latest_chunk.sibling(delta) for delta in deltas]
        # Logprobs and unknown fields are sent once: on what is left of their chunk, or with the
        # text that replaces it.
        if remnants and deltas and not remnants[-1].has_payload:
            made[0] = remnants.pop().with_delta(**deltas[0])
        before = []
        after = []
        for remnant in remnants:
            if remnant.delta.get("tool_calls"):
                after.append(remnant)
            elif not remnant.is_blank:
                before.append(remnant)
        return before + made + after

    def _take_waiting_without_text(self) -> list[Chunk]:
        text_keys = ("content",) if self.field == "content" else REASONING_KEYS
        remnants = [chunk.without(*text_keys) for chunk in self._waiting]
        if remnants:
            self._has_edited = True
        self._waiting = []
        return remnants

    def _take_output(self) -> list[Json]:
        deltas: list[Json] = []
        for key, pieces in self._output:
            if key == "tool_calls":
                deltas.append({key: pieces})
            else:
                deltas.append({key: "".join(pieces)})
        self._output = []
        self._has_discarded = False
        return deltas
