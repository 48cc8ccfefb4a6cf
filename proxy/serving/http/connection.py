"""A client's connection.

It is uvicorn's, with the two things that ASGI lacks: aborting a socket, and writing at once.
"""

import asyncio
import contextlib
import sys
import weakref
from collections.abc import Callable
from typing import NamedTuple

import h11
from starlette.types import Scope
from uvicorn.protocols.http.h11_impl import H11Protocol

from proxy.serving.telemetry.log import log

MAX_HEADER_BYTES = 2**17

_STATE_KEY = "ssefix.connection"
_MAX_LINES_AT_ONCE = 2**12  # h11 takes some microseconds for each header or chunk
_SLICE_BYTES = 2**14
_CHECKS_PER_STALL = 10  # how often a client is checked within the time that it may stall


class _ClientActivity(NamedTuple):
    """A client has stalled for as long as this stays the same."""

    progress: int
    unsent_bytes: int


class GuardedConnection(H11Protocol):
    """Drops a client that stops in the middle of its request, or reads nothing.

    It aborts the socket, since closing it would wait for the client to read.
    """

    stalled_seconds: Callable[[], float]

    @staticmethod
    def of(scope: Scope) -> "GuardedConnection | None":
        """None under any server but `ssefix serve`."""
        reference = scope.get("state", {}).get(_STATE_KEY)
        return reference() if reference else None

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        # The kernel buffers enough, and without a buffer here no stall goes unseen.
        transport.set_write_buffer_limits(high=0)
        self.app_state = {_STATE_KEY: weakref.ref(self)}  # becomes each request's scope["state"]
        self.is_writable = True
        # It grows with each piece of a body, and each write that the client has taken.
        self._progress = 0
        self._unread = b""  # waits for the next turn of the event loop
        self._schedule_check(None, self.loop.time())

    def data_received(self, data: bytes) -> None:
        """A body in tiny chunks is read a slice at a time, so that other clients get a turn."""
        data = self._unread + data
        size = _SLICE_BYTES if _has_many_lines(data) else len(data)
        self._unread = data[size:]
        super().data_received(data[:size])
        if self.conn.their_state is not h11.IDLE:  # a head that trickles in gains no time
            self._progress += 1
        if self._unread and not self.transport.is_closing():
            self.transport.pause_reading()
            self.flow.read_paused = False  # else uvicorn would end this pause together with its own
            self.loop.call_soon(self._read_next_slice)

    def _read_next_slice(self) -> None:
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
        self._check_timer.cancel()

    def send_400_response(self, msg: str) -> None:
        has_begun_response = self.conn.our_state not in (h11.IDLE, h11.SEND_RESPONSE)
        if has_begun_response:
            self.transport.close()
            return
        unparsed, _ = self.conn.trailing_data
        if len(unparsed) > MAX_HEADER_BYTES:
            msg = f"The request's headers exceed {MAX_HEADER_BYTES} bytes."
        super().send_400_response(msg)

    def _schedule_check(self, previous: _ClientActivity | None, since: float) -> None:
        delay = self.stalled_seconds() / _CHECKS_PER_STALL
        self._check_timer = self.loop.call_later(delay, self._check_for_stall, previous, since)

    def _check_for_stall(self, previous: _ClientActivity | None, since: float) -> None:
        """`previous` was first seen at `since`. It is None if nothing was due from the client."""
        activity = _ClientActivity(self._progress, self._unsent_bytes())
        now = self.loop.time()
        if not activity.unsent_bytes and not self._awaits_request():
            self._schedule_check(None, now)
        elif activity != previous:
            self._schedule_check(activity, now)
        elif now - since < self.stalled_seconds():
            self._schedule_check(previous, since)
        elif activity.unsent_bytes:
            self._drop_client("read nothing")
        else:
            self._drop_client("did not finish its request")

    def _drop_client(self, fault: str) -> None:
        unparsed, _ = self.conn.trailing_data
        if self._progress or unparsed:  # an unused connection is not worth a line in the log
            message = "dropped a client that %s for %g s (stalled_client_seconds)"
            log.warning(message, fault, self.stalled_seconds())
        self.transport.abort()

    def _awaits_request(self) -> bool:
        if self.conn.their_state is h11.IDLE:
            return self.timeout_keep_alive_task is None  # between requests, that timeout holds
        return self.conn.their_state is h11.SEND_BODY and not self.flow.read_paused

    def _unsent_bytes(self) -> int:
        """Includes the kernel's queue on Linux, where a slow reader's progress shows far sooner."""
        unsent = self.transport.get_write_buffer_size()
        if unsent and sys.platform == "linux":
            import fcntl
            import termios

            with contextlib.suppress(OSError, ValueError):
                descriptor = self.transport.get_extra_info("socket").fileno()
                queued = fcntl.ioctl(descriptor, termios.TIOCOUTQ, bytes(4))
                unsent += int.from_bytes(queued, sys.byteorder)
        return unsent


def _has_many_lines(data: bytes) -> bool:
    # Most JSON has no line break, and finding that out is far quicker than counting.
    if data.find(b"\n", _SLICE_BYTES) < 0:
        return False
    return data.count(b"\n") > _MAX_LINES_AT_ONCE
