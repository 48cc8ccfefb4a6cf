"""One HTTP/1.1 connection to an upstream. It carries one exchange at a time.

h11 writes the request, and httptools reads the response. The next exchange may be another client's, so the connection
is kept only if both messages have ended cleanly, and nothing of the request can be left unread at the server.
"""

import asyncio
import contextlib
import enum
import os
from collections.abc import AsyncIterable, AsyncIterator, Callable
from typing import cast

import h11
import httptools
import httpx

_MAX_HEAD_BYTES = 2**18
_BUFFER_BYTES = 2**16
_LINGER_SECONDS = 0.05
_METHODS_WITH_A_BODY = ("POST", "PUT", "PATCH")


class Disconnected(ConnectionError):
    pass


class NotHttp(ConnectionError):
    pass


class Body(httpx.AsyncByteStream):
    """A response's body. The bytes that came before a connection's error are given out before that error."""

    def __init__(self, connection: "Connection") -> None:
        self.on_readable: Callable[[], object] = lambda: None
        self._connection: Connection | None = connection  # until the body's end has come
        self._parts: list[bytes] = []
        self.size = 0  # of what waits to be read
        self.has_ended = False
        self._is_broken = False

    def read_nowait(self) -> bytes | None:
        """None if nothing has come, and no bytes at the clean end."""
        if self._parts:
            data = b"".join(self._parts)
            if self.size > _BUFFER_BYTES and self._connection:
                self._connection.transport.resume_reading()
            self._parts, self.size = [], 0
            return data
        if self._is_broken:
            raise httpx.ReadError("the connection broke")
        return None if self._connection else b""

    async def __aiter__(self) -> AsyncIterator[bytes]:
        readable = asyncio.Event()
        self.on_readable = readable.set
        while (data := self.read_nowait()) != b"":
            if data:
                yield data
            else:
                readable.clear()
                await readable.wait()

    async def wait_until_full(self) -> None:
        readable = asyncio.Event()
        self.on_readable = readable.set
        while not self.has_ended and self.size <= _BUFFER_BYTES:
            readable.clear()
            await readable.wait()

    def peek(self) -> bytes:
        return b"".join(self._parts)

    def linger(self) -> None:
        """The body's end often trails its last event by a moment. Waiting for it keeps the connection for reuse."""
        if self._connection:
            self._connection.close_after(_LINGER_SECONDS)
            self._connection = None

    async def aclose(self) -> None:
        """Before the body's end, this tells the server to stop generating."""
        if self._connection:
            self._connection.transport.abort()
            self._connection = None

    def add(self, data: bytes) -> None:
        if self._connection:
            self._parts.append(data)
            self.size += len(data)
            if self.size > _BUFFER_BYTES:
                self._connection.transport.pause_reading()

    def end(self, is_broken: bool) -> None:
        self._connection, self.has_ended, self._is_broken = None, True, is_broken
        self.on_readable()


class RequestWriter:
    """One request as bytes. Each method raises `h11.LocalProtocolError` rather than break the request's framing."""

    def __init__(self, method: str) -> None:
        self.method = method
        self._h11 = h11.Connection(h11.CLIENT)
        self._has_body = False

    def head(self, target: bytes, headers: list[tuple[bytes, bytes]]) -> list[bytes]:
        return self._write(h11.Request(method=self.method, target=target, headers=headers))

    def body(self, data: bytes) -> list[bytes]:
        self._has_body = self._has_body or bool(data)
        return self._write(h11.Data(data))

    def end(self) -> list[bytes]:
        return self._write(h11.EndOfMessage())

    def was_read_whole(self, status: int) -> bool:
        """Whether a server that answers with this status has surely read all of the request.

        One that refuses a request, or expects no body with its method, may take that body for the next request.
        """
        if self._h11.our_state is not h11.DONE:
            return False
        if not self._has_body:
            return True
        return self.method in _METHODS_WITH_A_BODY and status < 300

    def _write(self, event: h11.Event) -> list[bytes]:
        return self._h11.send_with_data_passthrough(event) or []


class ConnectionState(enum.Enum):
    IDLE = enum.auto()
    HEAD = enum.auto()
    BODY = enum.auto()
    CLOSED = enum.auto()


