"""Sends every byte that a client gets."""

import asyncio
import enum

from starlette.types import Message, Scope, Send

from proxy.core.session.observe import Report
from proxy.serving.http.connection import GuardedConnection
from proxy.serving.http.upstream import Headers

_SLICE_BYTES = 2**20  # the HTTP server copies what it is given, on the event loop


class WriterState(enum.Enum):
    WAITING = enum.auto()  # a failure can still be a real HTTP status
    STARTED = enum.auto()
    CLOSED = enum.auto()


class ResponseWriter:
    """No write is ever cancelled, so what it was given is sent whole, or else the connection breaks."""

    def __init__(self, scope: Scope, send: Send, report: Report) -> None:
        self.state = WriterState.WAITING
        self._send = send
        self._report = report
        takes_chunks = scope["http_version"] == "1.1" and scope["method"] != "HEAD"
        self._connection: GuardedConnection | None = (
            scope["state"]["connection"]() if takes_chunks else None
        )
        self._chunks: GuardedConnection | None = None  # while a chunked body is open

    async def start(self, status: int, headers: Headers) -> None:
        self._move(WriterState.WAITING, WriterState.STARTED)
        self._report.status = status
        headers = [*headers, (b"x-request-id", self._report.id.encode())]
        await self._send({"type": "http.response.start", "status": status, "headers": headers})
        if status == 200 and all(name != b"content-length" for name, _ in headers):
            self._chunks = self._connection

    async def write(self, data: bytes) -> None:
        self._move(WriterState.STARTED, WriterState.STARTED)
        await self._send_body(data, more_body=True)

    def can_write_now(self) -> bool:
        return (
            self._chunks is not None
            and self._chunks.is_writable
            and not self._chunks.transport.is_closing()
        )

    def write_now(self, data: bytes) -> None:
        """For tokens: through uvicorn and h11, a write costs as much as all the rest that ssefix does with one."""
        if self._chunks is None:
            raise RuntimeError("no chunked body is open")
        self._chunks.transport.write(b"%x\r\n%b\r\n" % (len(data), data))

    async def close(self, data: bytes) -> None:
        self._move(WriterState.STARTED, WriterState.CLOSED)
        self._chunks = None
        await self._send_body(data, more_body=False)

    async def asgi_send(self, message: Message) -> None:
        """For Starlette's responses."""
        if message["type"] == "http.response.start":
            await self.start(message["status"], message["headers"])
        else:
            await (self.write if message.get("more_body") else self.close)(message.get("body", b""))

    async def _send_body(self, data: bytes, more_body: bool) -> None:
        start = 0
        while len(data) - start > _SLICE_BYTES:
            await self._send(
                {
                    "type": "http.response.body",
                    "body": data[start : start + _SLICE_BYTES],
                    "more_body": True,
                }
            )
            await asyncio.sleep(0)
            start += _SLICE_BYTES
        await self._send(
            {"type": "http.response.body", "body": data[start:], "more_body": more_body}
        )

    def _move(self, before: WriterState, after: WriterState) -> None:
        if self.state is not before:
            raise RuntimeError(f"the response is {self.state.name}")
        self.state = after
