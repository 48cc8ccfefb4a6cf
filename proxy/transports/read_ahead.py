"""Reads a blocking response with a timeout that does not end it. httpx's own timeouts do."""

import contextlib
import queue
import socket
import threading
from collections.abc import Iterator

import httpx

from proxy.serving.http.body import LINGER_SECONDS


class _Borrowed(httpx.SyncByteStream):
    """A stream that stays open at its end.

    Closing gives its connection back to the pool, and only `ReadAhead.close` knows when it may.
    """

    def __init__(self, stream: httpx.SyncByteStream) -> None:
        self._stream = stream

    def __iter__(self) -> Iterator[bytes]:
        return iter(self._stream)


class ReadAhead:
    """A thread stays one read ahead of the caller."""

    def __init__(self, response: httpx.Response) -> None:
        self._response = response
        self._reads: queue.SimpleQueue[bytes | Exception] = queue.SimpleQueue()
        self._wanted = threading.Semaphore(0)
        self._is_closed = False
        self._thread = threading.Thread(target=self._read_all, name="ssefix-reader", daemon=True)
        self._thread.start()

    def read(self, seconds: float) -> bytes | None:
        """None if nothing comes in that time, and no bytes at the clean end."""
        try:
            result = self._reads.get(timeout=seconds)
        except queue.Empty:
            return None
        if self._is_closed:  # by another thread, meanwhile
            raise httpx.StreamClosed
        self._wanted.release()
        if isinstance(result, Exception):
            raise result
        return result

    def close(self, is_whole: bool) -> None:
        """If the answer `is_whole`, the connection is kept, should the body end in a moment."""
        if is_whole:
            self._thread.join(LINGER_SECONDS)
        self._is_closed = True
        self._wanted.release()
        self._reads.put(b"")
        if self._thread.is_alive():
            self._interrupt()
        self._response.close()

    def _read_all(self) -> None:
        try:
            for part in self._decoded_parts():
                if not part:
                    continue
                self._reads.put(part)
                self._wanted.acquire()
                if self._is_closed:
                    return
            self._reads.put(b"")
        except Exception as error:
            self._reads.put(error)

    def _decoded_parts(self) -> Iterator[bytes]:
        response = self._response
        if response.is_closed:  # a transport that has read the body itself
            return response.iter_bytes()
        assert isinstance(response.stream, httpx.SyncByteStream)
        stream = _Borrowed(response.stream)
        return httpx.Response(200, headers=response.headers, stream=stream).iter_bytes()

    def _interrupt(self) -> None:
        """Closing a socket neither ends another thread's read, nor tells the server meanwhile."""
        network_stream = self._response.extensions.get("network_stream")
        # Other requests may share a connection of HTTP/2.
        if network_stream is None or self._response.http_version == "HTTP/2":
            return
        with contextlib.suppress(OSError, AttributeError):
            network_stream.get_extra_info("socket").shutdown(socket.SHUT_RDWR)
