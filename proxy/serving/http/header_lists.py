"""Lists of HTTP headers, with their names in lower case."""

from typing import TypeAlias

from proxy.config.schema import Upstream
from proxy.core.clients.encoder import EVENT_STREAM

Headers: TypeAlias = list[tuple[bytes, bytes]]

KEY_HEADERS = ("authorization", "x-api-key", "api-key")
# These describe a body, and are wrong for any other.
OF_THE_BODY = (
    b"content-length",
    b"content-type",
    b"content-encoding",
    b"content-md5",
    b"content-digest",
    b"digest",
    b"etag",
)
_HOP_BY_HOP = (
    b"connection",
    b"keep-alive",
    b"proxy-authenticate",
    b"proxy-authorization",
    b"proxy-connection",
    b"te",
    b"trailer",
    b"transfer-encoding",
    b"upgrade",
)
_OF_A_STREAM = {b"cache-control": b"no-cache, no-transform", b"x-accel-buffering": b"no"}
_OF_A_JSON_REQUEST = {b"content-type": b"application/json", b"accept-encoding": b"identity"}


def own(upstream: Upstream, json_body: bool = False) -> Headers:
    """What ssefix itself adds to a request for this upstream."""
    headers = dict(_OF_A_JSON_REQUEST) if json_body else {}
    for name, value in upstream.headers.items():
        headers[name.encode()] = value.encode()
    return list(headers.items())


def without(headers: Headers, *names: bytes) -> Headers:
    return [header for header in headers if header[0] not in names]


def hop_by_hop(headers: Headers) -> set[bytes]:
    """The names of those that hold for one connection only."""
    names = set(_HOP_BY_HOP)
    for name, value in headers:
        if name == b"connection":
            names.update(token.strip() for token in value.lower().split(b","))
    return names


def with_body(headers: Headers, content_type: str | None, length: int | None) -> Headers:
    """The upstream's headers, for a body of our own. Without a content type, it is not ours."""
    if content_type is None:
        return headers
    labels = {b"content-type": content_type.encode("latin-1")}
    if content_type == EVENT_STREAM:
        labels.update(_OF_A_STREAM)
    if length is not None:
        labels[b"content-length"] = b"%d" % length
    return without(headers, *OF_THE_BODY, *labels) + list(labels.items())


def lowered(headers: Headers) -> Headers:
    return [(name.lower(), value) for name, value in headers]


def as_text(headers: Headers) -> dict[str, str]:
    return {name.decode("latin-1"): value.decode("latin-1") for name, value in headers}
