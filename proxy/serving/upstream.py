"""The one module that speaks HTTP to upstreams. Whatever goes wrong leaves it as a `Failure` that names the cause.

It uses httpx's transport without an httpx client, which would share cookies between users, obey proxy variables and
log URLs. The transport is aiohttp's, since httpx's own pool does not carry a thousand streams.
"""

import asyncio
import errno
import math
import os
import socket
import ssl
from collections.abc import AsyncIterator, Iterator
from contextvars import ContextVar
from typing import Any, Self, cast

import aiohttp
import httpx
from httpx_aiohttp.transport import AiohttpResponseStream, AiohttpTransport

from proxy.config.schema import Upstream
from proxy.core.failure import Failure
from proxy.core.inflate import Inflater

Headers = list[tuple[bytes, bytes]]

_KEEP_ALIVE_SECONDS = 4  # llama.cpp and uvicorn close an idle connection after five
_LINGER_SECONDS = 0.05
_BUFFER_BYTES = 2**16
_reused_connection: ContextVar[bool] = ContextVar("reused_connection", default=False)


class Reply:
    """An upstream's response, from its headers on. Closing it before its end tells the server to stop generating."""

    def __init__(self, upstream: Upstream, response: httpx.Response) -> None:
        self.status = response.status_code
        self.headers = response.headers
        self._upstream = upstream
        # Read from aiohttp directly: httpx's iterators cost time on every chunk, and hide bytes behind an error.
        self._response = cast(AiohttpResponseStream, response.stream)._aiohttp_response
        self._content = self._response.content
        self.path = self._response.url.path
        self._loop = asyncio.get_running_loop()
        self._idle_seconds = upstream.table.idle_timeout_seconds
        self._deadline = math.inf
        self._alarm: asyncio.TimerHandle | None = None
        self._inflater: Inflater | None = None
        self._inflated: Iterator[bytes] = iter(())
        self._broken: Failure | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, *_: object) -> None:
        if self._alarm:
            self._alarm.cancel()
        if kind is None and not self._content.is_eof():
            # The body's end often trails `[DONE]` by a moment. Waiting for it keeps the connection for reuse.
            self._loop.call_later(_LINGER_SECONDS, self._response.close)
        else:
            self._response.close()

    def refuse_redirect(self) -> None:
        if 300 <= self.status < 400:
            target = self.headers.get("location", "").partition("?")[0]
            raise Failure(f"{self._upstream} redirects to {target}; put that address in its url", "upstream_redirect")

    def decompress(self) -> None:
        try:
            self._inflater = Inflater.for_encoding(self.headers.get("content-encoding"))
        except ValueError as error:
            raise self._undecodable(error) from None

    async def read(self, patience: float | None = None) -> bytes:
        """The next bytes, or none at the clean end of the body. `patience` shortens the idle timeout."""
        while True:
            if self._inflater and (piece := self._next_inflated()):
                await asyncio.sleep(0)  # a small body may inflate for a long time
                return piece
            if self._broken:
                raise self._broken
            # One timer serves many reads: it is moved when it rings, and not on every chunk.
            self._deadline = self._loop.time() + (patience or self._idle_seconds)
            if patience or self._alarm is None:
                self._set_alarm()
            try:
                data = await self._content.readany()
            except (aiohttp.ClientError, aiohttp.http.HttpProcessingError, OSError, RuntimeError) as error:
                data = self._salvage(error)
                if not data:
                    continue
            finally:
                self._deadline = math.inf
            if self._inflater is None or not data:
                return data
            self._inflated = self._inflater.feed(data)

    async def read_up_to(self, limit: int) -> bytes:
        """The body, or its start if it is longer than `limit`."""
        body = bytearray()
        while len(body) <= limit and (data := await self.read()):
            body += data
        return bytes(body)

    def _next_inflated(self) -> bytes:
        try:
            return next(self._inflated, b"")
        except ValueError as error:
            raise self._undecodable(error) from None

    def _salvage(self, error: Exception) -> bytes:
        """aiohttp raises a connection's error ahead of the bytes that came before it."""
        if isinstance(error, TimeoutError):
            self._broken = _silent(self._upstream)
        else:
            message = f"the connection to {self._upstream} broke before the answer was finished"
            self._broken = Failure(message, "stream_cut", broke_off=True, unavailable=True)
        self._content.set_exception(cast(Any, None))
        return self._content.read_nowait()

    def _set_alarm(self) -> None:
        if self._alarm:
            self._alarm.cancel()
        self._alarm = self._loop.call_at(self._deadline, self._ring)

    def _ring(self) -> None:
        self._alarm = None
        if self._loop.time() >= self._deadline - 0.002:  # the loop's timers are good to a millisecond
            self._content.set_exception(TimeoutError())
        elif self._deadline != math.inf:
            self._set_alarm()

    def _undecodable(self, error: ValueError) -> Failure:
        return Failure(f"cannot read the reply of {self._upstream}: {error}", "bad_encoding")


