"""An httpx transport with a pool of connections. httpx's own does not carry a thousand streams.

It is a shortcut, and the relay works without it. The relay reads its responses without a
coroutine for each token; see `body.py`.
"""

import asyncio
import functools
import socket
import ssl
import time
from collections import defaultdict
from typing import Any, NamedTuple

import aiohappyeyeballs
import httpx

from proxy.serving.http.causes import Disconnected
from proxy.serving.http.http1 import ConnectionState, UpstreamConnection

_KEEP_ALIVE_SECONDS = 4  # llama.cpp and uvicorn close an idle connection after five
_STALE_SECONDS = 0.1
_LONGEST_ROUND_TRIP_SECONDS = 0.5
_NEXT_ADDRESS_SECONDS = 0.25
_DEFAULT_PORTS = {"http": 80, "https": 443}


class _Origin(NamedTuple):
    scheme: str
    host: str
    port: int


class PoolTransport(httpx.AsyncBaseTransport):
    def __init__(self) -> None:
        # Each dict is an ordered set, with the most recently used connection last.
        self._idle: defaultdict[_Origin, dict[UpstreamConnection, None]] = defaultdict(dict)
        self._loop: asyncio.AbstractEventLoop | None = None

    async def handle_async_request(self, request: httpx.Request) -> httpx.Response:
        url = request.url
        origin = _Origin(url.scheme, url.raw_host.decode(), url.port or _DEFAULT_PORTS[url.scheme])
        self._forget_other_loops()
        try:
            response = await self._reuse(origin, request)
            if response:
                return response
            async with asyncio.timeout(request.extensions["timeout"]["connect"]):
                connection = await self._connect(origin)
            return await connection.exchange(request)
        except TimeoutError:
            raise httpx.ConnectTimeout("the connection timed out") from None
        except OSError as error:
            raise httpx.ConnectError("the connection failed") from error

    async def aclose(self) -> None:
        self._forget_other_loops()
        for idle in self._idle.values():
            for connection in list(idle):
                connection.transport.abort()

    def _forget_other_loops(self) -> None:
        """Test clients of ASGI apps run each request on an event loop of its own."""
        loop = asyncio.get_running_loop()
        if loop is not self._loop:
            self._loop = loop
            self._idle = defaultdict(dict)

    async def _reuse(self, origin: _Origin, request: httpx.Request) -> httpx.Response | None:
        """None if there is no kept connection, or the server had already closed it.

        That shows within a round trip. After it, the server may have worked on the request, and
        must not get it twice.
        """
        idle = self._idle[origin]
        # An upload cannot be sent twice, so it never risks a kept connection.
        if not idle or not isinstance(request.stream, httpx.ByteStream):
            return None
        connection, _ = idle.popitem()
        if connection.state is not ConnectionState.IDLE or connection.transport.is_closing():
            return None
        stale_until = time.monotonic() + connection.round_trip_seconds + _STALE_SECONDS
        try:
            return await connection.exchange(request)
        except Disconnected:
            if time.monotonic() > stale_until:
                raise
        return None

    async def _connect(self, origin: _Origin) -> UpstreamConnection:
        idle = self._idle[origin]

        def keep(connection: UpstreamConnection) -> None:
            idle[connection] = None
            connection.close_after(_KEEP_ALIVE_SECONDS)

        def forget(connection: UpstreamConnection) -> None:
            idle.pop(connection, None)

        loop = asyncio.get_running_loop()
        addresses = await loop.getaddrinfo(origin.host, origin.port, type=socket.SOCK_STREAM)
        started = time.monotonic()
        options: dict[str, Any] = {}
        if origin.scheme == "https":
            options["ssl"] = tls_context()
            options["server_hostname"] = origin.host.rstrip(".")
        if len(addresses) > 1:
            options["sock"] = await aiohappyeyeballs.start_connection(
                addresses, happy_eyeballs_delay=_NEXT_ADDRESS_SECONDS
            )
        else:
            *_, socket_address = addresses[0]
            options["host"] = socket_address[0]
            options["port"] = origin.port
        _, connection = await loop.create_connection(
            lambda: UpstreamConnection(keep, forget), **options
        )
        connection.round_trip_seconds = min(time.monotonic() - started, _LONGEST_ROUND_TRIP_SECONDS)
        return connection


@functools.cache
def tls_context() -> ssl.SSLContext:
    return httpx.create_ssl_context()  # slow, and most upstreams speak plain HTTP
