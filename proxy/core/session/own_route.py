"""Judges the reply of a server's own route for a client API, such as its `/v1/responses`."""

import re

from proxy.core.decode import errors
from proxy.core.decode.error_kinds import CONTEXT_OVERFLOW
from proxy.core.model.failure import Failure
from proxy.core.model.server_kind import ServerKind
from proxy.core.servers import recognition
from proxy.core.session.attempts import BufferedReply, OwnRoute
from proxy.core.text import jsonio

NO_ROUTE_STATUSES = (404, 405, 501)

_REFUSING_STATUSES = (400, 422, 500)
_NO_ROUTE_WORDS = re.compile(
    r"(unknown|unexpected|no such|unsupported) (route|endpoint|url|path)\b(?! scheme)"
    r"|404 (page )?not found",
    re.IGNORECASE,
)
# An error that names one of these is about that thing, and not about the route.
_THINGS = re.compile(
    r"model|deployment|previous|\bitems?\b|\bid\b|vector|\btool|\bmcp|\b(resp|conv|vs|file)[_-]",
    re.IGNORECASE,
)
_PATH_OR_REQUEST_ID = re.compile(r"/\S*|request.id", re.IGNORECASE)


def judge(reply: BufferedReply) -> OwnRoute:
    if reply.is_error or _is_error_in_disguise(reply):
        return _judge_error(reply)
    if reply.status >= 300:
        return OwnRoute.WORKS
    if "html" in reply.content_type:  # a web UI that answers every path
        return OwnRoute.IS_MISSING
    if recognition.by_header(reply.server_header) is ServerKind.LLAMACPP:
        return OwnRoute.IS_LLAMACPPS
    return OwnRoute.WORKS


def is_refusal(failure: Failure) -> bool:
    """Whether a server will not take the request in this form. An overflow is so in any form."""
    return failure.status in _REFUSING_STATUSES and failure.code != CONTEXT_OVERFLOW


def _judge_error(reply: BufferedReply) -> OwnRoute:
    body = bytes(reply.body)
    failure = errors.from_response(reply.status, body)
    words = _PATH_OR_REQUEST_ID.sub("", failure.message)
    names_a_thing = jsonio.is_valid(body) and _THINGS.search(words)
    if not names_a_thing and reply.status in NO_ROUTE_STATUSES:
        return OwnRoute.IS_MISSING
    if not names_a_thing and _NO_ROUTE_WORDS.search(failure.message):
        return OwnRoute.SEEMS_MISSING if reply.is_error else OwnRoute.IS_MISSING
    if reply.status in _REFUSING_STATUSES and failure.code != CONTEXT_OVERFLOW:
        return OwnRoute.REFUSES
    return OwnRoute.WORKS


def _is_error_in_disguise(reply: BufferedReply) -> bool:
    """LM Studio answers an unknown route with status 200. An answer that failed has an id."""
    if not reply.body.lstrip().startswith(b"{") or b'"error"' not in reply.body:
        return False
    body = jsonio.read_object(reply.body.decode(errors="replace")) or {}
    return bool(body.get("error")) and "id" not in body