class Connections:
    def __init__(self) -> None:
        self._tls = httpx.create_ssl_context()
        self._pooled = AiohttpTransport(self._tls, client=lambda: self._session(keepalive_timeout=_KEEP_ALIVE_SECONDS))
        self._fresh = AiohttpTransport(self._tls, client=lambda: self._session(force_close=True))

    async def close(self) -> None:
        await self._pooled.aclose()
        await self._fresh.aclose()

    async def send(
        self, upstream: Upstream, method: str, url: str, headers: Headers, body: bytes | AsyncIterator[bytes] = b""
    ) -> Reply:
        timeouts = {"timeout": {"connect": upstream.table.connect_timeout_seconds}}
        try:
            request = httpx.Request(method, url, headers=headers, content=body, extensions=timeouts)
            # An upload that is passed on as it arrives cannot be sent twice, and takes as long as its client does.
            if not isinstance(body, bytes):
                return Reply(upstream, await self._fresh.handle_async_request(request))
            async with asyncio.timeout(upstream.table.idle_timeout_seconds):
                return Reply(upstream, await self._send_with_retry(request))
        except TimeoutError:
            raise _silent(upstream) from None
        except (httpx.HTTPError, httpx.InvalidURL, aiohttp.ClientError, OSError) as error:
            message = f"cannot reach {upstream}: {_cause(error.__cause__ or error, upstream)}"
            raise Failure(message, "upstream_unreachable", unavailable=True) from None

    async def _send_with_retry(self, request: httpx.Request) -> httpx.Response:
        _reused_connection.set(False)
        try:
            return await self._pooled.handle_async_request(request)
        except httpx.ConnectError:
            if not _reused_connection.get():
                raise
        return await self._fresh.handle_async_request(request)  # the server had closed the kept connection

    def _session(self, **keep_alive: Any) -> aiohttp.ClientSession:
        async def note_reuse(*_: object) -> None:
            _reused_connection.set(True)

        trace = aiohttp.TraceConfig()
        trace.on_connection_reuseconn.append(note_reuse)
        return aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0, ssl=self._tls, **keep_alive),
            cookie_jar=aiohttp.DummyCookieJar(),
            trace_configs=[trace],
            read_bufsize=_BUFFER_BYTES,
            max_line_size=_BUFFER_BYTES,
            max_field_size=_BUFFER_BYTES,
        )


def _silent(upstream: Upstream) -> Failure:
    message = f"{upstream} sent nothing for {upstream.table.idle_timeout_seconds:g} s (idle_timeout_seconds)"
    return Failure(message, "upstream_timeout", 504, broke_off=True)


def _cause(error: BaseException, upstream: Upstream) -> str:
    """In our own words, since aiohttp's may hold the URL and its key."""
    if isinstance(error, TimeoutError):
        return f"no connection within {upstream.table.connect_timeout_seconds:g} s (connect_timeout_seconds)"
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
