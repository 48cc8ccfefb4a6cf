import hashlib
from collections.abc import Mapping
from typing import Any

from proxy.core.mends.base import Details, Mend, MendExample, function_of, map_calls, map_messages
from proxy.core.model.chunk import Chunk
from proxy.core.text.jsonio import Json, as_list, as_text

_MAX_LENGTH = 64
_EXAMPLE_NAME = "mcp__harbour_office__look_up_the_table_of_tides_for_a_port_and_a_day"


class ToolNames(Mend):
    """Shortens tool names of more than 64 characters. The reply has the client's names again.

    Refusal: `with a maximum length of 64`

    Gives up: The end of the name, which becomes a hash.
    """

    name = "tool_names"
    phrases = ("at most 64 characters",)
    phrase_regex = r"(maximum|max) length (of )?64\b"  # a phrase would also match 640
    example = MendExample(
        "Function name must be a-z, A-Z, 0-9, with a maximum length of 64.",
        {"tools": [{"function": {"name": _EXAMPLE_NAME}}]},
    )

    def apply(self, body: Json, details: Details) -> Json:
        body = map_calls(body, _shorten_function_names)
        body = map_messages(body, _shorten_result_name)
        mended = dict(body)
        for key in ("tools", "tool_choice"):
            if key in body:
                mended[key] = _shorten_function_names(body[key])
        return mended


def short_name(name: str) -> str:
    if len(name) <= _MAX_LENGTH:
        return name
    digest = hashlib.blake2s(name.encode(errors="surrogatepass"), digest_size=4).hexdigest()
    suffix = f"_{digest}"
    return name[: _MAX_LENGTH - len(suffix)] + suffix


def with_client_names(chunk: Chunk, sent_names: Mapping[str, str]) -> Chunk:
    """Undo the mend in a reply. `sent_names` maps the client's names to the short ones."""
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


def _shorten_result_name(message: Json) -> Json:
    if message.get("role") != "tool":
        return message
    return _shorten_name(message)


def _shorten_function_names(value: Any) -> Any:
    """`value` is a tool, a call or a choice of tools, or a list of those."""
    if isinstance(value, list):
        return [_shorten_in_object(item) for item in value]
    return _shorten_in_object(value)


def _shorten_in_object(value: Any) -> Any:
    if not isinstance(value, dict):
        return value
    mended = dict(value)
    function = function_of(value)
    if function:
        mended["function"] = _shorten_name(function)
    for key in ("allowed_tools", "tools"):
        if key in value:
            mended[key] = _shorten_function_names(value[key])
    return mended


def _shorten_name(members: Json) -> Json:
    name = as_text(members.get("name"))
    if not name:
        return members
    return members | {"name": short_name(name)}
