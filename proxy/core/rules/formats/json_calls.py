"""The parts of formats whose calls, or whose arguments, are JSON."""

from typing import Any

from proxy.core.rules.formats.grammar import BlockReader, NoCall, ParsedCall
from proxy.core.text import jsonio
from proxy.core.text.jsonio import Json, as_object
from proxy.core.text.scanner import Step

_NAME_KEYS = ("name", "tool_name")
_ARGUMENT_KEYS = ("arguments", "parameters")
_IGNORED_KEYS = {"type", "id", "tool_call_id"}


def arguments(reader: BlockReader) -> Step[None]:
    """`{…}`, after a name."""
    value = yield from _read_json(reader)
    reader.calls[-1].arguments = _as_arguments(value)


def entries(reader: BlockReader) -> Step[None]:
    """`{"name": …, "arguments": {…}}`, or a list of those."""
    objects = yield from _read_objects(reader)
    calls = [_as_call(reader, entry) for entry in objects]
    reader.calls.extend(calls)


def keyed_entries(reader: BlockReader) -> Step[None]:
    """`{NAME: {…}}`, or a list of those."""
    objects = yield from _read_objects(reader)
    for entry in objects:
        if len(entry) != 1:
            raise NoCall
        (name,) = entry
        reader.calls.append(_as_call(reader, {"name": name, "arguments": entry[name]}))


def bare_entry(reader: BlockReader) -> Step[None]:
    """An entry with no marker before it."""
    # The first member is checked ahead, so that an ordinary JSON answer is not held to its end.
    reader.text.mark()
    try:
        yield from _expect_start_of_entry(reader)
    finally:
        reader.text.rewind()
    value = yield from _read_json(reader)
    entry = as_object(value)
    if entry.keys().isdisjoint(_ARGUMENT_KEYS):
        raise NoCall
    reader.calls.append(_as_call(reader, entry))


def _expect_start_of_entry(reader: BlockReader) -> Step[None]:
    yield from reader.expect("{")
    key = yield from reader.expect('"name"', '"type"', '"parameters"', '"arguments"')
    if key == '"type"':
        yield from reader.read([":", '"function"'])
    elif key == '"name"':
        yield from reader.read([":", '"'])
        name = yield from reader.text.accept(reader.tool_names)
        if not name:
            raise NoCall
        yield from reader.expect('"')


def _read_json(reader: BlockReader) -> Step[Any]:
    """Raises ValueError unless an object or an array stands here."""
    yield from reader.text.span()
    source = yield from reader.text.json()
    return jsonio.read_exactly(source or "")


def _read_objects(reader: BlockReader) -> Step[list[Json]]:
    value = yield from _read_json(reader)
    if isinstance(value, list) and value:
        return [as_object(item) for item in value]
    return [as_object(value)]


def _as_call(reader: BlockReader, entry: Json) -> ParsedCall:
    name_key = _first_key(entry, _NAME_KEYS)
    name = entry.get(name_key)
    if not isinstance(name, str) or name not in reader.tools:
        raise NoCall
    arguments_key = _first_key(entry, _ARGUMENT_KEYS)
    unknown_keys = entry.keys() - _IGNORED_KEYS - {name_key, arguments_key}
    if unknown_keys:  # a call has no place for them, so they would be lost
        raise NoCall
    return ParsedCall(name, _as_arguments(entry.get(arguments_key, {})))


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
