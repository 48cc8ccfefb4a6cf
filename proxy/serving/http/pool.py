"""httpx's transport: a pool of connections. httpx's own pool does not carry a thousand streams.

A response has the extension `body`, from which the relay reads without a coroutine for each token.
"""

import asyncio
import errno
import functools
import os
import socket
import ssl
import time
from collections import defaultdict
from typing import Any

import aiohappyeyeballs
import httpx

from proxy.serving.http.http1 import Connection, ConnectionState, Disconnected, NotHttp

_KEEP_ALIVE_SECONDS = 4  # llama.cpp and uvicorn close an idle connection after five
_STALE_SECONDS = 0.1
_LONGEST_ROUND_TRIP_SECONDS = 0.5
_NEXT_ADDRESS_SECONDS = 0.25

_Origin = tuple[str, str, int]


class Transport(httpx.AsyncBaseTransport):
    def __init__(self) -> None:
        self._idle: defaultdict[_Origin, dict[Connection, None]] = defaultdict(dict)

    async def handle_async_request(self, request: httpx.Request) -> httpx.Response:
        url, connect_seconds = request.url, request.extensions["timeout"]["connect"]
        origin = (
            url.scheme,
            url.raw_host.decode(),
            url.port or (443 if url.scheme == "https" else 80),
        )
        try:
            # An upload cannot be sent twice, so it never risks a kept connection.
            if isinstance(request.stream, httpx.ByteStream) and (
                response := await self._reuse(origin, request)
            ):
                return response
            async with asyncio.timeout(connect_seconds):
                connection = await self._connect(origin)
            return await connection.exchange(request)
        except OSError as error:
            cause = _cause(error, connect_seconds)
        raise httpx.ConnectError(cause)

    async def aclose(self) -> None:
        for idle in self._idle.values():
            for connection in list(idle):
                connection.transport.abort()

    async def _reuse(self, origin: _Origin, request: httpx.Request) -> httpx.Response | None:
        """None if there is no kept connection, or the server had already closed it.

        That shows within a round trip. After it, the server may have worked on the request, and must not get it twice.
        """
        connection = self._idle[origin].popitem()[0] if self._idle[origin] else None
        if (
            connection is None
            or connection.state is not ConnectionState.IDLE
            or connection.transport.is_closing()
        ):
            return None
        stale_until = time.monotonic() + connection.round_trip + _STALE_SECONDS
        try:
            return await connection.exchange(request)
        except Disconnected:
            if time.monotonic() > stale_until:
                raise
        return None

    async def _connect(self, origin: _Origin) -> Connection:
        (scheme, host, port), idle, loop = origin, self._idle[origin], asyncio.get_running_loop()

        def keep(connection: Connection) -> None:
            idle[connection] = None
            connection.close_after(_KEEP_ALIVE_SECONDS)

        def forget(connection: Connection) -> None:
            idle.pop(connection, None)

        addresses = await loop.getaddrinfo(host, port, type=socket.SOCK_STREAM)
        started = time.monotonic()
        options: dict[str, Any] = (
            {"ssl": _tls_context(), "server_hostname": host.rstrip(".")}
            if scheme == "https"
            else {}
        )
        if len(addresses) > 1:
            options["sock"] = await aiohappyeyeballs.start_connection(
                addresses, happy_eyeballs_delay=_NEXT_ADDRESS_SECONDS
            )
        else:
            options |= {"host": addresses[0][4][0], "port": port}
        _, connection = await loop.create_connection(lambda: Connection(keep, forget), **options)
        connection.round_trip = min(time.monotonic() - started, _LONGEST_ROUND_TRIP_SECONDS)
        return connection


@functools.cache
def _tls_context() -> ssl.SSLContext:
    return httpx.create_ssl_context()  # slow, and most upstreams speak plain HTTP


def _cause(error: OSError, connect_seconds: float) -> str:
    if isinstance(error, TimeoutError):
        return f"no connection within {connect_seconds:g} s (connect_timeout_seconds)"
    causes = {
        ssl.SSLCertVerificationError: "its TLS certificate is not trusted (SSL_CERT_FILE names a private CA)",
        ssl.SSLError: "the TLS handshake failed (does it speak plain http?)",
        socket.gaierror: "its host name is not known",
        Disconnected: "it closed the connection without an answer",
        NotHttp: "its answer is not HTTP",
    }
    if cause := next((cause for kind, cause in causes.items() if isinstance(error, kind)), None):
        return cause
    number = error.errno or (
        errno.ECONNREFUSED if f"[Errno {errno.ECONNREFUSED}]" in str(error) else None
    )
    return os.strerror(number).lower() if number else "the connection failed"
