"""The ways in which models write tool calls as text. A format is one parser and one row of `FORMATS`.

A parser starts at its opener. It returns the calls, or None as soon as the text cannot be a call to a declared tool.
"""

import re
from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

from proxy.core import jsonio
from proxy.core.jsonio import Json, as_object
from proxy.core.rules.schema_types import typed
from proxy.core.scanner import Markers, Scanner, Step, markers

Tools: TypeAlias = dict[str, Json]
Calls: TypeAlias = list[tuple[str, Json]] | None

_NAME = re.compile(r"[\w.\-]*")
_PARAMETER_NAME = re.compile(r"[^<>\n]*")
_SEPARATORS = re.compile(r"[\s;,]*")
_ARGUMENT_KEYS = ("arguments", "parameters")


def hermes(text: Scanner, tools: Tools) -> Step[Calls]:
    """`<tool_call>{"name": …, "arguments": {…}}</tool_call>`"""
    yield from _word(text, "<tool_call>")
    calls = yield from _json_calls(text, tools)
    return calls if calls and (yield from _closes(text, "</tool_call>")) else None


def qwen_xml(text: Scanner, tools: Tools) -> Step[Calls]:
    """`<tool_call><function=NAME><parameter=KEY>VALUE</parameter></function></tool_call>`"""
    yield from _word(text, "<tool_call>")  # often missing
    calls = []
    while (yield from _word(text, "<function=")):
        name = yield from text.span(_NAME)
        if name not in tools or not (yield from _word(text, ">")):
            return None
        arguments = yield from _xml_parameters(text, tools[name])
        if arguments is None:
            return None
        calls.append((name, arguments))
        if (yield from _word(text, "</tool_call>")):
            break
    return calls or None


def mistral(text: Scanner, tools: Tools) -> Step[Calls]:
    """`[TOOL_CALLS]NAME[ARGS]{…}`, or `[TOOL_CALLS]` and a JSON list"""
    yield from _word(text, "[TOOL_CALLS]")
    yield from text.span()
    if not (name := (yield from text.span(_NAME))):
        return (yield from _json_calls(text, tools))
    if name not in tools:
        return None
    if (yield from _word(text, "[CALL_ID]")):
        yield from text.span(_NAME)
    yield from _word(text, "[ARGS]")
    arguments = yield from _json(text)
    return [(name, arguments)] if isinstance(arguments, dict) else None


def granite(text: Scanner, tools: Tools) -> Step[Calls]:
    """`<|tool_call|>` and a JSON list"""
    yield from _word(text, "<|tool_call|>")
    return (yield from _json_calls(text, tools))


def llama_json(text: Scanner, tools: Tools) -> Step[Calls]:
    """`{"name": …, "parameters": {…}}` as the whole message"""
    yield from _word(text, "<|python_tag|>")
    calls = []
    while True:
        found = (
            (yield from _json_calls(text, tools, bare=True)) if (yield from _opens_like_a_call(text, tools)) else None
        )
        if not found:
            return None
        calls += found
        yield from text.span(_SEPARATORS)
        if not (yield from text.peek()):
            return calls


class Format(NamedTuple):
    parse: Callable[[Scanner, Tools], Step[Calls]]
    openers: tuple[str, ...]
    whole_message: bool = False  # its opener is too common to look for anywhere but at the start


FORMATS = {
    "hermes": Format(hermes, ("<tool_call>",)),
    "qwen_xml": Format(qwen_xml, ("<tool_call>", "<function=")),
    "mistral": Format(mistral, ("[TOOL_CALLS]",)),
    "granite": Format(granite, ("<|tool_call|>",)),
    "llama_json": Format(llama_json, ("{", "<|python_tag|>"), whole_message=True),
}


def _word(text: Scanner, *words: str) -> Step[str | None]:
    yield from text.span()
    return (yield from text.accept(markers(words)))


def _closes(text: Scanner, tag: str) -> Step[bool]:
    # A server that uses the closing tag as a stop string never sends it.
    return bool((yield from _word(text, tag))) or not (yield from text.peek())


def _json(text: Scanner) -> Step[Any]:
    yield from text.span()
    try:
        return jsonio.read_exactly((yield from text.json()) or "")
    except ValueError:
        return None


def _json_calls(text: Scanner, tools: Tools, bare: bool = False) -> Step[Calls]:
    value = yield from _json(text)
    calls = []
    for call in map(as_object, value if isinstance(value, list) else [value]):
        name, keys = call.get("name"), [key for key in _ARGUMENT_KEYS if key in call]
        arguments = call[keys[0]] if keys else {}
        arguments = jsonio.read_object(arguments) if isinstance(arguments, str) else arguments
        if not isinstance(name, str) or name not in tools or not isinstance(arguments, dict):
            return None
        others = call.keys() - {"name", "type", "id", *keys[:1]}
        if others or (bare and not keys):  # members that a call would lose
            return None
        calls.append((name, arguments))
    return calls or None


def _opens_like_a_call(text: Scanner, tools: Tools) -> Step[bool]:
    """Looks ahead no further than the name, so that an ordinary JSON answer streams on."""
    text.mark()
    key = (yield from _word(text, "{")) and (yield from _word(text, '"name"', '"type"', '"parameters"', '"arguments"'))
    if key in ('"name"', '"type"'):
        values = [f'"{name}"' for name in tools] if key == '"name"' else ['"function"']
        key = (yield from _word(text, ":")) and (yield from _word(text, *values))
    text.rewind()
    return bool(key)


def _xml_parameters(text: Scanner, schema: Json) -> Step[Json | None]:
    properties = as_object(schema.get("properties"))
    arguments: Json = {}
    tag = yield from _word(text, "<parameter=", "</function>")
    while tag == "<parameter=":
        key = (yield from text.span(_PARAMETER_NAME)).strip()
        if not (yield from _word(text, ">")):
            return None
        # Models forget the closing tag, so a line that opens another of the tool's parameters ends the value too.
        others = (f"\n<parameter={name}>" for name in properties if name != key and name not in arguments)
        ends = Markers(["</parameter>", *others])
        pieces: list[str] = []
        tag = None
        while not tag:
            if not (end := (yield from text.until(ends, pieces.append))):
                return None
            if end != "</parameter>":
                text.unread(end)
            blank = yield from text.span()
            if not (tag := (yield from _word(text, "<parameter=", "</function>"))):
                pieces += [end, blank]  # the tag was part of the value
        value = "".join(pieces).removeprefix("\n").removesuffix("\n")
        arguments[key] = typed(value, as_object(properties.get(key)), schema)
    return arguments if tag else None
