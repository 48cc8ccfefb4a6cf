"""Which headers cross the proxy, in each direction."""

import re
from urllib.parse import unquote_plus

from proxy.config.endpoint import SECRET_NAME
from proxy.config.schema import Upstream
from proxy.core.clients.chat.encoder import EVENT_STREAM
from proxy.serving.http.upstream import Headers, Reply
from proxy.serving.routes import access
from proxy.serving.routes.context import RequestContext

_HOP_BY_HOP = frozenset(
    b"connection keep-alive proxy-authenticate proxy-authorization proxy-connection te trailer transfer-encoding"
    b" upgrade".split()
)
_OF_THE_BODY = frozenset(
    b"content-length content-type content-encoding content-md5 content-digest digest etag".split()
)
_OF_A_STREAM = {b"cache-control": b"no-cache, no-transform", b"x-accel-buffering": b"no"}
_ILLEGAL = re.compile(rb"[\0-\x08\n-\x1f\x7f]")
_JSON_REQUEST = [(b"content-type", b"application/json"), (b"accept-encoding", b"identity")]


def to_upstream(
    context: RequestContext, upstream: Upstream, with_credentials: bool, new_body: bool
) -> Headers:
    """`with_credentials` is for the one upstream that the request routes to. `new_body` is JSON of our own."""
    server = context.config.server
    dropped = (
        _hop_by_hop(context.request.headers.raw)
        | {b"host", b"expect"}
        | {name.encode() for name in upstream.headers}
    )
    if new_body:
        dropped |= _OF_THE_BODY | {b"accept-encoding"}
    if upstream.secrets:
        dropped |= {
            b"authorization",
            b"accept-encoding",
        }  # its key cannot be masked in a compressed error
    if server.cors_origins and not context.foreign_origin:
        dropped |= {b"origin"}  # the proxy has vouched for it, and Ollama would refuse it
    headers = []
    for name, value in context.request.headers.raw:
        if name in dropped or _is_own_key(context, value):
            continue
        if with_credentials or not SECRET_NAME.search(name.decode("latin-1")):
            headers.append((name, value))
    return headers + own(upstream, new_body)


def own(upstream: Upstream, json_body: bool = False) -> Headers:
    headers = dict(_JSON_REQUEST if json_body else ())
    return list(
        (
            headers | {name.encode(): value.encode() for name, value in upstream.headers.items()}
        ).items()
    )


def query_to_upstream(context: RequestContext, with_credentials: bool) -> str:
    def is_withheld(pair: str) -> bool:
        name, _, value = pair.partition("=")
        return unquote_plus(value) in context.config.server.api_keys or bool(
            not with_credentials and SECRET_NAME.search(name)
        )

    return context.query and "&".join(
        pair for pair in context.query.split("&") if not is_withheld(pair)
    )


def to_client(context: RequestContext, upstream: Upstream, reply: Reply) -> Headers:
    dropped = _hop_by_hop(reply.raw_headers)
    headers = []
    for name, value in reply.raw_headers:
        if name in dropped or (
            context.config.server.cors_origins and name.startswith(b"access-control-")
        ):
            continue
        if name == b"location":
            value = _local_location(value, upstream)
        value = _ILLEGAL.sub(b"", upstream.secrets.mask(value)).strip()
        headers.append((b"x-upstream-request-id" if name == b"x-request-id" else name, value))
    return headers


def with_body(headers: Headers, content_type: str | None, length: int | None) -> Headers:
    """The upstream's headers, for a body of the proxy's own. Without a content type, the body is the upstream's."""
    if content_type is None:
        return headers
    own = {
        b"content-type": content_type.encode(),
        **(_OF_A_STREAM if content_type == EVENT_STREAM else {}),
    }
    if length is not None:
        own[b"content-length"] = b"%d" % length
    return [
        *(header for header in headers if header[0] not in _OF_THE_BODY and header[0] not in own),
        *own.items(),
    ]


def client_secrets(context: RequestContext) -> list[str]:
    values = [value for name, value in context.request.headers.items() if SECRET_NAME.search(name)]
    parts = [part.strip().rpartition(" ")[2] for value in values for part in value.split(";")]
    return parts + [part.partition("=")[2] for part in parts]  # a cookie's value alone


def client_identity(context: RequestContext) -> bytes:
    """The client's keys, in whichever header they stand."""
    values = [
        value for name in access.KEY_HEADERS for value in context.request.headers.getlist(name)
    ]
    keys = {access.key_in(value) for value in values if value}
    keys |= {
        value
        for name, value in context.request.query_params.multi_items()
        if SECRET_NAME.search(name)
    }
    return repr(sorted(keys)).encode()


def _is_own_key(context: RequestContext, value: bytes) -> bool:
    server = context.config.server
    return bool(server.api_keys) and access.is_own_key(value.decode("latin-1"), server)


def _hop_by_hop(headers: Headers) -> set[bytes]:
    named = (
        token
        for name, value in headers
        if name == b"connection"
        for token in value.lower().split(b",")
    )
    return {*_HOP_BY_HOP, *(token.strip() for token in named)}


def _local_location(location: bytes, upstream: Upstream) -> bytes:
    """A redirect within the upstream stays within the proxy."""
    root = upstream.endpoint.root.encode()
    root_path = b"/".join([b"", *root.split(b"/")[3:]])
    for prefix in (root, root_path):
        if prefix and location.startswith(prefix + b"/"):
            location = b"/" + location[len(prefix) :].lstrip(b"/")
            break
    return location
