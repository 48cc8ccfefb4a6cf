"""Reads and replaces the model of a request that is otherwise passed on unparsed."""

import msgspec

from proxy.core.model.limits import Limits
from proxy.core.model.request import parse_body
from proxy.core.text import jsonio

_MAX_RAW_MEMBERS = 100_000


class _NamesModel(msgspec.Struct):
    """A request, of which only the model is read."""

    model: str = ""


def model_in(body: bytes) -> str:
    try:
        return msgspec.json.decode(body, type=_NamesModel).model
    except (ValueError, RecursionError):
        return ""


def with_model(body: bytes, model: str, limits: Limits) -> bytes:
    """The other members keep their bytes, unless there may be too many for one call in C."""
    if body.count(b":") > _MAX_RAW_MEMBERS:
        return jsonio.write(parse_body(body, limits) | {"model": model}, len(body))
    members = msgspec.json.decode(body, type=dict[str, msgspec.Raw])
    return msgspec.json.encode(members | {"model": model})
