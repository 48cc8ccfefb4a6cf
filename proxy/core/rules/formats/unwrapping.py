"""Takes a call's arguments out of a wrapper that the tool's schema lacks."""

from proxy.core.model.schema import Schema
from proxy.core.rules.formats.literals import spelled_value
from proxy.core.text.jsonio import Json

_USUAL_WRAPPERS = ("arguments", "parameters", "args", "params", "input", "properties")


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
    if are_parameters or key in _USUAL_WRAPPERS:
        return inner
    return arguments
