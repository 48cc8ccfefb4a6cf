"""httpx's transport, on aiohttp: httpx's own pool does not carry a thousand streams.

Its errors say the cause in our own words, since aiohttp's may hold the URL and its key.
"""

import asyncio
import errno
import os
import socket
import ssl
import time
import weakref
from collections.abc import AsyncIterator
from contextvars import ContextVar
from functools import cached_property
from typing import Any, Self

import aiohttp
import httpx
import yarl

from proxy.serving.salvage import buffered_bytes

_KEEP_ALIVE_SECONDS = 4  # llama.cpp and uvicorn close an idle connection after five
_STALE_SECONDS = 0.1
_BUFFER_BYTES = 2**16
_BROKEN = (aiohttp.ClientError, aiohttp.http.HttpProcessingError, OSError)

_stale_until: ContextVar[float] = ContextVar("stale_until")


class _Pool(aiohttp.TCPConnector):
    """Notes for how long a failure would only mean that the server had already closed a kept connection.

    That shows within a round trip. After it, the server may have worked on the request, and must not get it twice.
    """

    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        self._round_trips: weakref.WeakKeyDictionary[object, float] = weakref.WeakKeyDictionary()

    async def connect(self, *arguments: Any, **options: Any) -> aiohttp.connector.Connection:
        started = time.monotonic()
        connection = await super().connect(*arguments, **options)
        if (round_trip := self._round_trips.get(connection.protocol)) is None:
            self._round_trips[connection.protocol] = min(time.monotonic() - started, 1)
        else:
            _stale_until.set(started + round_trip + _STALE_SECONDS)
        return connection


class _Body(httpx.AsyncByteStream):
    """A read may be cancelled and begun again, and loses nothing by that."""

    def __init__(self, response: aiohttp.ClientResponse) -> None:
        self._response = response
        self._content = response.content
        self._is_broken = False

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> bytes:
        if not self._is_broken:
            try:
                if data := await self._content.readany():
                    return data
                raise StopAsyncIteration
            except (*_BROKEN, RuntimeError):
                self._is_broken = True
                if data := buffered_bytes(self._content):
                    return data
        raise httpx.ReadError("the connection broke")

    async def aclose(self) -> None:
        self._response.close()


class Transport(httpx.AsyncBaseTransport):
    @cached_property
    def _tls(self) -> ssl.SSLContext:
        return httpx.create_ssl_context()  # slow, and most upstreams speak plain HTTP

    def __init__(self) -> None:
        self._sessions: dict[bool, aiohttp.ClientSession] = {}

    async def handle_async_request(self, request: httpx.Request) -> httpx.Response:
        _stale_until.set(0)
        try:
            if not isinstance(request.stream, httpx.ByteStream):  # an upload cannot be sent twice
                request.headers.pop("transfer-encoding", None)
                return await self._send(request, request.stream, pooled=False)
            try:
                return await self._send(request, request.content or None, pooled=True)
            except aiohttp.ClientConnectionError:
                if time.monotonic() > _stale_until.get():
                    raise
            return await self._send(request, request.content or None, pooled=False)
        except _BROKEN as error:
            cause = _cause(error, request.extensions["timeout"]["connect"])
        raise httpx.ConnectError(cause)

    async def aclose(self) -> None:
        await asyncio.gather(*(session.close() for session in self._sessions.values()))

    async def _send(self, request: httpx.Request, body: Any, pooled: bool) -> httpx.Response:
        response = await self._session(pooled).request(
            request.method,
            yarl.URL(str(request.url), encoded=True),
            headers=request.headers.multi_items(),
            data=body if not isinstance(body, bytes) or len(body) <= 2**20 else _in_pieces(body),
            allow_redirects=False,
            timeout=aiohttp.ClientTimeout(connect=request.extensions["timeout"]["connect"]),
            ssl=self._tls if request.url.scheme == "https" else True,
        )
        return httpx.Response(response.status, headers=response.raw_headers, stream=_Body(response))

    def _session(self, pooled: bool) -> aiohttp.ClientSession:
        if pooled not in self._sessions:
            self._sessions[pooled] = aiohttp.ClientSession(
                connector=_Pool(
                    limit=0, **{"keepalive_timeout": _KEEP_ALIVE_SECONDS} if pooled else {"force_close": True}
                ),
                cookie_jar=aiohttp.DummyCookieJar(),
                skip_auto_headers=("User-Agent", "Accept", "Accept-Encoding", "Content-Type"),
                auto_decompress=False,
                read_bufsize=_BUFFER_BYTES,
                max_line_size=_BUFFER_BYTES,
                max_field_size=_BUFFER_BYTES,
            )
        return self._sessions[pooled]


async def _in_pieces(body: bytes) -> AsyncIterator[bytes]:
    for start in range(0, len(body), 2**18):
        yield body[start : start + 2**18]


def _cause(error: BaseException, connect_seconds: float) -> str:
    if isinstance(error, TimeoutError):
        return f"no connection within {connect_seconds:g} s (connect_timeout_seconds)"
    if isinstance(error, aiohttp.ClientConnectorCertificateError):
        return "its TLS certificate is not trusted (SSL_CERT_FILE names a private CA)"
    if isinstance(error, aiohttp.ClientSSLError | ssl.SSLError):
        return "the TLS handshake failed (does it speak plain http?)"
    if isinstance(error, aiohttp.ClientConnectorError) and isinstance(error.os_error, socket.gaierror):
        return "its host name is not known"
    if isinstance(error, aiohttp.ServerDisconnectedError):
        return "it closed the connection without an answer"
    if isinstance(error, aiohttp.ClientResponseError):
        return "its answer is not HTTP"
    if isinstance(error, OSError):
        refused = "refused" in str(error).lower() or "connect call failed" in str(error).lower()
        number = error.errno or (errno.ECONNREFUSED if refused else None)
        return os.strerror(number).lower() if number else "the connection failed"
    return type(error).__name__
