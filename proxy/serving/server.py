"""The process around the app: its socket, its signals, and an orderly end."""

import asyncio
import contextlib
import ctypes
import platform
import signal
import socket
import sys
from collections.abc import AsyncIterator, Callable, Coroutine, Iterator
from typing import Any, TypeVar

import uvicorn
from starlette.types import ASGIApp
from uvicorn.protocols.http.h11_impl import H11Protocol

from proxy.config.checking import ConfigError
from proxy.config.loading import Source
from proxy.config.schema import Config
from proxy.serving.app import App
from proxy.serving.collector import collect_garbage
from proxy.serving.http.connection import MAX_HEADER_BYTES, GuardedConnection
from proxy.serving.reload import Reloader
from proxy.serving.routes import access
from proxy.serving.telemetry import log as logs
from proxy.serving.telemetry import metrics
from proxy.serving.telemetry.log import log

T = TypeVar("T")

_LAST_WORDS_SECONDS = 1  # after the drain, for the error events to be written
_CLIENT_KEEP_ALIVE_SECONDS = (
    75  # longer than clients and load balancers keep theirs, so that they close first
)
_MAX_OPEN_FILES = 2**20
_BACKLOG = 4096
_M_ARENA_MAX = -8  # from glibc's malloc.h
_THREAD_SWITCH_SECONDS = (
    0.0002  # the longest that the event loop waits for a busy worker thread, at each socket
)


def run(work: Coroutine[Any, Any, T]) -> T:
    if sys.platform == "win32":
        return asyncio.run(work)
    import uvloop

    return uvloop.run(work)


async def serve(source: Source) -> None:
    config = source.load()
    logs.configure(config.server.log_format)
    _raise_open_file_limit()
    _share_one_heap()
    sys.setswitchinterval(_THREAD_SWITCH_SECONDS)
    stop = stop_on_signals()
    async with running_proxy(config) as (app, url):
        watching = asyncio.create_task(Reloader(app, source).watch(stop))
        _announce(config, url)
        app.announce_inspector()
        collecting = asyncio.create_task(collect_garbage())
        await stop.wait()
        seconds = app.config.server.drain_seconds
        log.info(
            "stopping; %d open requests have %g s to finish",
            len(app.services.drain.alarms),
            seconds,
        )
        for number in (signal.SIGINT, signal.SIGTERM):
            _on_signal(number, lambda: app.services.drain.begin(0))
    collecting.cancel()
    await watching


def stop_on_signals() -> asyncio.Event:
    stop = asyncio.Event()
    for number in (signal.SIGINT, signal.SIGTERM):
        _on_signal(number, stop.set)
    return stop


@contextlib.asynccontextmanager
async def running_proxy(config: Config) -> AsyncIterator[tuple[App, str]]:
    """Yields the app and its URL. On leaving, open requests get `drain_seconds`, and then an error event."""
    metrics.leave_out_creation_times()
    app = App(config, is_standalone=True)

    def drain() -> float:
        app.services.drain.begin(seconds := app.config.server.drain_seconds)
        return seconds + _LAST_WORDS_SECONDS

    class Protocol(GuardedConnection):
        stalled_seconds = staticmethod(lambda: app.config.server.stalled_client_seconds)

    try:
        async with listening(
            app, config.server.host, config.server.port, Protocol, drain
        ) as app.url:
            yield app, app.url
    finally:
        await app.close()


@contextlib.asynccontextmanager
async def listening(
    app: ASGIApp,
    host: str = "127.0.0.1",
    port: int = 0,
    protocol: type[H11Protocol] = H11Protocol,
    on_leaving: Callable[[], float] = lambda: _LAST_WORDS_SECONDS,
) -> AsyncIterator[str]:
    settings = uvicorn.Config(
        app,
        http=protocol,
        h11_max_incomplete_event_size=MAX_HEADER_BYTES,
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


def _listen(host: str, port: int) -> socket.socket:
    try:
        addresses = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)
        family, _, _, _, address = min(addresses, key=lambda found: found[0] != socket.AF_INET)
        return socket.create_server(
            address[:2], family=family, backlog=_BACKLOG, dualstack_ipv6=host == "::"
        )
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


def _share_one_heap() -> None:
    """glibc gives each thread a heap of its own, whose free room no other can use. That nearly doubles a full store."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).mallopt(_M_ARENA_MAX, 1)


def _announce(config: Config, url: str) -> None:
    log.info("ssefix is listening; point your client at %s/v1", url)
    for upstream in config.upstreams.values():
        log.info("%s has the profile %s", upstream, upstream.policy.profile)
    if config.server.record:
        log.warning("recording exchanges, prompts included, in %s", config.server.record)
    for warning in access.warnings(config):
        log.warning(warning)
