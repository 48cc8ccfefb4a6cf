"""A reply's body, as the relay reads it: without waiting, and with a callback for more."""

import asyncio
from collections.abc import AsyncIterator, Callable
from typing import Protocol

import httpx

# A body's end often trails its last event. Waiting this long for it keeps the connection.
LINGER_SECONDS = 0.05
# Under this key, a transport of our own offers a body that needs no task.
BODY_EXTENSION = "ssefix.body"


class Body(Protocol):
    """What the relay needs of a reply's body. `on_readable` is called when there is more."""

    on_readable: Callable[[], object]
    size: int  # of what waits to be read
    has_ended: bool

    def read_nowait(self) -> bytes | None:
        """None if nothing has come, and no bytes at the clean end. Raises httpx's errors."""

    def linger(self) -> None:
        """The answer is whole, so the connection may be kept if the body ends within a moment."""

    async def aclose(self) -> None: ...


class IteratedBody:
    """The `Body` of a response from any httpx transport. A task stays one read ahead."""

    def __init__(self, parts: AsyncIterator[bytes]) -> None:
        self.on_readable: Callable[[], object] = lambda: None
        self.size = 0
        self.has_ended = False
        self._part = b""
        self._error: Exception | None = None
        self._taken = asyncio.Event()
        self._reading = asyncio.create_task(self._read_ahead(parts))

    def read_nowait(self) -> bytes | None:
        if self._part:
            part = self._part
            self._part = b""
            self.size = 0
            self._taken.set()
            return part
        if self._error:
            raise self._error
        return b"" if self.has_ended else None

    def linger(self) -> None:
        """The proxy keeps no connection of httpx's own transport."""

    async def wait_for_end(self) -> None:
        await asyncio.wait([self._reading], timeout=LINGER_SECONDS)

    async def aclose(self) -> None:
        self._reading.cancel()

    async def _read_ahead(self, parts: AsyncIterator[bytes]) -> None:
        try:
            async for part in parts:
                if not part:
                    continue
                self._part = part
                self.size = len(part)
                self._taken.clear()
                self.on_readable()
                await self._taken.wait()
        except Exception as error:
            self._error = error
        self.has_ended = True
        self.on_readable()


def body_of(response: httpx.Response) -> Body:
    own: Body | None = response.extensions.get(BODY_EXTENSION)
    return own or IteratedBody(response.aiter_raw())


async def parts_of(body: Body, read_nowait: Callable[[], bytes | None]) -> AsyncIterator[bytes]:
    """For a reader that can wait. `read_nowait` is the body's own, or one that decodes it."""
    readable = asyncio.Event()
    body.on_readable = readable.set
    while True:
        data = read_nowait()
        if data is None:
            readable.clear()
            await readable.wait()
        elif data:
            yield data
        else:
            return
