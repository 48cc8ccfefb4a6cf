import re
from typing import Any, NamedTuple

from proxy.core.model.chunk import Chunk
from proxy.core.model.stream_state import StreamState
from proxy.core.rules.base import ALWAYS, NEVER, Rule, RuleExample
from proxy.core.rules.formats.grammar import MAX_DEPTH
from proxy.core.rules.formats.schema import Schema
from proxy.core.text import jsonio
from proxy.core.text.jsonio import Json, as_list, as_object, as_text
from proxy.core.text.scanner import Markers, Scanner, Sink, Step

_QUOTE = re.compile('"')
_PUNCTUATION = Markers('"{}[],:')
_END_OF_TEXT = Markers([])  # with nothing to find, a search runs to the end

_EXAMPLE_CALL = {"name": "route", "arguments": r'{"ports": "[\"Hull\"]"}'}
_EXAMPLE_TOOL = {"name": "route", "parameters": {"properties": {"ports": {"type": "array"}}}}


class ArgumentTypes(Rule):
    """Gives an array or object that comes as a string of JSON the type that the tool's schema gives
    it.

    Symptom: A tool refuses its arguments: "expected array, received string".

    It works at any depth. Only such a string is held, until its end; all other arguments stream as
    they arrive. A string stays if the schema allows one there, or if it does not hold a value of
    the wanted type.

    Can be wrong: A client that decodes such strings itself, and fails on anything else.
    """

    name = "argument_types"
    default = False
    example = RuleExample(
        [{"tool_calls": [{"function": _EXAMPLE_CALL}]}], {"tools": [{"function": _EXAMPLE_TOOL}]}
    )

    def __init__(self, stream: StreamState, options: Any) -> None:
        super().__init__(stream, options)
        self.retired = not stream.request.tools
        self._retypers: dict[int, _Retyper] = {}  # by the call's index
        self._latest: Chunk | None = None

    def feed(self, chunk: Chunk) -> list[Chunk]:
        entries = as_list(chunk.delta.get("tool_calls"))
        if not entries:
            return [chunk]
        self._latest = chunk
        retyped = list(map(self._retyped, entries))
        if retyped == entries:
            return [chunk]
        return [chunk.with_delta(tool_calls=retyped)]

    def flush(self, finish: str | None) -> list[Chunk]:
        entries = []
        for index, retyper in self._retypers.items():
            rest = retyper.close()
            if rest:
                entries.append({"index": index, "function": {"arguments": rest}})
        if not entries or self._latest is None:
            return []
        return [self._latest.sibling({"tool_calls": entries})]

    def trigger(self, chunk: Chunk) -> re.Pattern[str]:
        if not chunk.delta.get("tool_calls"):
            return NEVER
        if any(retyper.held for retyper in self._retypers.values()):
            return ALWAYS
        return _QUOTE

    def _retyped(self, entry: Any) -> Any:
        members = as_object(entry)
        index = members.get("index")
        if type(index) is not int:
            return entry
        function = as_object(members.get("function"))
        if index not in self._retypers:
            schema = self.stream.request.tools.get(as_text(function.get("name")))
            if not schema:
                return entry
            self._retypers[index] = _Retyper(schema)
        fragment = as_text(function.get("arguments"))
        if not fragment:
            return entry
        retyper = self._retypers[index]
        text = retyper.feed(fragment)
        self.check_held(retyper.held)
        return members | {"function": function | {"arguments": text}}


class _Retyper:
    """Runs `_retype` over one call's arguments, as their fragments arrive."""

    def __init__(self, schema: Json) -> None:
        self.held = 0  # characters
        self._output: list[str] = []
        self._scanner = Scanner()
        self._parser = _retype(self._scanner, Schema.of(schema), self._output.append)

    def feed(self, fragment: str) -> str:
        """Return the text to send now."""
        self._scanner.push(fragment)
        next(self._parser, None)
        text = "".join(self._output)
        self._output.clear()
        if text == fragment:
            self.held = 0
        else:
            self.held += len(fragment)
        return text

    def close(self) -> str:
        self._scanner.close()
        return self.feed("")


class _OpenContainer(NamedTuple):
    bracket: str
    schema: Schema


def _retype(text: Scanner, schema: Schema, sink: Sink, depth: int = 0) -> Step[None]:
    """Copy JSON to `sink`, and decode each string that stands where a container should."""
    top_level = _OpenContainer("", schema)
    stack: list[_OpenContainer] = []
    wanted: Schema | None = schema  # of the value that comes next; None where a key does
    key = ""
    while True:
        mark = yield from text.until(_PUNCTUATION, sink)
        if not mark:
            return
        if mark == '"':
            text.unread(mark)
            if wanted is None:
                key = yield from _copy_key(text, sink)
            elif wanted.wants_container and depth < MAX_DEPTH:
                yield from _retype_string(text, wanted, sink, depth)
            else:
                yield from text.copy_json(sink)
            continue
        sink(mark)
        if mark in "{[":
            if len(stack) >= MAX_DEPTH:
                yield from text.until(_END_OF_TEXT, sink)
                return
            stack.append(_OpenContainer(mark, wanted or Schema.of({})))
        elif mark in "}]" and stack:
            stack.pop()
        container = stack[-1] if stack else top_level
        if container.bracket == "[":
            wanted = container.schema.item
        elif mark == ":":
            wanted = container.schema.member(key)
        else:
            wanted = None


def _copy_key(text: Scanner, sink: Sink) -> Step[str]:
    pieces: list[str] = []
    yield from text.copy_json(pieces.append, sink)
    return as_text(_decoded("".join(pieces)))


def _retype_string(text: Scanner, wanted: Schema, sink: Sink, depth: int) -> Step[None]:
    """Hold a string to its end. Pass on the container that it spells, or else the string."""
    pieces: list[str] = []
    yield from text.copy_json(pieces.append)
    quoted = "".join(pieces)
    unquoted = as_text(_decoded(quoted))
    value = _decoded(unquoted)
    if isinstance(value, dict | list) and wanted.allows(value):
        yield from _retype(Scanner.of(unquoted.strip()), wanted, sink, depth + 1)
    else:
        sink(quoted)


def _decoded(text: str) -> Any:
    """None unless the text is strictly valid JSON."""
    if not jsonio.is_valid(text.encode(errors="surrogatepass")):
        return None
    return jsonio.read_exactly(text)
