"""Refuses a request whose answer would change if it lost what an API cannot express."""

from proxy.core.model.failure import Failure, bad_request
from proxy.core.model.request import ChatRequest
from proxy.core.text.jsonio import as_list

_MAX_QUOTED_CHARS = 40


def cannot_express(api: str, field: str, what: str = "") -> Failure:
    what = what or repr(field)
    message = (
        f'this upstream is asked through api = "{api}", which cannot express {what}. '
        f'Leave it out, or list "{field}" in the upstream\'s request.drop'
    )
    return bad_request(message, "unsupported_parameter", param=field)


def cannot_express_part(api: str, kind: str) -> Failure:
    """For a part of a message's content. `kind` is the part's type."""
    kind = kind[:_MAX_QUOTED_CHARS]
    return cannot_express(api, kind, f"a content part of type {kind!r}")


def check_expressible(api: str, request: ChatRequest) -> None:
    """Refuse what neither Ollama's API nor llama.cpp's raw one can express."""
    body = request.body
    if request.choice_count > 1:
        raise cannot_express(api, "n", "'n' above 1")
    if body.get("tool_choice") not in (None, "auto", "none"):
        raise cannot_express(api, "tool_choice", "a forced 'tool_choice'")
    if body.get("functions"):
        raise cannot_express(api, "functions")
    if "audio" in as_list(body.get("modalities")):
        raise cannot_express(api, "modalities", "audio in 'modalities'")
