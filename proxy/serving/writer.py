"""Sends every byte that a client gets."""

import enum
from collections.abc import Awaitable

from starlette.types import Message, Send

from proxy.core.observe import Report
from proxy.serving.upstream import Headers


class State(enum.Enum):
    WAITING = enum.auto()  # a failure can still be a real HTTP status
    STARTED = enum.auto()
    CLOSED = enum.auto()


class ResponseWriter:
    """No write is ever cancelled, so what it was given is sent whole, or else the connection breaks."""

    def __init__(self, send: Send, report: Report) -> None:
        self.state = State.WAITING
        self._send = send
        self._report = report

    async def start(self, status: int, headers: Headers) -> None:
        self._move(State.WAITING, State.STARTED)
        self._report.status = status
        headers = [*headers, (b"x-request-id", self._report.id.encode())]
        await self._send({"type": "http.response.start", "status": status, "headers": headers})

    def write(self, data: bytes) -> Awaitable[None]:
        if self.state is not State.STARTED:
            raise RuntimeError(f"the response is {self.state.name}")
        return self._send({"type": "http.response.body", "body": data, "more_body": True})

    async def close(self, data: bytes) -> None:
        self._move(State.STARTED, State.CLOSED)
        await self._send({"type": "http.response.body", "body": data})

    async def asgi_send(self, message: Message) -> None:
        """For Starlette's responses."""
        if message["type"] == "http.response.start":
            await self.start(message["status"], message["headers"])
        else:
            await (self.write if message.get("more_body") else self.close)(message.get("body", b""))

    def _move(self, before: State, after: State) -> None:
        if self.state is not before:
            raise RuntimeError(f"the response is {self.state.name}")
        self.state = after
