import hashlib
import re
from collections.abc import Callable, Mapping
from typing import Any, TypeAlias

from proxy.core.mends.base import (
    Details,
    Mend,
    MendExample,
    function_of,
    map_calls,
    map_functions,
    map_messages,
)
from proxy.core.mends.loss import Loss
from proxy.core.mends.refusal import Refusal
from proxy.core.model.chunk import Chunk
from proxy.core.text.jsonio import Json, as_list, as_text

_MAX_LENGTH = 64
_EXAMPLE_NAME = "mcp__harbour_office__look_up_the_table_of_tides_for_a_port_and_a_day"

# The detail for a server that also refuses some characters.
_ALSO_SIGNS = "also signs"
_SIGN = re.compile(r"(?![\w-])[\0-\x7f]")
# Little is left of a name in another script, so that changes only if a refusal is about names.
_ALSO_SCRIPTS = "also scripts"

_Rename: TypeAlias = Callable[[str], str]


class ToolNames(Mend):
    """Gives tools names that every server takes. The reply has the client's names again.

    Refusal: `with a maximum length of 64`, `must be a-z, A-Z, 0-9`

    A name of more than 64 characters is shortened. A mark such as a dot becomes an underscore, and
    a first digit gets `tool_` before it, though not by `true` alone. After one of these refusals, a
    name with letters beyond ASCII becomes a hash, and opens the tool's description.

    Gives up: The name's marks, or its end, which becomes a hash.
    """

    name = "tool_names"
    loss = Loss.SPELLING
    phrases = (
        "at most 64 characters",
        "Function name ... must be a-z",
        ".name': string does not match pattern",
    )
    phrase_regex = r"(maximum|max) length (of )?64\b"  # a phrase would also match 640
    guessed_details = (_ALSO_SIGNS,)
    example = MendExample(
        "Function name must be a-z, A-Z, 0-9, with a maximum length of 64.",
        {"tools": [{"function": {"name": _EXAMPLE_NAME}}]},
    )

    def read(self, refusal: Refusal, body: Json) -> Details | None:
        if self.recognises(refusal):
            return (_ALSO_SIGNS, _ALSO_SCRIPTS)
        return None

    def apply(self, body: Json, details: Details) -> Json:
        offered = sent_names(body, details)

        def rename(name: str) -> str:
            return offered.get(name) or _plain_name(name, details)

        if _ALSO_SCRIPTS in details:
            body = map_functions(body, _with_name_in_description)
        body = map_calls(body, lambda call: _rename_functions(call, rename))
        body = map_messages(body, lambda message: _rename_result(message, rename))
        mended = dict(body)
        for key in ("tools", "tool_choice"):
            if key in body:
                mended[key] = _rename_functions(body[key], rename)
        return mended


def sent_names(body: Json, details: Details) -> dict[str, str]:
    """Of the request's tools, those that get another name."""
    names = [as_text(function_of(tool).get("name")) for tool in as_list(body.get("tools"))]
    taken = set(names)
    renamed = {}
    for name in dict.fromkeys(names):
        plain = _plain_name(name, details)
        if plain == name:
            continue
        if plain in taken:
            plain = _with_hash(plain, name)
        taken.add(plain)
        renamed[name] = plain
    return renamed


def _plain_name(name: str, details: Details) -> str:
    plain = name
    if _ALSO_SIGNS in details:
        plain = _SIGN.sub("_", name)
        if plain[:1].isdigit():
            plain = f"tool_{plain}"
    if _ALSO_SCRIPTS in details and not plain.isascii():
        latin = plain.encode("ascii", errors="ignore").decode()
        return _with_hash(f"tool_{latin}".rstrip("_"), name)
    if len(plain) > _MAX_LENGTH:
        return _with_hash(plain, name)
    return plain


def _with_name_in_description(function: Json) -> Json:
    name = as_text(function.get("name"))
    if name.isascii():
        return function
    return function | {"description": f"{name}: {as_text(function.get('description'))}".strip()}


def _with_hash(plain: str, original: str) -> str:
    digest = hashlib.blake2s(original.encode(errors="surrogatepass"), digest_size=4).hexdigest()
    suffix = f"_{digest}"
    return plain[: _MAX_LENGTH - len(suffix)] + suffix


def with_client_names(chunk: Chunk, sent_names: Mapping[str, str]) -> Chunk:
    """Undo the mend in a reply. `sent_names` maps the client's names to those that were sent."""
    calls = as_list(chunk.delta.get("tool_calls"))
    if not calls:
        return chunk
    restored = [_with_client_name(call, sent_names) for call in calls]
    if restored == calls:
        return chunk
    return chunk.with_delta(tool_calls=restored)


def _with_client_name(call: Any, sent_names: Mapping[str, str]) -> Any:
    function = function_of(call)
    for client_name, sent_name in sent_names.items():
        if sent_name == function.get("name"):
            return call | {"function": function | {"name": client_name}}
    return call


def _rename_result(message: Json, rename: _Rename) -> Json:
    if message.get("role") != "tool":
        return message
    return _renamed(message, rename)


def _rename_functions(value: Any, rename: _Rename) -> Any:
    """`value` is a tool, a call or a choice of tools, or a list of those."""
    if isinstance(value, list):
        return [_rename_in_object(item, rename) for item in value]
    return _rename_in_object(value, rename)


def _rename_in_object(value: Any, rename: _Rename) -> Any:
    if not isinstance(value, dict):
        return value
    mended = dict(value)
    function = function_of(value)
    if function:
        mended["function"] = _renamed(function, rename)
    for key in ("allowed_tools", "tools"):
        if key in value:
            mended[key] = _rename_functions(value[key], rename)
    return mended


def _renamed(members: Json, rename: _Rename) -> Json:
    name = as_text(members.get("name"))
    if not name:
        return members
    return members | {"name": rename(name)}
