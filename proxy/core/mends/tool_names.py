import hashlib
from collections.abc import Mapping
from typing import Any

from proxy.core.mends.base import Details, Mend, MendExample, with_calls, with_messages
from proxy.core.model.chunk import Chunk
from proxy.core.text.jsonio import Json, as_list, as_object, as_text

_MAX_LENGTH = 64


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
        {
            "tools": [
                {
                    "function": {
                        "name": "mcp__harbour_office__look_up_the_table_of_tides_for_a_port_and_a_day"
                    }
                }
            ]
        },
    )

    def apply(self, body: Json, details: Details) -> Json:
        body = with_messages(
            with_calls(body, _in_function),
            lambda each: _named(each) if each.get("role") == "tool" else each,
        )
        return body | {
            key: _in_function(body[key]) for key in ("tools", "tool_choice") if key in body
        }


def short_name(name: str) -> str:
    if len(name) <= _MAX_LENGTH:
        return name
    digest = hashlib.blake2s(name.encode(errors="surrogatepass"), digest_size=4).hexdigest()
    return f"{name[: _MAX_LENGTH - len(digest) - 1]}_{digest}"


def with_client_names(chunk: Chunk, sent_names: Mapping[str, str]) -> Chunk:
    def restored(call: Any) -> Any:
        function = as_object(as_object(call).get("function"))
        name = next(
            (name for name, sent in sent_names.items() if sent == function.get("name")), None
        )
        return call | {"function": function | {"name": name}} if name else call

    calls = as_list(chunk.delta.get("tool_calls"))
    return (
        chunk
        if (named := list(map(restored, calls))) == calls
        else chunk.with_delta(tool_calls=named)
    )


def _named(members: Any) -> Any:
    return (
        members | {"name": short_name(name)}
        if (name := as_text(as_object(members).get("name")))
        else members
    )


def _in_function(value: Any) -> Any:
    """Of a tool, a call or a choice of tools, or of a list of those."""
    if isinstance(value, list):
        return [_in_function(each) if isinstance(each, dict) else each for each in value]
    changes = {"function": _named, "allowed_tools": _in_function, "tools": _in_function}
    found = {key: change(value[key]) for key, change in changes.items() if key in as_object(value)}
    return value | found if found else value
