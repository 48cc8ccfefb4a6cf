"""One HTTP/1.1 connection to an upstream. It carries one exchange at a time.

h11 writes the request, and httptools reads the response. The next exchange may be another
client's, so the connection is kept only if both messages have ended cleanly, and nothing of the
request can be left unread at the server.
"""

import asyncio
import contextlib
import enum
import os
from collections.abc import AsyncIterable, Callable
from typing import cast

import h11
import httptools
import httpx

from proxy.serving.http.body import BODY_EXTENSION
from proxy.serving.http.causes import Disconnected, NotHttp
from proxy.serving.http.request_writer import RequestWriter
from proxy.serving.http.socket_body import BUFFER_BYTES, SocketBody

_MAX_HEAD_BYTES = 2**18


class ConnectionState(enum.Enum):
    IDLE = enum.auto()
    HEAD = enum.auto()  # waits for the response's head
    BODY = enum.auto()  # reads the response's body
    CLOSED = enum.auto()


# What waiting for a response's head gives: the response, or the error to raise.
_HeadResult = httpx.Response | type[ConnectionError]


class UpstreamConnection(asyncio.Protocol):
    """It tells its pool when it can take another request, and when it has closed."""

    transport: asyncio.Transport
    _writer: RequestWriter  # of the latest request

    def __init__(
        self,
        on_idle: Callable[["UpstreamConnection"], None],
        on_closed: Callable[["UpstreamConnection"], None],
    ) -> None:
        self.state = ConnectionState.IDLE
        self.round_trip_seconds = 0.0
        self._on_idle = on_idle
        self._on_closed = on_closed
        self._loop = asyncio.get_running_loop()
        self._close_timer: asyncio.TimerHandle | None = None
        self._upload: asyncio.Task[None] | None = None
        self._writable = asyncio.Event()
        self._writable.set()

        self._parser = httptools.HttpResponseParser(self)
        # Browsers and curl are as lenient.
        self._parser.set_dangerous_leniencies(
            lenient_headers=True,
            lenient_optional_cr_before_lf=True,
            lenient_spaces_after_chunk_size=True,
        )
        self._head: asyncio.Future[_HeadResult] | None = None
        self._headers: list[tuple[bytes, bytes]] = []
        self._body: SocketBody | None = None
        self._body_is_framed = False  # by a length or by chunks, and not by the connection's close
        self._bytes_without_progress = 0  # they brought neither the head's end nor any of the body

    async def exchange(self, request: httpx.Request) -> httpx.Response:
        """Send the request, and return when the response's head has come."""
        self._cancel_close_timer()
        self._writer = RequestWriter(request.method)
        try:
            self._start_sending(request)
        except h11.LocalProtocolError:
            self.transport.abort()
            raise httpx.LocalProtocolError("the request is not valid HTTP") from None
        self.state = ConnectionState.HEAD
        self._headers = []
        self._bytes_without_progress = 0
        head: asyncio.Future[_HeadResult] = self._loop.create_future()
        self._head = head
        try:
            result = await head
        except asyncio.CancelledError:
            await self._abandon(head)
            raise
        if not isinstance(result, httpx.Response):
            raise result
        return result

    def close_after(self, seconds: float) -> None:
        self._cancel_close_timer()
        self._close_timer = self._loop.call_later(seconds, self.transport.abort)

    def _cancel_close_timer(self) -> None:
        if self._close_timer:
            self._close_timer.cancel()
            self._close_timer = None

    async def _abandon(self, head: asyncio.Future[_HeadResult]) -> None:
        """Stops a cancelled exchange."""
        if self._head is head:
            self.transport.abort()
        elif not head.cancelled():
            # The response may be whole by now, and the connection may be another request's.
            result = head.result()
            if isinstance(result, httpx.Response):
                await result.aclose()

    def _start_sending(self, request: httpx.Request) -> None:
        head = self._writer.head(request.url.raw_path, request.headers.raw)
        if isinstance(request.stream, httpx.ByteStream):
            body = self._writer.body(request.read())
            self.transport.writelines(head + body + self._writer.end())
            return
        # The server may answer before it has taken all of an upload.
        self.transport.writelines(head)
        parts = cast(AsyncIterable[bytes], request.stream)
        self._upload = self._loop.create_task(self._send_upload(parts))

    async def _send_upload(self, parts: AsyncIterable[bytes]) -> None:
        try:
            async for part in parts:
                self.transport.writelines(self._writer.body(part))
                await self._writable.wait()
            self.transport.writelines(self._writer.end())
        except Exception:  # the server must not take a broken upload for a whole one
            self.transport.abort()

    def _can_be_reused(self) -> bool:
        if self.transport.is_closing() or self.transport.get_write_buffer_size():
            return False
        if not self._parser.should_keep_alive():
            return False
        return self._writer.was_read_whole(self._parser.get_status_code())

    def _read_rest(self) -> None:
        """Reads what is still in the socket after an error.

        A server that refuses an upload and closes makes a write fail before its answer is read.
        """
        with contextlib.suppress(OSError):
            descriptor = self.transport.get_extra_info("socket").fileno()
            self.data_received(os.read(descriptor, BUFFER_BYTES))

    def _resolve_head(self, result: _HeadResult) -> None:
        if self._head and not self._head.cancelled():
            self._head.set_result(result)
            self._head = None

    def _end_response(self, is_broken: bool) -> None:
        awaited_head = self.state is ConnectionState.HEAD
        self.state = ConnectionState.CLOSED
        if awaited_head:
            self._resolve_head(NotHttp if self._bytes_without_progress else Disconnected)
        elif self._body:
            body = self._body
            self._body = None
            body.end(is_broken)

    # asyncio's callbacks

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)
        # TLS drops what it has not yet decrypted when the peer closes abruptly. So it must not
        # read ahead while reading is paused.
        if hasattr(transport, "set_read_buffer_limits"):
            transport.set_read_buffer_limits(1, 0)

    def data_received(self, data: bytes) -> None:
        self._bytes_without_progress += len(data)
        try:
            self._parser.feed_data(data)
            if self._bytes_without_progress > _MAX_HEAD_BYTES:
                raise NotHttp
        except (httptools.HttpParserError, httptools.HttpParserUpgrade, NotHttp):
            self._end_response(is_broken=True)
            self.transport.abort()
        if self._body:
            self._body.on_readable()  # once for all the parts that this read has brought

    def connection_lost(self, exc: Exception | None) -> None:
        is_in_exchange = self.state in (ConnectionState.HEAD, ConnectionState.BODY)
        if exc and is_in_exchange and not self.transport.get_extra_info("sslcontext"):
            self._read_rest()
        close_ends_body = self.state is ConnectionState.BODY and not self._body_is_framed
        self._end_response(is_broken=exc is not None or not close_ends_body)
        self._cancel_close_timer()
        self._on_closed(self)
        del self._parser  # it refers back to this connection, which makes a cycle
        if self._upload:
            self._upload.cancel()

    def pause_writing(self) -> None:
        self._writable.clear()

    def resume_writing(self) -> None:
        self._writable.set()

    # httptools' callbacks

    def on_message_begin(self) -> None:
        if self.state is not ConnectionState.HEAD:
            raise NotHttp

    def on_header(self, name: bytes, value: bytes) -> None:
        if self.state is ConnectionState.HEAD:
            self._headers.append((name, value))

    def on_headers_complete(self) -> None:
        headers = self._headers
        self._headers = []
        status = self._parser.get_status_code()
        if status < 200:
            return  # an interim response, which the real one follows
        if self._head and self._head.cancelled():
            raise NotHttp  # nobody is waiting, so the connection is dropped
        self.state = ConnectionState.BODY
        self._bytes_without_progress = 0
        body = SocketBody(self.transport, self.close_after)
        self._body = body
        response = httpx.Response(
            status, headers=headers, stream=body, extensions={BODY_EXTENSION: body}
        )
        coding = response.headers.get("transfer-encoding", "").lower()
        self._body_is_framed = "content-length" in response.headers or "chunked" in coding
        self._resolve_head(response)
        if self._writer.method == "HEAD":
            # The parser would wait for the body that the length promises.
            self._end_response(is_broken=False)
            self.transport.abort()

    def on_body(self, data: bytes) -> None:
        self._bytes_without_progress = 0
        if self._body:
            self._body.add(data)

    def on_message_complete(self) -> None:
        if self.state is not ConnectionState.BODY:
            return
        self._end_response(is_broken=False)
        if self._can_be_reused():
            self.state = ConnectionState.IDLE
            self.transport.resume_reading()
            self._on_idle(self)
        else:
            self.transport.abort()
