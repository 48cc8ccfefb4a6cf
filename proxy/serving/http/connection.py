"""A client's connection: uvicorn's, with the two things that ASGI lacks: aborting a socket, and writing at once."""

import asyncio
import contextlib
import sys
import weakref
from collections.abc import Callable

import h11
from uvicorn.protocols.http.h11_impl import H11Protocol

from proxy.serving.telemetry.log import log

MAX_HEADER_BYTES = 2**17

_MAX_LINES_AT_ONCE = 2**12  # h11 takes some microseconds for each header or chunk
_SLICE_BYTES = 2**14
_CHECKS = 10  # within the time that a client may stall


class GuardedConnection(H11Protocol):
    """Drops a client that stops in the middle of its request, or reads nothing. Closing would wait for it to read."""

    stalled_seconds: Callable[[], float]

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        transport.set_write_buffer_limits(
            high=0
        )  # the kernel buffers enough, and this way no stall goes unseen
        self.app_state = {"connection": weakref.ref(self)}  # becomes each request's scope["state"]
        self.is_writable = True
        self._progress = (
            0  # grows with each piece of a body, and each write that the client has taken
        )
        self._unread = b""  # waits for the next turn of the event loop
        self._watch(None, self.loop.time())

    def data_received(self, data: bytes) -> None:
        """A body in tiny chunks is read a slice at a time, so that other clients have their turns."""
        data = self._unread + data
        size = _SLICE_BYTES if _has_many_lines(data) else len(data)
        self._unread = data[size:]
        super().data_received(data[:size])
        self._progress += (
            self.conn.their_state is not h11.IDLE
        )  # a head that trickles in gains no time
        if self._unread and not self.transport.is_closing():
            self.transport.pause_reading()
            self.flow.read_paused = False  # else uvicorn would end this pause together with its own
            self.loop.call_soon(self._read_on)

    def _read_on(self) -> None:
        if self._unread and not self.transport.is_closing():
            self.transport.resume_reading()
            self.data_received(b"")

    def pause_writing(self) -> None:
        super().pause_writing()
        self.is_writable = False

    def resume_writing(self) -> None:
        super().resume_writing()
        self.is_writable = True
        self._progress += 1

    def connection_lost(self, exc: Exception | None) -> None:
        super().connection_lost(exc)
        self._timer.cancel()

    def send_400_response(self, msg: str) -> None:
        is_too_large = len(self.conn.trailing_data[0]) > MAX_HEADER_BYTES
        if self.conn.our_state not in (h11.IDLE, h11.SEND_RESPONSE):
            self.transport.close()
        else:
            super().send_400_response(
                f"The request's headers exceed {MAX_HEADER_BYTES} bytes." if is_too_large else msg
            )

    def _watch(self, seen: object, since: float) -> None:
        self._timer = self.loop.call_later(
            self.stalled_seconds() / _CHECKS, self._check, seen, since
        )

    def _check(self, seen: object, since: float) -> None:
        unsent = self._unsent_bytes()
        fault = (
            "read nothing"
            if unsent
            else "did not finish its request"
            if self._awaits_request()
            else ""
        )
        if not fault or (self._progress, unsent) != seen:
            self._watch((self._progress, unsent) if fault else None, self.loop.time())
        elif self.loop.time() - since < self.stalled_seconds():
            self._watch(seen, since)
        else:
            if (
                self._progress or self.conn.trailing_data[0]
            ):  # an unused connection is not worth a line
                log.warning(
                    "dropped a client that %s for %g s (stalled_client_seconds)",
                    fault,
                    self.stalled_seconds(),
                )
            self.transport.abort()

    def _awaits_request(self) -> bool:
        if self.conn.their_state is h11.IDLE:
            return self.timeout_keep_alive_task is None  # between requests, that timeout holds
        return self.conn.their_state is h11.SEND_BODY and not self.flow.read_paused

    def _unsent_bytes(self) -> int:
        """With the kernel's share where it tells, since a slow reader shows there long before it does here."""
        unsent = self.transport.get_write_buffer_size()
        if unsent and sys.platform == "linux":
            import fcntl
            import termios

            with contextlib.suppress(OSError, ValueError):
                queued = fcntl.ioctl(
                    self.transport.get_extra_info("socket").fileno(), termios.TIOCOUTQ, bytes(4)
                )
                unsent += int.from_bytes(queued, sys.byteorder)
        return unsent


def _has_many_lines(data: bytes) -> bool:
    if data.find(b"\n", _SLICE_BYTES) < 0:  # as in most JSON, and far quicker to tell than a count
        return False
    return data.count(b"\n") > _MAX_LINES_AT_ONCE
