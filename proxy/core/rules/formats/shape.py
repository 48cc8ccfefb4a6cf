"""Reads calls by their shape: a familiar body, inside any tags that speak of calls."""

import re
from dataclasses import dataclass

from proxy.core.rules.formats.grammar import SEPARATORS, BlockReader, NoCall, closing, tool_name
from proxy.core.rules.formats.json_calls import arguments, bare_entries, entries, whole_entries
from proxy.core.rules.formats.literals import python_arguments
from proxy.core.rules.formats.tags import TaggedParameters, without_cdata, without_layout
from proxy.core.rules.formats.unwrapping import unwrapped
from proxy.core.rules.markup.call_tags import Tag, peek_tag
from proxy.core.text.scanner import Step

FENCE = "```"

_MAX_TAGS_IN_A_ROW = 4
_KIND_BEFORE_NAME = "function<｜tool▁sep｜>"  # DeepSeek V3 writes this
_LANGUAGE = re.compile(r"[\w\-]*")
_TAG_NAME = re.compile(r"[\w|｜:.\-]*")
# `<function=NAME>`, or `<invoke name="NAME">` with any other attributes.
_NAME_IN_TAG = re.compile(
    r"""(?:^|\sname\s?)=\s?(?:"(?P<double>[^"]*)"|'(?P<single>[^']*)'|(?P<bare>.*?)\s?/?$)"""
)
_ATTRIBUTE = re.compile(r"""\s([\w\-]+)\s?=\s?["']""")
# With one of these an element describes its tool, or has arguments that would be lost.
_UNREAD_ATTRIBUTES = ("description", "arguments", "args", "parameters", "input")
_PARAMETER_TAG = re.compile(r"(.*\W)?(parameter|param|argument|arg)")
_NAMED_PARAMETER = (
    r"""\s+name=["']?(?P<key>[^"']*)["']?"""
    r'(\s+string="((?P<string>true)|(?P<json>false))"|\s+type="\w+")?\s*'
)


@dataclass(frozen=True)
class Shape:
    """A format that is known by its shape. `openers` say where to look for it."""

    families: str
    openers: tuple[str, ...]

    def read(self, reader: BlockReader) -> Step[None]:
        first = yield from peek_tag(reader.text)
        if not first or not first.is_about_calls or first.is_closing:
            raise NoCall
        wrappers = yield from _read_wrappers(reader)
        tag = yield from peek_tag(reader.text)
        if tag and _name_in(tag):
            yield from _read_element(reader, tag)
            if not any(each.announces_call for each in (*wrappers, tag)):
                _check_parameters(reader, tag)
        elif wrappers:
            yield from _read_bodies(reader, wrappers)
        else:
            raise NoCall
        if wrappers:
            yield from _read_end(reader)


def fenced_calls(reader: BlockReader) -> Step[None]:
    """What stands in a code fence, from its language on."""
    language = yield from reader.text.span(_LANGUAGE)
    label = Tag(language, language)
    if (yield from reader.next_character()) == "<":
        yield from Shape("", ()).read(reader)
    elif label.is_about_calls:
        yield from _read_bodies(reader, [label])
    else:
        yield from bare_entries(reader)


def _read_wrappers(reader: BlockReader) -> Step[list[Tag]]:
    """Take the tags before a body, and the white space after them."""
    tags: list[Tag] = []
    while len(tags) < _MAX_TAGS_IN_A_ROW:
        tag = yield from peek_tag(reader.text)
        if not tag or not tag.is_markup_of_call or tag.is_closing or _name_in(tag):
            break
        reader.text.take(len(tag.text))
        yield from reader.text.span()
        tags.append(tag)
    return tags


def _read_bodies(reader: BlockReader, wrappers: list[Tag]) -> Step[None]:
    """JSON calls, Python calls, or one name with its arguments."""
    if (yield from _sees_json(reader)):
        is_announced = any(tag.announces_call for tag in wrappers)
        read_entries = entries if is_announced else whole_entries
        yield from read_entries(reader)
        while (yield from _has_more_json(reader)):
            yield from read_entries(reader)
    elif (yield from reader.accept("[")):
        yield from tool_name(reader)
        yield from _read_python_calls(reader)
        yield from reader.expect("]")
    else:
        yield from reader.accept(_KIND_BEFORE_NAME)
        yield from tool_name(reader)
        if (yield from reader.sees("(")):
            yield from _read_python_calls(reader)
        else:
            yield from _read_after_name(reader, wrappers)


def _sees_json(reader: BlockReader) -> Step[bool]:
    reader.text.mark()
    yield from reader.accept("[")
    has_object = yield from reader.accept("{")
    reader.text.rewind()
    return bool(has_object)


