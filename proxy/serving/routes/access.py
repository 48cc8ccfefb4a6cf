"""Who may use the proxy. A web page must not get, through it, a server or a key that it could not use directly."""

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
from proxy.serving.routes.context import RequestContext

_LOCAL_NAMES = {
    "localhost",
    "host.docker.internal",
    "host.containers.internal",
    socket.gethostname().lower(),
}
KEY_HEADERS = ("authorization", "x-api-key", "api-key")
AMBIGUOUS_FRAMING = "ambiguous_framing"


@functools.lru_cache(maxsize=16)
def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"


def has_ambiguous_framing(scope: Scope) -> bool:
    """Whether two readers could disagree on where the body ends (RFC 9112, 6.1). The HTTP server refuses the rest."""
    names = {name for name, _ in scope["headers"]}
    if b"transfer-encoding" not in names:
        return False
    return b"content-length" in names or scope["http_version"] == "1.0"


def check_framing(context: RequestContext) -> None:
    if has_ambiguous_framing(context.request.scope):
        message = "the body's length is ambiguous: Transfer-Encoding cannot go with Content-Length or HTTP 1.0"
        raise bad_request(message, AMBIGUOUS_FRAMING)


def check_host(context: RequestContext, is_probe: bool) -> None:
    """A page can point its own name at 127.0.0.1, and then reach a local server as its own origin."""
    server = context.config.server
    if not is_loopback(server.host) and (is_probe or not server.allowed_hosts):
        return
    host = _name_of(context.headers.get("host", "localhost"))
    local = (
        host in _LOCAL_NAMES
        or host.endswith(".localhost")
        or is_loopback(host)
        or host in ("0.0.0.0", "::")
    )
    if not local and not any(
        fnmatch.fnmatchcase(host, _name_of(allowed)) for allowed in server.allowed_hosts
    ):
        raise _forbidden(
            f"the host name {host[:100]!r} is not local; add it to server.allowed_hosts",
            "host_not_allowed",
        )


def check_loop(context: RequestContext) -> None:
    if "via" in context.headers and any(
        context.services.client.via in value for value in context.request.headers.getlist("via")
    ):
        message = "this request has come back to the proxy that sent it: an upstream's url points at ssefix itself"
        raise Failure(message, "proxy_loop", 508, "server_error")


def check_key(context: RequestContext) -> None:
    server = context.config.server
    offered = (value for name in KEY_HEADERS for value in context.request.headers.getlist(name))
    # A browser sends its preflight without the key. It reaches only upstreams to which the proxy adds none.
    if (
        server.api_keys
        and not is_preflight(context)
        and not any(is_own_key(value, server) for value in offered)
    ):
        message = "a valid key is required: send one of the proxy's api_keys as a bearer token"
        raise Failure(message, "invalid_api_key", 401, "invalid_request_error")


def check_path(context: RequestContext) -> None:
    if not context.path.startswith("/") or climbs(context.path):
        raise bad_request("the path must start with / and have no '..' in it", "invalid_path")


def check_origin(context: RequestContext, upstreams: Iterable[Upstream]) -> None:
    if (context.foreign_origin or is_preflight(context)) and any(
        upstream.secrets for upstream in upstreams
    ):
        raise refuse_origin(context, "the proxy adds a key for this upstream")


def refuse_origin(context: RequestContext, because: str) -> Failure:
    origin = (context.foreign_origin or "this origin")[:100]
    return _forbidden(
        f"{because}, so a page from {origin} must be in server.cors_origins", "origin_not_allowed"
    )


def is_preflight(context: RequestContext) -> bool:
    """A browser's has no body. A server that expects none would take one for a request, which has shown no key."""
    headers = context.headers
    if context.request.method != "OPTIONS":
        return False
    if "transfer-encoding" in headers or int(headers.get("content-length", 0)):
        return False
    return "origin" in headers and "access-control-request-method" in headers


def key_in(header_value: str) -> str:
    scheme, _, rest = header_value.strip().partition(" ")
    return rest.strip() if scheme.lower() == "bearer" else header_value


def is_own_key(header_value: str, server: ServerTable) -> bool:
    offered = hashlib.sha256(key_in(header_value).encode("latin-1")).digest()
    return (
        offered in server.api_key_digests
    )  # the time that this takes tells of a digest, and nothing of a key


def warnings(config: Config) -> list[str]:
    server = config.server
    keyed = ", ".join(repr(name) for name, upstream in config.upstreams.items() if upstream.secrets)
    if not keyed or server.api_keys:
        return []
    exposures = {
        f"it listens on {server.host}, so anyone who can reach it": not is_loopback(server.host),
        'cors_origins has "*", so any web page': "*" in server.cors_origins,
    }
    return [
        f"the proxy adds a key for upstream {keyed} and {who} can use that key; set server.api_keys"
        for who, exposed in exposures.items()
        if exposed
    ]


def _name_of(host: str) -> str:
    host = host.strip().lower().rpartition("://")[2].rstrip("/")
    return (
        host[1:].partition("]")[0] if host.startswith("[") else host.partition(":")[0].rstrip(".")
    )


def _forbidden(message: str, code: str) -> Failure:
    return Failure(message, code, 403, "invalid_request_error")
