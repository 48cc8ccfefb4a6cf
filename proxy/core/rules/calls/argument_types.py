import re
from typing import Any

from proxy.core.model.chunk import Chunk
from proxy.core.model.stream_state import StreamState
from proxy.core.rules.base import ALWAYS, NEVER, Rule, RuleExample
from proxy.core.rules.formats.grammar import MAX_DEPTH
from proxy.core.rules.formats.schema import Schema
from proxy.core.text import jsonio
from proxy.core.text.jsonio import Json, as_list, as_object, as_text
from proxy.core.text.scanner import Markers, Scanner, Sink, Step

_QUOTE = re.compile('"')
_STRUCTURE = Markers('"{}[],:')


class ArgumentTypes(Rule):
    """Gives an array or object that comes as a string of JSON the type that the tool's schema gives it.

    Symptom: A tool refuses its arguments: "expected array, received string".

    It works at any depth. Only such a string is held, until its end; all other arguments stream as they arrive. A
    string stays if the schema allows one there, or if it does not hold a value of the wanted type.

    Can be wrong: A client that decodes such strings itself, and fails on anything else.
    """

    name = "argument_types"
    default = False
    example = RuleExample(
        [
            {
                "tool_calls": [
                    {"function": {"name": "route", "arguments": r'{"ports": "[\"Hull\"]"}'}}
                ]
            }
        ],
        {
            "tools": [
                {
                    "function": {
                        "name": "route",
                        "parameters": {"properties": {"ports": {"type": "array"}}},
                    }
                }
            ]
        },
    )

    def __init__(self, stream: StreamState, options: Any) -> None:
        super().__init__(stream, options)
        self.retired = not stream.request.tools
        self._calls: dict[int, _Retyper] = {}
        self._latest: Chunk | None = None

    def feed(self, chunk: Chunk) -> list[Chunk]:
        if not (entries := as_list(chunk.delta.get("tool_calls"))):
            return [chunk]
        self._latest, retyped = chunk, list(map(self._retyped, entries))
        return [chunk if retyped == entries else chunk.with_delta(tool_calls=retyped)]

    def flush(self, finish: str | None) -> list[Chunk]:
        rests = {index: rest for index, call in self._calls.items() if (rest := call.close())}
        entries = [
            {"index": index, "function": {"arguments": rest}} for index, rest in rests.items()
        ]
        return [self._latest.sibling({"tool_calls": entries})] if entries and self._latest else []

    def trigger(self, chunk: Chunk) -> re.Pattern[str]:
        if not chunk.delta.get("tool_calls"):
            return NEVER
        return ALWAYS if any(call.held for call in self._calls.values()) else _QUOTE

    def _retyped(self, entry: Any) -> Any:
        index, function = as_object(entry).get("index"), as_object(as_object(entry).get("function"))
        if type(index) is not int:
            return entry
        if index not in self._calls and (
            schema := self.stream.request.tools.get(as_text(function.get("name")))
        ):
            self._calls[index] = _Retyper(schema)
        if index not in self._calls or not (fragment := as_text(function.get("arguments"))):
            return entry
        text = self._calls[index].feed(fragment)
        self.check_held(self._calls[index].held)
        return entry | {"function": function | {"arguments": text}}


class _Retyper:
    """One call's arguments."""

    def __init__(self, schema: Json) -> None:
        self.held = 0
        self._output: list[str] = []
        self._scanner = Scanner()
        self._parser = _retype(self._scanner, Schema.of(schema), self._output.append)

    def feed(self, fragment: str) -> str:
        self._scanner.push(fragment)
        next(self._parser, None)
        text = "".join(self._output)
        self._output.clear()
        self.held = 0 if text == fragment else self.held + len(fragment)
        return text

    def close(self) -> str:
        self._scanner.close()
        return self.feed("")


def _retype(text: Scanner, schema: Schema, sink: Sink, depth: int = 0) -> Step[None]:
    around: list[tuple[str, Schema]] = []
    wanted: Schema | None = schema  # of the value that comes next; None where a key does
    key = ""
    while mark := (yield from text.until(_STRUCTURE, sink)):
        if mark == '"':
            text.unread(mark)
            pieces: list[str] = []
            if wanted is None:
                yield from text.copy_json(pieces.append, sink)
                key = as_text(_decoded("".join(pieces)))
            elif wanted.wants_container and depth < MAX_DEPTH:
                yield from text.copy_json(pieces.append)
                inner = as_text(_decoded("".join(pieces)))
                value = _decoded(inner)
                if isinstance(value, dict | list) and wanted.allows(value):
                    yield from _retype(Scanner.of(inner.strip()), wanted, sink, depth + 1)
                else:
                    sink("".join(pieces))
            else:
                yield from text.copy_json(sink)
            continue
        sink(mark)
        if mark in "{[" and len(around) < MAX_DEPTH:
            around.append((mark, wanted or Schema([], {})))
        elif mark in "{[":
            yield from text.until(Markers([]), sink)
        elif mark in "}]":
            del around[-1:]
        bracket, outer = around[-1] if around else ("", schema)
        if bracket == "[":
            wanted = outer.item
        elif mark == ":":
            wanted = outer.member(key)
        else:
            wanted = None


def _decoded(text: str) -> Any:
    return (
        jsonio.read_exactly(text) if jsonio.is_valid(text.encode(errors="surrogatepass")) else None
    )
