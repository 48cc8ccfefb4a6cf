"""The parts of formats whose calls, or whose arguments, are JSON."""

import re
from typing import Any

from proxy.core.model.schema import Schema
from proxy.core.rules.formats.grammar import BlockReader, NoCall
from proxy.core.rules.formats.literals import python_literal, read_python
from proxy.core.text import jsonio
from proxy.core.text.jsonio import Json, as_object, as_text
from proxy.core.text.scanner import Step

_NAME_KEYS = ("name", "tool_name", "tool", "function")
_ARGUMENT_KEYS = ("arguments", "parameters", "args", "input")
_IGNORED_KEYS = {"type", "id", "tool_call_id"}
_FIRST_KEYS = tuple(f'"{key}"' for key in ("type", *_NAME_KEYS, *_ARGUMENT_KEYS))
_SCHEMA_KEYS = {"type", "properties", "required", "additionalProperties"}
_PYTHON_KEY = re.compile(r"\{\s*'\w+':")
_IN_STRING = re.compile(r'[^"\\\n]*')


def arguments(reader: BlockReader) -> Step[None]:
    """`{…}`, after a name."""
    value = yield from _read_json(reader)
    reader.calls[-1].arguments = _as_arguments(value)


def entries(reader: BlockReader) -> Step[None]:
    """`{"name": …, "arguments": {…}}`, or a list of those."""
    for entry in (yield from _read_objects(reader)):
        _add_call(reader, entry)


def whole_entries(reader: BlockReader) -> Step[None]:
    """Like `entries`, where nothing else shows a call: a name alone may only list a tool."""
    for entry in (yield from _read_objects(reader)):
        if _unnested(entry).keys().isdisjoint(_ARGUMENT_KEYS):
            raise NoCall
        _add_call(reader, entry)


def keyed_entries(reader: BlockReader) -> Step[None]:
    """`{NAME: {…}}`, or a list of those."""
    objects = yield from _read_objects(reader)
    for entry in objects:
        if len(entry) != 1:
            raise NoCall
        (name,) = entry
        _add_call(reader, {"name": name, "arguments": entry[name]})


def bare_entries(reader: BlockReader) -> Step[None]:
    """Entries with no marker before them."""
    # The first member is checked ahead, so that an ordinary JSON answer is not held to its end.
    reader.text.mark()
    try:
        yield from reader.accept("[")
        yield from _expect_start_of_entry(reader)
    finally:
        reader.text.rewind()
    yield from whole_entries(reader)


def _expect_start_of_entry(reader: BlockReader) -> Step[None]:
    yield from reader.expect("{")
    key = yield from reader.expect(*_FIRST_KEYS)
    if key == '"type"':
        yield from reader.read([":", '"function"'])
    elif key.strip('"') in _NAME_KEYS:
        yield from reader.expect(":")
        if key == '"function"' and (yield from reader.sees("{")):
            return
        yield from reader.expect('"')
        name = yield from reader.text.span(_IN_STRING)
        if not reader.tools.find(name):
            raise NoCall


def _read_json(reader: BlockReader) -> Step[Any]:
    """Raises ValueError unless an object or an array stands here, in JSON or in Python."""
    yield from reader.text.span()
    if (yield from _opens_as_python(reader)):
        return (yield from read_python(reader.text))
    source = (yield from reader.text.json()) or ""
    try:
        return jsonio.read_exactly(source)
    except ValueError:
        # Python may begin further in. Its reader also takes broken JSON, and misreads its escapes.
        if not _PYTHON_KEY.search(source):
            raise
    return python_literal(source)


def _opens_as_python(reader: BlockReader) -> Step[bool]:
    reader.text.mark()
    yield from reader.accept("[")
    has_object = yield from reader.accept("{")
    has_single_quote = yield from reader.accept("'")
    reader.text.rewind()
    return bool(has_object and has_single_quote)


def _read_objects(reader: BlockReader) -> Step[list[Json]]:
    value = yield from _read_json(reader)
    if isinstance(value, list) and value:
        return [as_object(item) for item in value]
    return [as_object(value)]


def _add_call(reader: BlockReader, entry: Json) -> None:
    entry = _unnested(entry)
    name_key = _first_key(entry, _NAME_KEYS)
    arguments_key = _first_key(entry, _ARGUMENT_KEYS)
    unknown_keys = entry.keys() - _IGNORED_KEYS - {name_key, arguments_key}
    if unknown_keys:  # a call has no place for them, so they would be lost
        raise NoCall
    call = reader.begin_call(as_text(entry.get(name_key)))
    call.arguments = _as_arguments(entry.get(arguments_key, {}))
    if _is_definition(call.arguments, reader.schema):
        raise NoCall


def _unnested(entry: Json) -> Json:
    """An entry may have the API's own form, `{"type": "function", "function": {…}}`."""
    if entry.keys() - _IGNORED_KEYS == {"function"}:
        return as_object(entry["function"]) or entry
    return entry


def _is_definition(arguments: Json, schema: Schema) -> bool:
    """A tool's definition looks like a call whose arguments are a JSON Schema."""
    if arguments.get("type") != "object" or not arguments.keys() <= _SCHEMA_KEYS:
        return False
    return not all(map(schema.declares, arguments))


def _first_key(entry: Json, keys: tuple[str, ...]) -> str:
    for key in keys:
        if key in entry:
            return key
    return ""


def _as_arguments(value: Any) -> Json:
    if isinstance(value, str):
        value = jsonio.read_object(value)
    if not isinstance(value, dict):
        raise NoCall
    return value
