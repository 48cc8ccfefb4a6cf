"""Which headers cross the proxy, in each direction."""

import re
from urllib.parse import quote, unquote_plus

from proxy.config.endpoint import SECRET_NAME
from proxy.config.schema import Upstream
from proxy.serving.http.header_lists import OF_THE_BODY, Headers, hop_by_hop, own
from proxy.serving.http.upstream import Reply
from proxy.serving.routes import access
from proxy.serving.routes.context import RequestContext

_SET_BY_ASGI_SERVERS = {b"date", b"server"}
_ILLEGAL = re.compile(rb"[\0-\x08\n-\x1f\x7f]")


def to_upstream(
    context: RequestContext, upstream: Upstream, with_credentials: bool, new_body: bool
) -> Headers:
    """`with_credentials` is for the upstream that the request routes to. `new_body` is our JSON."""
    given = context.request.headers.raw
    if new_body:
        given = context.api.chat_headers(given)
    dropped = hop_by_hop(given) | {b"host", b"expect"}
    dropped.update(name.encode() for name in upstream.headers)
    if new_body:
        dropped.update(OF_THE_BODY)
        dropped.add(b"accept-encoding")
    if upstream.secrets:
        dropped.add(b"authorization")
        dropped.add(b"accept-encoding")  # its key could not be masked in a compressed error
    if context.config.server.cors_origins and not context.foreign_origin:
        dropped.add(b"origin")  # the proxy has vouched for it, and Ollama would refuse it

    headers = []
    for name, value in given:
        if name in dropped or _is_own_key(context, value):
            continue
        if with_credentials or not SECRET_NAME.search(name.decode("latin-1")):
            headers.append((name, value))
    return headers + own(upstream, new_body)


def query_to_upstream(context: RequestContext, query: str, with_credentials: bool) -> str:
    if not query:
        return ""
    kept = []
    for pair in query.split("&"):
        name, _, value = pair.partition("=")
        if unquote_plus(value) in context.config.server.api_keys:
            continue
        if with_credentials or not SECRET_NAME.search(name):
            kept.append(pair)
    return "&".join(kept)


def to_client(context: RequestContext, upstream: Upstream, reply: Reply) -> Headers:
    dropped = hop_by_hop(reply.raw_headers)
    if not context.services.is_standalone:
        dropped.update(_SET_BY_ASGI_SERVERS)
    has_own_cors = bool(context.config.server.cors_origins)

    headers = []
    for name, value in reply.raw_headers:
        if name in dropped or (has_own_cors and name.startswith(b"access-control-")):
            continue
        if name == b"location":
            value = _local_location(context, upstream, value)
        if name == b"x-request-id":
            name = b"x-upstream-request-id"
        value = _ILLEGAL.sub(b"", upstream.secrets.mask(value))
        headers.append((name, value.strip()))
    return headers


def client_secrets(context: RequestContext) -> list[str]:
    """What a recording must not hold of the client's headers."""
    secrets = []
    for name, value in context.request.headers.items():
        if not SECRET_NAME.search(name):
            continue
        for part in value.split(";"):
            _, _, without_scheme = part.strip().rpartition(" ")
            _, _, cookie_value = without_scheme.partition("=")
            secrets.extend([without_scheme, cookie_value])
    return secrets


def client_identity(context: RequestContext) -> bytes:
    """The client's keys, wherever they stand."""
    keys = {access.key_in(value) for value in access.offered_keys(context) if value}
    if context.query:
        for name, value in context.request.query_params.multi_items():
            if SECRET_NAME.search(name):
                keys.add(value)
    return repr(sorted(keys)).encode()


def _is_own_key(context: RequestContext, value: bytes) -> bool:
    server = context.config.server
    return bool(server.api_keys) and access.is_own_key(value.decode("latin-1"), server)


def _local_location(context: RequestContext, upstream: Upstream, location: bytes) -> bytes:
    """A redirect within the upstream stays within the proxy."""
    root = upstream.endpoint.root.encode()
    root_path = b"/".join([b"", *root.split(b"/")[3:]])
    mount = quote(context.request.scope.get("root_path", "").rstrip("/")).encode()
    for prefix in (root, root_path):
        if location.startswith(prefix + b"/") and (prefix or not location.startswith(b"//")):
            return mount + b"/" + location.removeprefix(prefix).lstrip(b"/")
    return location