class Connection(asyncio.Protocol):
    def __init__(
        self, on_idle: Callable[["Connection"], None], on_closed: Callable[["Connection"], None]
    ) -> None:
        self.state = ConnectionState.IDLE
        self.round_trip = 0.0
        self._since_progress = (
            0  # bytes that have brought neither the head's end nor any of the body
        )
        self._parser = httptools.HttpResponseParser(self)
        self._parser.set_dangerous_leniencies(  # as browsers and curl are
            lenient_headers=True,
            lenient_optional_cr_before_lf=True,
            lenient_spaces_after_chunk_size=True,
        )
        self._on_idle, self._on_closed = on_idle, on_closed
        self._loop = asyncio.get_running_loop()
        self._timer: asyncio.TimerHandle | None = None
        self._head: asyncio.Future[httpx.Response | type[ConnectionError]] | None = None
        self._body: Body | None = None
        self._upload: asyncio.Task[None] | None = None
        self._writable = asyncio.Event()
        self._writable.set()

    async def exchange(self, request: httpx.Request) -> httpx.Response:
        """Send the request, and return when the response's head has come."""
        self.close_after(None)
        self._writer = RequestWriter(request.method)
        try:
            self._start_sending(request)
        except h11.LocalProtocolError:
            self.transport.abort()
            raise httpx.LocalProtocolError("the request is not valid HTTP") from None
        self.state = ConnectionState.HEAD
        head = self._head = self._loop.create_future()
        self._headers: list[tuple[bytes, bytes]] = []
        self._since_progress = 0
        try:
            response = (
                await head
            )  # by then the response may be whole, and the connection another request's
        except asyncio.CancelledError:
            if self._head is head:
                self.transport.abort()
            elif not head.cancelled() and isinstance(response := head.result(), httpx.Response):
                await response.aclose()
            raise
        if not isinstance(response, httpx.Response):
            raise response
        return response

    def close_after(self, seconds: float | None) -> None:
        if self._timer:
            self._timer.cancel()
        self._timer = (
            None if seconds is None else self._loop.call_later(seconds, self.transport.abort)
        )

    def _start_sending(self, request: httpx.Request) -> None:
        head = self._writer.head(request.url.raw_path, request.headers.raw)
        if isinstance(request.stream, httpx.ByteStream):
            body = self._writer.body(request.read())
            self.transport.writelines(head + body + self._writer.end())
            return
        # The server may answer before it has taken all of an upload.
        self.transport.writelines(head)
        self._upload = self._loop.create_task(
            self._send(cast(AsyncIterable[bytes], request.stream))
        )

    async def _send(self, parts: AsyncIterable[bytes]) -> None:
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
        return self._parser.should_keep_alive() and self._writer.was_read_whole(
            self._parser.get_status_code()
        )

    def _read_rest(self) -> None:
        """A server that refuses an upload and closes makes a write fail, while its answer is still in the socket."""
        with contextlib.suppress(OSError):
            self.data_received(
                os.read(self.transport.get_extra_info("socket").fileno(), _BUFFER_BYTES)
            )

    def _answer(self, result: httpx.Response | type[ConnectionError]) -> None:
        if self._head and not self._head.cancelled():
            self._head.set_result(result)
            self._head = None

    def _end(self, is_broken: bool) -> None:
        state, self.state = self.state, ConnectionState.CLOSED
        if state is ConnectionState.HEAD:
            self._answer(NotHttp if self._since_progress else Disconnected)
        elif self._body:
            body, self._body = self._body, None
            body.end(is_broken)

    # asyncio's callbacks

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)
        # TLS drops what it has not yet decrypted when the peer closes abruptly. So it must not read ahead of a pause.
        if limit_read_ahead := getattr(transport, "set_read_buffer_limits", None):
            limit_read_ahead(1, 0)

    def data_received(self, data: bytes) -> None:
        self._since_progress += len(data)
        try:
            self._parser.feed_data(data)
            if self._since_progress > _MAX_HEAD_BYTES:
                raise NotHttp
        except (httptools.HttpParserError, httptools.HttpParserUpgrade, NotHttp):
            self._end(is_broken=True)
            self.transport.abort()
        if self._body:  # once for all that this read has brought
            self._body.on_readable()

    def connection_lost(self, exc: Exception | None) -> None:
        if (
            exc
            and self.state in (ConnectionState.HEAD, ConnectionState.BODY)
            and not self.transport.get_extra_info("sslcontext")
        ):
            self._read_rest()
        self._end(
            is_broken=exc is not None or self.state is not ConnectionState.BODY or self._has_length
        )
        self.close_after(None)
        self._on_closed(self)
        del self._parser  # it refers back to this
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
        headers, self._headers, status = self._headers, [], self._parser.get_status_code()
        if status < 200:
            return
        if self._head and self._head.cancelled():
            raise NotHttp  # nobody is waiting, so the connection is dropped
        self.state, self._since_progress, self._body = ConnectionState.BODY, 0, Body(self)
        response = httpx.Response(
            status, headers=headers, stream=self._body, extensions={"body": self._body}
        )
        coding = response.headers.get("transfer-encoding", "").lower()
        self._has_length = "content-length" in response.headers or "chunked" in coding
        self._answer(response)
        if (
            self._writer.method == "HEAD"
        ):  # the parser would wait for the body that its length promises
            self._end(is_broken=False)
            self.transport.abort()

    def on_body(self, data: bytes) -> None:
        self._since_progress = 0
        if self._body:
            self._body.add(data)

    def on_message_complete(self) -> None:
        if self.state is not ConnectionState.BODY:
            return
        self._end(is_broken=False)
        if self._can_be_reused():
            self.state = ConnectionState.IDLE
            self.transport.resume_reading()
            self._on_idle(self)
        else:
            self.transport.abort()
