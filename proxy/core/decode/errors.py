"""Reads the many shapes in which servers report an error, and keeps their own message."""

import html
import re
from typing import Any

from proxy.core.decode.error_kinds import classify
from proxy.core.model.failure import Failure
from proxy.core.text import jsonio
from proxy.core.text.jsonio import Json, as_object, as_text

UNAVAILABLE = (502, 503, 504)

_MAX_QUOTE = 2000
_MARKUP = re.compile(r"<(style|script)\b[^<]*|<[^<>]*>", re.IGNORECASE)
_OWN_KEYS = ("error", "message", "type", "code")
_MESSAGE_KEYS = ("message", "error_message", "detail", "msg", "error")


def reports_error(value: Json) -> bool:
    if value.get("error") or value.get("error_message"):
        return True
    if "choices" in value:
        return False
    return "error" in (value.get("object"), value.get("type")) or bool(value.get("detail"))


def from_value(value: Any, status: int | None = None) -> Failure:
    """`status` is None for an error inside a reply whose own status was 200."""
    if isinstance(value, list) and len(value) == 1:  # Gemini wraps its errors in a list
        value = value[0]
    outer = value if isinstance(value, dict) else {"message": value}
    error = as_object(outer.get("error")) or {
        key: item for key, item in outer.items() if key != "choices"
    }
    key = next((key for key in _MESSAGE_KEYS if error.get(key)), None)
    said = error[key] if key else error
    message = said if isinstance(said, str) else jsonio.write_text(said)
    status, code = classify(error, message, status)
    kind = as_text(error.get("type")) or as_text(error.get("error_type"))
    return Failure(
        message,
        code,
        status,
        kind or ("invalid_request_error" if status in (400, 404, 413, 422) else "upstream_error"),
        {
            name: item
            for name, item in error.items()
            if name not in (key, "message", "type", "code")
        },
        quotes=True,
    )


def from_text(text: str, status: int | None = None) -> Failure:
    try:
        return from_value(jsonio.read(text.encode(errors="replace"))[0], status)
    except ValueError:
        return from_value(quote(text) or "the upstream reported an error without a message", status)


def from_response(status: int, body: bytes) -> Failure:
    text = body.decode("utf-8-sig", errors="replace").strip().removeprefix("data:").strip()
    failure = from_text(
        text or f"the upstream answered with status {status} and no message", status
    )
    failure.unavailable = failure.status in UNAVAILABLE
    try:
        value, valid = jsonio.read(body)
    except ValueError:
        return failure
    if valid and as_object(value).get("error") == failure.body()["error"]:
        failure.raw = body
    if as_object(as_object(value).get("error")):  # what stands beside the error
        failure.members = {
            key: each for key, each in value.items() if key not in _OWN_KEYS
        } | failure.members
    return failure


def quote(text: str) -> str:
    """The readable start and end of an error page. A traceback has its cause at the end."""
    if text.lstrip().startswith("<"):
        text = " ".join(html.unescape(_MARKUP.sub(" ", text[: 32 * _MAX_QUOTE])).split())
    text, half = text.strip(), _MAX_QUOTE // 2
    return text if len(text) <= _MAX_QUOTE else f"{text[:half]}…{text[1 - half :]}"
