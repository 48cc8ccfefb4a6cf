"""Who may use the proxy.

A web page must not get, through it, a server or a key that it could not use directly.
"""

import fnmatch
import functools
import hashlib
import ipaddress
import socket
from collections.abc import Iterable

from starlette.types import Scope

from proxy.config.endpoint import climbs
from proxy.config.schema import Config, ServerTable, Upstream
from proxy.core.model.failure import Failure, bad_request
from proxy.serving.http.header_lists import KEY_HEADERS
from proxy.serving.routes.context import RequestContext

AMBIGUOUS_FRAMING = "ambiguous_framing"

_LOCAL_NAMES = {
    "localhost",
    "host.docker.internal",
    "host.containers.internal",
    "0.0.0.0",
    "::",
    socket.gethostname().lower(),
}
_MAX_QUOTED_CHARS = 100


def has_ambiguous_framing(scope: Scope) -> bool:
    """Whether two readers could disagree on where the body ends (RFC 9112, 6.1).

    The HTTP server refuses the other such cases.
    """
    names = {name for name, _ in scope["headers"]}
    if b"transfer-encoding" not in names:
        return False
    return b"content-length" in names or scope["http_version"] == "1.0"


def check_framing(context: RequestContext) -> None:
    if has_ambiguous_framing(context.request.scope):
        reason = "Transfer-Encoding cannot go with Content-Length or HTTP 1.0"
        raise bad_request(f"the body's length is ambiguous: {reason}", AMBIGUOUS_FRAMING)


def check_host(context: RequestContext, is_probe: bool) -> None:
    """A page can point its own name at 127.0.0.1, and so reach a local server as its own origin."""
    allowed_hosts = context.config.server.allowed_hosts
    if not _listens_on_loopback(context) and (is_probe or not allowed_hosts):
        return
    host = _name_of(context.headers.get("host", "localhost"))
    if host in _LOCAL_NAMES or host.endswith(".localhost") or _is_loopback(host):
        return
    if any(fnmatch.fnmatchcase(host, _name_of(allowed)) for allowed in allowed_hosts):
        return
    problem = f"the host name {host[:_MAX_QUOTED_CHARS]!r} is not local"
    raise _forbidden(f"{problem}; add it to server.allowed_hosts", "host_not_allowed")


def check_loop(context: RequestContext) -> None:
    if "via" not in context.headers:
        return
    own_via = context.services.client.via
    if any(own_via in value for value in context.request.headers.getlist("via")):
        message = (
            "this request has come back to the proxy that sent it:"
            " an upstream's url points at ssefix itself"
        )
        raise Failure(message, "proxy_loop", 508, "server_error")


def check_key(context: RequestContext) -> None:
    server = context.config.server
    # A browser's preflight has no key. It reaches only upstreams to which the proxy adds none.
    if not server.api_keys or is_preflight(context):
        return
    if not any(is_own_key(value, server) for value in offered_keys(context)):
        message = (
            "a valid key is required: send one of the proxy's api_keys as a bearer token"
            " or as x-api-key"
        )
        raise Failure(message, "invalid_api_key", 401, "invalid_request_error")


def check_path(context: RequestContext) -> None:
    if not context.path.startswith("/") or climbs(context.path):
        raise bad_request("the path must start with / and have no '..' in it", "invalid_path")


def check_origin(context: RequestContext, upstreams: Iterable[Upstream]) -> None:
    is_from_a_page = context.foreign_origin or is_preflight(context)
    if is_from_a_page and any(upstream.secrets for upstream in upstreams):
        raise _refuse_origin(context, "the proxy adds a key for this upstream")


def check_labelled_as_json(context: RequestContext) -> None:
    """A page may post a form to any site without asking, and the proxy would pass it on as JSON."""
    media_type, _, _ = context.headers.get("content-type", "").partition(";")
    if context.foreign_origin and "json" not in media_type:
        raise _refuse_origin(context, "the body is not labelled as JSON")


def is_preflight(context: RequestContext) -> bool:
    headers = context.headers
    if context.request.method != "OPTIONS":
        return False
    # A browser's has no body. A server that expects none would take one for a further request,
    # which has shown no key.
    if "transfer-encoding" in headers or context.declared_length:
        return False
    return "origin" in headers and "access-control-request-method" in headers


def offered_keys(context: RequestContext) -> list[str]:
    """The values of the headers in which clients send a key."""
    values = []
    for name in KEY_HEADERS:
        if name in context.headers:
            values.extend(context.request.headers.getlist(name))
    return values


def key_in(header_value: str) -> str:
    scheme, _, rest = header_value.strip().partition(" ")
    if scheme.lower() == "bearer":
        return rest.strip()
    return header_value


def is_own_key(header_value: str, server: ServerTable) -> bool:
    # The time that the look-up takes tells of a digest, and so nothing of a key.
    digest = hashlib.sha256(key_in(header_value).encode("latin-1")).digest()
    return digest in server.api_key_digests


def warnings(config: Config) -> list[str]:
    """About who can use a key that the proxy adds."""
    server = config.server
    keyed = [repr(name) for name, upstream in config.upstreams.items() if upstream.secrets]
    if not keyed or server.api_keys:
        return []
    strangers = []
    if not _is_loopback(server.host):
        strangers.append(f"it listens on {server.host}, so anyone who can reach it")
    if "*" in server.cors_origins:
        strangers.append('cors_origins has "*", so any web page')
    fact = f"the proxy adds a key for upstream {', '.join(keyed)}"
    return [f"{fact} and {who} can use that key; set server.api_keys" for who in strangers]


def _listens_on_loopback(context: RequestContext) -> bool:
    if context.services.is_standalone:
        return _is_loopback(context.config.server.host)
    # Another server has its own settings, and tells only where this request has come in.
    address = context.request.scope.get("server")
    return address is not None and _is_loopback(address[0])


@functools.lru_cache(maxsize=16)
def _is_loopback(host: str) -> bool:
    try:
        address = ipaddress.ip_address(host.removeprefix("::ffff:"))  # as a dual-stack socket says
    except ValueError:
        return host.lower() == "localhost"
    return address.is_loopback


def _name_of(host: str) -> str:
    """Without a scheme, a port, or the brackets of an IPv6 address."""
    _, _, host = host.strip().lower().rpartition("://")
    host = host.rstrip("/")
    if host.startswith("["):
        name, _, _ = host[1:].partition("]")
        return name
    name, _, _ = host.partition(":")
    return name.rstrip(".")


def _refuse_origin(context: RequestContext, because: str) -> Failure:
    origin = (context.foreign_origin or "this origin")[:_MAX_QUOTED_CHARS]
    message = f"{because}, so a page from {origin} must be in server.cors_origins"
    return _forbidden(message, "origin_not_allowed")


def _forbidden(message: str, code: str) -> Failure:
    return Failure(message, code, 403, "invalid_request_error")
