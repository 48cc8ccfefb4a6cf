"""Failures in the form of the Messages API."""

from proxy.core.decode.error_kinds import says_overflow
from proxy.core.decode.token_counts import TokenCounts
from proxy.core.model.failure import Failure
from proxy.core.text import jsonio
from proxy.core.text.jsonio import Json, as_object

# Clients shorten the conversation on these words, and on no others.
_TOO_LONG = "prompt is too long"
_TYPES = {
    401: "authentication_error",
    402: "billing_error",
    403: "permission_error",
    404: "not_found_error",
    413: "request_too_large",
    429: "rate_limit_error",
    503: "overloaded_error",
    504: "timeout_error",
    529: "overloaded_error",
}


def response_body(failure: Failure) -> bytes:
    if failure.raw and _has_own_form(failure.raw):
        return failure.raw
    return jsonio.write({"type": "error", "error": error_object(failure)})


def error_object(failure: Failure) -> Json:
    other_type = "invalid_request_error" if failure.status < 500 else "api_error"
    error = {"type": _TYPES.get(failure.status, other_type), "message": _message(failure)}
    if "partial" in failure.members:
        error["partial"] = failure.members["partial"]
    return error


def _has_own_form(body: bytes) -> bool:
    value, _ = jsonio.read(body)
    return as_object(value).get("type") == "error"


def _message(failure: Failure) -> str:
    if not says_overflow(failure) or failure.message.startswith(_TOO_LONG):
        return failure.message
    counts = TokenCounts.read(f"{failure.message} {jsonio.write_text(failure.members)}")
    if not counts.prompt or not counts.window or counts.prompt < counts.window:
        return f"{_TOO_LONG}: {failure.message}"
    return f"{_TOO_LONG}: {counts.prompt} tokens > {counts.window} maximum ({failure.message})"
