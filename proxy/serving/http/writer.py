"""Sends every byte that a client gets."""

import asyncio
import enum
import time

from starlette.requests import ClientDisconnect
from starlette.types import Message, Scope, Send

from proxy.core.session.observer import Observer
from proxy.core.session.report import Report
from proxy.serving.http.connection import GuardedConnection
from proxy.serving.http.header_lists import Headers

_SLICE_BYTES = 2**20  # the HTTP server copies what it is given, on the event loop


class WriterState(enum.Enum):
    WAITING = enum.auto()  # a failure can still be a real HTTP status
    STARTED = enum.auto()
    CLOSED = enum.auto()


class ResponseWriter:
    """The relay never cancels a write, so what is given is sent whole, or the connection breaks."""

    def __init__(self, scope: Scope, send: Send, report: Report) -> None:
        self.state = WriterState.WAITING
        self.observer: Observer | None = None  # hears of all that is written
        self._scope = scope
        self._send = send
        self._report = report
        self._connection: GuardedConnection | None = None  # while a chunked body is open on it

    @property
    def has_socket(self) -> bool:
        """Whether `write_now` may be of use. Only `ssefix serve` offers that shortcut."""
        return self._connection is not None

    async def start(self, status: int, headers: Headers) -> None:
        self._move(WriterState.WAITING, WriterState.STARTED)
        self._report.status = status
        headers = [*headers, (b"x-request-id", self._report.id.encode())]
        await self._send_message(
            {"type": "http.response.start", "status": status, "headers": headers}
        )
        if self.observer:
            self.observer.responded(status, time.monotonic())
        if self._is_chunked(status, headers):
            self._connection = GuardedConnection.of(self._scope)

    async def write(self, data: bytes) -> None:
        self._move(WriterState.STARTED, WriterState.STARTED)
        await self._send_body(data, more_body=True)

    def can_write_now(self) -> bool:
        connection = self._connection
        if connection is None:
            return False
        return connection.is_writable and not connection.transport.is_closing()

    def write_now(self, data: bytes) -> None:
        """For tokens. Through uvicorn and h11, a write costs as much as all else done with one."""
        if self._connection is None:
            raise RuntimeError("no chunked body is open")
        self._connection.transport.write(b"%x\r\n%b\r\n" % (len(data), data))
        if self.observer:
            self.observer.wrote(data, time.monotonic())

    async def close(self, data: bytes) -> None:
        self._move(WriterState.STARTED, WriterState.CLOSED)
        self._connection = None
        await self._send_body(data, more_body=False)

    async def asgi_send(self, message: Message) -> None:
        """For Starlette's responses."""
        if message["type"] == "http.response.start":
            await self.start(message["status"], message["headers"])
        elif message.get("more_body"):
            await self.write(message.get("body", b""))
        else:
            await self.close(message.get("body", b""))

    def _is_chunked(self, status: int, headers: Headers) -> bool:
        if status != 200 or self._scope["method"] == "HEAD":
            return False
        has_length = any(name == b"content-length" for name, _ in headers)
        return self._scope.get("http_version") == "1.1" and not has_length

    async def _send_body(self, data: bytes, more_body: bool) -> None:
        start = 0
        while len(data) - start > _SLICE_BYTES:
            await self._send_message(_body_message(data[start : start + _SLICE_BYTES], True))
            await asyncio.sleep(0)
            start += _SLICE_BYTES
        await self._send_message(_body_message(data[start:], more_body))
        if self.observer and data:
            self.observer.wrote(data, time.monotonic())

    async def _send_message(self, message: Message) -> None:
        try:
            await self._send(message)
        except OSError:  # ASGI's way to say that the client has left
            raise ClientDisconnect from None

    def _move(self, before: WriterState, after: WriterState) -> None:
        if self.state is not before:
            raise RuntimeError(f"the response is {self.state.name}")
        self.state = after


def _body_message(data: bytes, more_body: bool) -> Message:
    return {"type": "http.response.body", "body": data, "more_body": more_body}
