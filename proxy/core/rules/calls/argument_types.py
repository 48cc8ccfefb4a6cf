import re
from typing import Any, NamedTuple

from proxy.core.model.chunk import Chunk
from proxy.core.model.schema import Schema
from proxy.core.model.stream_state import StreamState
from proxy.core.rules.base import ALWAYS, NEVER, Rule, RuleExample
from proxy.core.rules.calls.retyping import Retyper
from proxy.core.rules.markup.text_rule import MAX_WAITING_CHUNKS
from proxy.core.text.brackets import MAY_LEAVE_STRING
from proxy.core.text.jsonio import as_list, as_object, as_text

_EXAMPLE_CALL = {"name": "route", "arguments": r'{"ports": "[\"Hull\"]", "days": "3"}'}
_EXAMPLE_TYPES = {"ports": {"type": "array"}, "days": {"type": "integer"}}
_EXAMPLE_TOOL = {"name": "route", "parameters": {"properties": _EXAMPLE_TYPES}}


class _InDoubt(NamedTuple):
    as_it_came: Chunk
    retyped: Chunk


class ArgumentTypes(Rule):
    """Gives each argument the type that the tool's schema asks for.

    Symptom: A tool refuses its arguments: "expected integer, received string".

    A value changes only if its type does not fit, and it has one reading that does: `"3"` becomes
    `3`, `12` becomes `"12"`, and a string of JSON becomes its array or object, at any depth.
    Arguments are taken out of a wrapper that the schema lacks, such as `{"arguments": {…}}`, and a
    whole Python literal becomes JSON. An array comes out of `{"item": […]}`. Nothing cut is
    closed. The first key waits until it is whole, and so does a value of a wrong type. All else
    streams as it arrives.

    Can be wrong: A client that decodes such strings itself, and fails on anything else. A tool that
    takes more than its schema says gets what the schema says. Among alternatives such as `anyOf`,
    a member's type is taken from those that name it.
    """

    name = "argument_types"
    default = True
    example = RuleExample(
        [{"tool_calls": [{"function": _EXAMPLE_CALL}]}], {"tools": [{"function": _EXAMPLE_TOOL}]}
    )

    def __init__(self, stream: StreamState, options: Any) -> None:
        super().__init__(stream, options)
        self._tools = stream.request.tools
        self.retired = not self._tools
        self._retypers: dict[int, Retyper] = {}  # by the call's index
        self._holding: set[Retyper] = set()
        self._waiting: list[_InDoubt] = []
        self._may_pass = True  # whether the waiting chunks may yet leave as they came
        self._latest: Chunk | None = None  # with `tool_calls`
        self._continued: Retyper | None = None  # the one that was fed last

    def feed(self, chunk: Chunk) -> list[Chunk]:
        entries = as_list(chunk.delta.get("tool_calls"))
        if not entries and not self._waiting:
            return [chunk]
        retyped = chunk
        if entries:
            self._latest = chunk
            new_entries = list(map(self._retyped, entries))
            if new_entries != entries:
                retyped = chunk.with_delta(tool_calls=new_entries)
        self._waiting.append(_InDoubt(chunk, retyped))
        if not self._holding:
            return self._release()
        self.check_held(sum(retyper.held_chars for retyper in self._holding))
        if len(self._waiting) < MAX_WAITING_CHUNKS:
            return []
        self._may_pass = False
        return self._release()

    def flush(self, finish: str | None) -> list[Chunk]:
        entries = []
        for index, retyper in self._retypers.items():
            rest = retyper.close()
            self._note_state(retyper)
            if rest:
                entries.append({"index": index, "function": {"arguments": rest}})
        if self._may_pass or not entries or self._latest is None:
            return self._release()
        return [*self._release(), self._latest.sibling({"tool_calls": entries})]

    def trigger(self, chunk: Chunk) -> re.Pattern[str]:
        if self._waiting:
            return ALWAYS
        if not chunk.delta.get("tool_calls") or self._continued is None:
            return NEVER
        if self._continued.streams_a_string:
            return MAY_LEAVE_STRING
        return ALWAYS

    def _retyped(self, entry: Any) -> Any:
        members = as_object(entry)
        function = as_object(members.get("function"))
        retyper = self._retyper_for(members.get("index"), as_text(function.get("name")))
        self._continued = retyper
        fragment = as_text(function.get("arguments"))
        if not retyper or not fragment:
            return entry
        text = retyper.feed(fragment)
        self._note_state(retyper)
        return members | {"function": function | {"arguments": text}}

    def _retyper_for(self, index: Any, name: str) -> Retyper | None:
        if type(index) is not int:
            return None
        if index not in self._retypers and name in self._tools:
            self._retypers[index] = Retyper(name, Schema.of(self._tools[name]))
        return self._retypers.get(index)

    def _note_state(self, retyper: Retyper) -> None:
        if retyper.has_edited:
            self._may_pass = False
        if retyper.held_chars:
            self._holding.add(retyper)
        else:
            self._holding.discard(retyper)

    def _release(self) -> list[Chunk]:
        if self._may_pass:
            chunks = [each.as_it_came for each in self._waiting]
        else:
            chunks = [each.retyped for each in self._waiting]
        self._waiting = []
        return chunks
