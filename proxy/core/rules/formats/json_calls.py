"""The parts of formats whose calls, or whose arguments, are JSON."""

from typing import Any

from proxy.core.rules.formats.grammar import NoCall, ParsedCall, Reading
from proxy.core.text import jsonio
from proxy.core.text.jsonio import Json, as_object
from proxy.core.text.scanner import Step

_NAME_KEYS = ("name", "tool_name")
_ARGUMENT_KEYS = ("arguments", "parameters")
_LABELS = {"type", "id", "tool_call_id"}


def arguments(reading: Reading) -> Step[None]:
    """`{…}`, after a name."""
    reading.calls[-1].arguments = _arguments((yield from _json(reading)))


def entries(reading: Reading) -> Step[None]:
    """`{"name": …, "arguments": {…}}`, or a list of those."""
    reading.calls += [_call(reading, entry) for entry in (yield from _objects(reading))]


def keyed_entries(reading: Reading) -> Step[None]:
    """`{NAME: {…}}`, or a list of those."""
    for entry in (yield from _objects(reading)):
        ((name, value),) = entry.items()
        reading.calls.append(_call(reading, {"name": name, "arguments": value}))


def bare_entry(reading: Reading) -> Step[None]:
    """An entry with no marker. It is given up at its first member, so that an ordinary JSON answer streams on."""
    reading.text.mark()
    try:
        yield from reading.expect("{")
        key = yield from reading.expect('"name"', '"type"', '"parameters"', '"arguments"')
        yield from reading.read([":", '"function"'] if key == '"type"' else [])
        if key == '"name"':
            yield from reading.read([":", '"'])
            if not (yield from reading.text.accept(reading.names)):
                raise NoCall
            yield from reading.expect('"')
    finally:
        reading.text.rewind()
    entry = as_object((yield from _json(reading)))
    if entry.keys().isdisjoint(_ARGUMENT_KEYS):
        raise NoCall
    reading.calls.append(_call(reading, entry))


def _json(reading: Reading) -> Step[Any]:
    yield from reading.text.span()
    return jsonio.read_exactly((yield from reading.text.json()) or "")


def _objects(reading: Reading) -> Step[list[Json]]:
    value = yield from _json(reading)
    return [as_object(each) for each in (value if value and isinstance(value, list) else [value])]


def _call(reading: Reading, entry: Json) -> ParsedCall:
    name_key = next((key for key in _NAME_KEYS if key in entry), "")
    arguments_key = next((key for key in _ARGUMENT_KEYS if key in entry), "")
    name, would_be_lost = entry.get(name_key), entry.keys() - _LABELS - {name_key, arguments_key}
    if not isinstance(name, str) or name not in reading.tools or would_be_lost:
        raise NoCall
    return ParsedCall(name, _arguments(entry.get(arguments_key, {})))


def _arguments(value: Any) -> Json:
    value = jsonio.read_object(value) if isinstance(value, str) else value
    if not isinstance(value, dict):
        raise NoCall
    return value
