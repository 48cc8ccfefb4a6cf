"""The process around the app: its socket, its signals, and an orderly end."""

import asyncio
import contextlib
import gc
import signal
import socket
import sys
from collections.abc import AsyncIterator, Callable, Coroutine, Iterator
from typing import Any, TypeVar

import uvicorn
from sse_starlette.sse import AppStatus
from starlette.types import ASGIApp
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from proxy.config.checking import ConfigError
from proxy.config.loading import Source
from proxy.config.schema import Config
from proxy.serving import access
from proxy.serving import log as logs
from proxy.serving.app import App
from proxy.serving.log import log
from proxy.serving.reload import Reloader

T = TypeVar("T")

_LAST_WORDS_SECONDS = 1  # after the drain, for the error events to be written
_CLIENT_KEEP_ALIVE_SECONDS = 75  # longer than clients and load balancers keep theirs, so that they close first
_MAX_OPEN_FILES = 2**20
_BACKLOG = 4096
_STALL_CHECKS = 20


def run(work: Coroutine[Any, Any, T]) -> T:
    if sys.platform == "win32":
        return asyncio.run(work)
    import uvloop

    return uvloop.run(work)


async def serve(source: Source) -> None:
    config = source.load()
    logs.configure(config.server.log_format)
    _raise_open_file_limit()
    stop = stop_on_signals()
    async with running_proxy(config) as (app, url):
        watching = asyncio.create_task(Reloader(app, source).watch(stop))
        _announce(config, url)
        gc.freeze()  # the collector need not walk the imported modules again and again
        await stop.wait()
        seconds = app.site.config.server.drain_seconds
        log.info("stopping; %d open chat requests have %g s to finish", len(app.services.deadlines), seconds)
        for number in (signal.SIGINT, signal.SIGTERM):
            _on_signal(number, lambda: app.services.drain(0))
    await watching


def stop_on_signals() -> asyncio.Event:
    stop = asyncio.Event()
    for number in (signal.SIGINT, signal.SIGTERM):
        _on_signal(number, stop.set)
    return stop


@contextlib.asynccontextmanager
async def running_proxy(config: Config) -> AsyncIterator[tuple[App, str]]:
    """Yields the app and its URL. On leaving, open requests get `drain_seconds`, and then an error event."""
    AppStatus.enable_automatic_graceful_drain = False  # it would end open streams cleanly, so that they look whole
    app = App(config)
    app.services.tokenizers.preload(config)

    def drain() -> float:
        app.services.drain(seconds := app.site.config.server.drain_seconds)
        return seconds + _LAST_WORDS_SECONDS

    class Protocol(_StallGuard):
        def stalled_seconds(self) -> float:
            return app.site.config.server.stalled_client_seconds

    try:
        async with listening(app, config.server.host, config.server.port, Protocol, drain) as url:
            yield app, url
    finally:
        await app.close()


@contextlib.asynccontextmanager
async def listening(
    app: ASGIApp,
    host: str = "127.0.0.1",
    port: int = 0,
    protocol: type[HttpToolsProtocol] = HttpToolsProtocol,
    on_leaving: Callable[[], float] = lambda: _LAST_WORDS_SECONDS,
) -> AsyncIterator[str]:
    settings = uvicorn.Config(
        app,
        http=protocol,
        ws="none",
        interface="asgi3",
        lifespan="off",
        log_config=None,
        access_log=False,
        proxy_headers=False,
        server_header=False,  # these two are the upstream's to send
        date_header=False,
        timeout_keep_alive=_CLIENT_KEEP_ALIVE_SECONDS,
        backlog=_BACKLOG,
    )
    server, listener = _Server(settings), _listen(host, port)
    url = f"http://{f'[{host}]' if ':' in host else host}:{listener.getsockname()[1]}"
    serving = asyncio.create_task(server.serve([listener]))
    try:
        await asyncio.sleep(0)  # the socket already listens, so early clients only queue
        yield url
    finally:
        server.should_exit = True
        await asyncio.wait([serving], timeout=on_leaving())
        for connection in list(server.server_state.connections):
            connection.transport.abort()  # a cut that the client can see
        await serving


