"""Takes a call's arguments out of a wrapper that the tool's schema lacks."""

from proxy.core.model.schema import Schema
from proxy.core.rules.formats.literals import spelled_value
from proxy.core.text.jsonio import Json

_USUAL_WRAPPERS = ("arguments", "parameters", "args", "params", "input", "properties")
# Any other key may mean something, as "exclude" does.
_RARER_WRAPPERS = ("kwargs", "inputs", "tool_input", "request", "payload", "body", "data", "value")


def unwrapped(arguments: Json, tool: str, schema: Schema) -> Json:
    """`arguments` itself if they are not wrapped. The tool's name may stand beside a wrapper."""
    members = dict(arguments)
    if members.get("name") == tool and not schema.declares("name"):
        del members["name"]
    if len(members) != 1 or not schema.lists_its_members:
        return arguments
    ((key, inner),) = members.items()
    if isinstance(inner, str):
        inner = spelled_value(inner)
    if schema.declares(key) or not isinstance(inner, dict):
        return arguments
    are_parameters = inner and all(map(schema.declares, inner))
    may_wrap = key == tool or key in _RARER_WRAPPERS
    if key in _USUAL_WRAPPERS or (may_wrap and are_parameters):
        return inner
    return arguments
