"""A response's body that its connection fills, straight from the socket's callback."""

import asyncio
from collections.abc import AsyncIterator, Callable

import httpx

from proxy.serving.http.body import LINGER_SECONDS, parts_of

BUFFER_BYTES = 2**16


class SocketBody(httpx.AsyncByteStream):
    """Bytes that came before a connection's error are read before that error."""

    def __init__(self, transport: asyncio.Transport, close_after: Callable[[float], None]) -> None:
        self.on_readable: Callable[[], object] = lambda: None
        self.size = 0  # of what waits to be read
        self.has_ended = False
        # After the body's end it is None, since the connection may be another request's.
        self._transport: asyncio.Transport | None = transport
        self._close_after = close_after
        self._parts: list[bytes] = []
        self._is_broken = False

    def read_nowait(self) -> bytes | None:
        if self._parts:
            data = b"".join(self._parts)
            if self.size > BUFFER_BYTES and self._transport:
                self._transport.resume_reading()
            self._parts = []
            self.size = 0
            return data
        if self._is_broken:
            raise httpx.ReadError("the connection broke")
        if self._transport:
            return None
        return b""

    def __aiter__(self) -> AsyncIterator[bytes]:
        return parts_of(self, self.read_nowait)

    def linger(self) -> None:
        if self._transport:
            self._close_after(LINGER_SECONDS)
            self._transport = None

    async def aclose(self) -> None:
        """Before the body's end, this tells the server to stop generating."""
        if self._transport:
            self._transport.abort()
            self._transport = None

    def add(self, data: bytes) -> None:
        if self._transport:
            self._parts.append(data)
            self.size += len(data)
            if self.size > BUFFER_BYTES:
                self._transport.pause_reading()

    def end(self, is_broken: bool) -> None:
        self._transport = None
        self.has_ended = True
        self._is_broken = is_broken
        self.on_readable()