class _Server(uvicorn.Server):
    @contextlib.contextmanager
    def capture_signals(self) -> Iterator[None]:
        yield  # they are handled above


class _StallGuard(HttpToolsProtocol):
    """Drops a client that reads nothing. Merely closing its socket would wait for it to read."""

    _stall_alarm: asyncio.TimerHandle | None = None

    def stalled_seconds(self) -> float:
        raise NotImplementedError

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        transport.set_write_buffer_limits(high=0)  # the kernel buffers enough, and this way no stall goes unseen

    def pause_writing(self) -> None:
        super().pause_writing()
        self._watch(self.loop.time())

    def resume_writing(self) -> None:
        super().resume_writing()
        self._stop_watching()

    def connection_lost(self, exc: Exception | None) -> None:
        super().connection_lost(exc)
        self._stop_watching()

    def _watch(self, last_read: float) -> None:
        interval = self.stalled_seconds() / _STALL_CHECKS
        self._stall_alarm = self.loop.call_later(interval, self._check, self._unsent_bytes(), last_read)

    def _stop_watching(self) -> None:
        if self._stall_alarm:
            self._stall_alarm.cancel()

    def _check(self, unsent_before: int, last_read: float) -> None:
        if self._unsent_bytes() < unsent_before:
            self._watch(self.loop.time())
        elif self.loop.time() - last_read < self.stalled_seconds():
            self._watch(last_read)
        else:
            log.warning("dropped a client that read nothing for %g s (stalled_client_seconds)", self.stalled_seconds())
            self.transport.abort()

    def _unsent_bytes(self) -> int:
        """With the kernel's share where it tells, since a slow reader shows there long before it does here."""
        unsent = self.transport.get_write_buffer_size()
        if sys.platform == "linux":
            import fcntl
            import termios

            with contextlib.suppress(OSError, ValueError):
                queued = fcntl.ioctl(self.transport.get_extra_info("socket").fileno(), termios.TIOCOUTQ, bytes(4))
                unsent += int.from_bytes(queued, sys.byteorder)
        return unsent


def _listen(host: str, port: int) -> socket.socket:
    try:
        addresses = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)
        family, _, _, _, address = min(addresses, key=lambda found: found[0] != socket.AF_INET)
        return socket.create_server(address[:2], family=family, backlog=_BACKLOG, dualstack_ipv6=host == "::")
    except (OSError, ValueError) as error:
        reason = str(getattr(error, "strerror", None) or error).partition(" (while")[0]
        raise ConfigError(f"cannot listen on {host} port {port}: {reason}") from None


def _on_signal(number: signal.Signals, action: Callable[[], object]) -> None:
    loop = asyncio.get_running_loop()
    if sys.platform == "win32":
        signal.signal(number, lambda *_: loop.call_soon_threadsafe(action))
    else:
        loop.add_signal_handler(number, action)


def _raise_open_file_limit() -> None:
    """A stream takes two descriptors, so the usual soft limit of 1,024 fails near 500 streams."""
    if sys.platform == "win32":
        return
    import resource

    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    for wanted in (_MAX_OPEN_FILES, 10_240):  # macOS refuses more, though it reports no hard limit
        wanted = wanted if hard == resource.RLIM_INFINITY else min(wanted, hard)
        with contextlib.suppress(ValueError, OSError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, wanted), hard))
            return


def _announce(config: Config, url: str) -> None:
    log.info("ssefix is listening; point your client at %s/v1", url)
    for upstream in config.upstreams.values():
        log.info("%s has the profile %s", upstream, upstream.policy.profile)
    if config.server.record:
        log.warning("recording exchanges, prompts included, in %s", config.server.record)
    for warning in access.warnings(config):
        log.warning(warning)
