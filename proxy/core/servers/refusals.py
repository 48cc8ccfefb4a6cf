"""Refuses a request whose answer would change if it lost what an API cannot express."""

from proxy.core.model.failure import Failure, bad_request
from proxy.core.model.request import ChatRequest
from proxy.core.text.jsonio import as_list


def cannot_express(api: str, field: str, what: str = "") -> Failure:
    message = (
        f'this upstream is asked through api = "{api}", which cannot express {what or repr(field)}. '
        f'Leave it out, or list "{field}" in the upstream\'s request.drop'
    )
    return bad_request(message, "unsupported_parameter", param=field)


def check_common(api: str, request: ChatRequest) -> None:
    body = request.body
    if request.choices > 1:
        raise cannot_express(api, "n", "'n' above 1")
    if body.get("tool_choice") not in (None, "auto", "none"):
        raise cannot_express(api, "tool_choice", "a forced 'tool_choice'")
    if body.get("functions"):
        raise cannot_express(api, "functions")
    if "audio" in as_list(body.get("modalities")):
        raise cannot_express(api, "modalities", "audio in 'modalities'")