def _has_more_json(reader: BlockReader) -> Step[bool]:
    if (yield from reader.sees(*SEPARATORS)):
        yield from reader.expect(*SEPARATORS)
    return (yield from reader.sees("{"))


def _read_python_calls(reader: BlockReader) -> Step[None]:
    """From after the first name."""
    while True:
        yield from python_arguments(reader)
        yield from reader.accept(*SEPARATORS)
        following = yield from reader.next_character()
        if following in ("", "<", "[", "]", "`"):
            return
        yield from tool_name(reader)


def _read_after_name(reader: BlockReader, wrappers: list[Tag]) -> Step[None]:
    closer = f"</{wrappers[-1].name}>"
    if (yield from reader.sees("</name>")):
        yield from reader.expect("</name>")
    yield from reader.text.span()
    yield from _read_wrappers(reader)  # here they part the name from the arguments
    has_arguments = True
    if (yield from reader.sees("{")):
        yield from arguments(reader)
    elif (yield from reader.accept(f"{FENCE}json")):
        yield from reader.read([arguments, FENCE])
    elif (yield from reader.sees("<arg_key>")):
        yield from reader.read([_keys_and_values(closer)])
    else:
        has_arguments = False

    following = yield from reader.next_character()
    tag = yield from peek_tag(reader.text)
    is_closed = tag and tag.is_closing and (has_arguments or tag.announces_call)
    # A name with neither arguments nor a tag that leaves no doubt may well be prose.
    if not is_closed and (following or not has_arguments):
        raise NoCall


def _read_element(reader: BlockReader, tag: Tag) -> Step[None]:
    """An element whose tag has the tool's name, and which holds JSON or parameters."""
    reader.text.take(len(tag.text))
    reader.begin_call(_name_in(tag))
    for key in _ATTRIBUTE.findall(tag.attributes):
        if key in _UNREAD_ATTRIBUTES or (key != "name" and reader.schema.declares(key)):
            raise NoCall
    if tag.attributes.endswith("/"):
        return
    closer = f"</{tag.name}>"
    if (yield from reader.sees("{")):
        yield from reader.read([arguments, closing(closer)])
        return
    parameters = yield from _parameters_ahead(reader, closer)
    if parameters:
        yield from parameters(reader)
    yield from reader.expect(closer)


def _check_parameters(reader: BlockReader, tag: Tag) -> None:
    """`<function name="…">` is also ordinary XML, so its parameters must be the tool's."""
    if tag.attributes.endswith("/"):  # as in a list of tools
        raise NoCall
    if tag.attributes.startswith("=") or not reader.schema.lists_its_members:
        return
    call = reader.calls[-1]
    given = unwrapped(call.arguments, call.name, reader.schema)
    if not all(map(reader.schema.declares, given)):
        raise NoCall


def _parameters_ahead(reader: BlockReader, end: str) -> Step[TaggedParameters | None]:
    """The first parameter's tag shows how all are written."""
    reader.text.mark()
    bracket = yield from reader.accept("<")
    name = yield from reader.text.span(_TAG_NAME)
    following = yield from reader.text.peek()
    reader.text.rewind()
    if not bracket or not _PARAMETER_TAG.fullmatch(name):
        return None
    closer = f"</{name}>"
    if following == "=":  # Qwen's way
        return TaggedParameters(
            f"<{name}=", ">", closer, end, bare_value=without_layout, may_be_unclosed=True
        )
    # Only MiniCPM wraps values in CDATA. From other models it is part of the value.
    bare_value = without_cdata if name == "param" else str
    return TaggedParameters(f"<{name}", ">", closer, end, _NAMED_PARAMETER, bare_value)


def _keys_and_values(end: str) -> TaggedParameters:
    return TaggedParameters(
        opener="<arg_key>",
        header=r"(?P<key>[^<]*)</arg_key>\s*",
        header_end="<arg_value>",
        closer="</arg_value>",
        end=end,
    )


def _read_end(reader: BlockReader) -> Step[None]:
    """Take the tag that closes a body. A server that has it as a stop string drops it."""
    reader.text.mark()
    following = yield from reader.next_character()
    tag = yield from peek_tag(reader.text)
    if tag and tag.is_closing and tag.may_follow_call:
        reader.text.unmark()
        reader.text.take(len(tag.text))
        return
    reader.text.rewind()
    if not following and not reader.has_stopped():
        raise NoCall


def _name_in(tag: Tag) -> str:
    found = _NAME_IN_TAG.search(tag.attributes)
    if not found:
        return ""
    return found["double"] or found["single"] or found["bare"] or ""
