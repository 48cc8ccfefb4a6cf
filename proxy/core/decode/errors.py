"""Reads the many shapes in which servers report an error, and keeps their own message."""

import html
import re
from typing import Any

from proxy.core.decode.error_kinds import classify
from proxy.core.model.failure import Failure
from proxy.core.text import jsonio
from proxy.core.text.jsonio import Json, as_object, as_text

UNAVAILABLE = (502, 503, 504)
_DEFAULT_STATUS = 502
_INVALID_REQUEST = (400, 404, 413, 422)

_MAX_QUOTE_CHARS = 2000
_MAX_PAGE_CHARS = 32 * _MAX_QUOTE_CHARS
# A style or a script with its content, or any other tag.
_MARKUP = re.compile(r"<(style|script)\b[^<]*|<[^<>]*>", re.IGNORECASE)
_STANDARD_KEYS = ("message", "type", "code")  # a `Failure` has a field for each
_MESSAGE_KEYS = ("message", "error_message", "detail", "msg", "error")


def reports_error(value: Json) -> bool:
    if value.get("error") or value.get("error_message"):
        return True
    if "choices" in value:
        return False
    if value.get("object") == "error" or value.get("type") == "error":
        return True
    return bool(value.get("detail"))


def from_value(value: Any, status: int | None = None) -> Failure:
    """`status` is None for an error inside a reply whose own status was 200."""
    error = _error_object(value)
    message_key = _message_key(error)
    message = error[message_key] if message_key else error
    if not isinstance(message, str):
        message = jsonio.write_text(message)
    kind = classify(error, message, status)
    status = kind.status or _DEFAULT_STATUS
    return Failure(
        message,
        kind.code,
        status,
        _error_type(error, status),
        members=_without(error, message_key, *_STANDARD_KEYS),
        quotes=True,
        is_unexplained=kind.status is None,
    )


def from_text(text: str, status: int | None = None) -> Failure:
    try:
        value, _ = jsonio.read(text.encode(errors="replace"))
        return from_value(value, status)
    except ValueError:
        message = quote(text) or "the upstream reported an error without a message"
        return from_value(message, status)


def from_response(status: int, body: bytes) -> Failure:
    text = body.decode("utf-8-sig", errors="replace").strip()
    text = text.removeprefix("data:").strip()
    if not text:
        text = f"the upstream answered with status {status} and no message"
    failure = from_text(text, status)
    failure.unavailable = failure.status in UNAVAILABLE

    try:
        value, valid = jsonio.read(body)
    except ValueError:
        return failure
    error = as_object(value).get("error")
    if valid and error == failure.body()["error"]:
        failure.raw = body
    if as_object(error):
        beside_error = _without(value, "error", *_STANDARD_KEYS)
        failure.members = beside_error | failure.members
    return failure


def quote(text: str) -> str:
    """The readable start and end of an error page. A traceback has its cause at the end."""
    if text.lstrip().startswith("<"):
        without_tags = _MARKUP.sub(" ", text[:_MAX_PAGE_CHARS])
        text = " ".join(html.unescape(without_tags).split())
    text = text.strip()
    if len(text) <= _MAX_QUOTE_CHARS:
        return text
    start_chars = _MAX_QUOTE_CHARS // 2
    end_chars = start_chars - 1  # the ellipsis takes one
    return f"{text[:start_chars]}…{text[-end_chars:]}"


def _error_object(value: Any) -> Json:
    if isinstance(value, list) and len(value) == 1:  # Gemini wraps its errors in a list
        value = value[0]
    if not isinstance(value, dict):
        return {"message": value}
    nested = as_object(value.get("error"))
    if nested:
        return nested
    return _without(value, "choices")


def _message_key(error: Json) -> str | None:
    for key in _MESSAGE_KEYS:
        if error.get(key):
            return key
    return None


def _error_type(error: Json, status: int) -> str:
    stated = as_text(error.get("type")) or as_text(error.get("error_type"))
    is_contradicted = stated == "server_error" and status == 400
    if stated and not is_contradicted:
        return stated
    if status in _INVALID_REQUEST:
        return "invalid_request_error"
    return "upstream_error"


def _without(members: Json, *keys: str | None) -> Json:
    return {key: value for key, value in members.items() if key not in keys}
