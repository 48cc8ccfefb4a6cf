"""The process around the app: its socket, its signals, and an orderly end."""

import asyncio
import contextlib
import signal
import socket
import sys
from collections.abc import AsyncIterator, Callable, Coroutine, Iterator
from typing import Any, NamedTuple, TypeVar

import uvicorn
from starlette.types import ASGIApp
from uvicorn.protocols.http.h11_impl import H11Protocol

from proxy.config.checking import ConfigError
from proxy.config.loading import Source
from proxy.config.schema import Config
from proxy.serving import process
from proxy.serving.app import App, announce_risks
from proxy.serving.collector import collect_garbage
from proxy.serving.http.connection import MAX_HEADER_BYTES, GuardedConnection
from proxy.serving.reload import Reloader
from proxy.serving.telemetry import log as logs
from proxy.serving.telemetry import metrics
from proxy.serving.telemetry.log import log

T = TypeVar("T")

_LAST_WORDS_SECONDS = 1  # after the drain, for the error events to be written
# Longer than clients and load balancers keep theirs, so that they close first.
_CLIENT_KEEP_ALIVE_SECONDS = 75
_BACKLOG = 4096


class RunningProxy(NamedTuple):
    app: App
    url: str


def run(work: Coroutine[Any, Any, T]) -> T:
    if sys.platform == "win32":
        return asyncio.run(work)
    import uvloop

    return uvloop.run(work)


async def serve(source: Source) -> None:
    config = source.load()
    logs.configure(config.server.log_format)
    process.tune()
    stop = stop_on_signals()
    async with running_proxy(config) as (app, url):
        watching = asyncio.create_task(Reloader(app, source).watch())
        _announce(config, url)
        app.announce_inspector()
        collecting = asyncio.create_task(collect_garbage())
        await stop.wait()
        seconds = app.config.server.drain_seconds
        open_count = len(app.services.drain.alarms)
        log.info("stopping; %d open requests have %g s to finish", open_count, seconds)
        for number in (signal.SIGINT, signal.SIGTERM):
            _on_signal(number, lambda: app.services.drain.begin(0))
    collecting.cancel()
    watching.cancel()


def stop_on_signals() -> asyncio.Event:
    stop = asyncio.Event()
    for number in (signal.SIGINT, signal.SIGTERM):
        _on_signal(number, stop.set)
    return stop


@contextlib.asynccontextmanager
async def running_proxy(config: Config) -> AsyncIterator[RunningProxy]:
    """On leaving, open requests get `drain_seconds`, and then an error event."""
    metrics.leave_out_creation_times()
    app = App(config, is_standalone=True)

    def begin_drain() -> float:
        seconds = app.config.server.drain_seconds
        app.services.drain.begin(seconds)
        return seconds + _LAST_WORDS_SECONDS

    class Protocol(GuardedConnection):
        stalled_seconds = staticmethod(lambda: app.config.server.stalled_client_seconds)

    server = config.server
    try:
        async with listening(app, server.host, server.port, Protocol, begin_drain) as url:
            app.url = url
            yield RunningProxy(app, url)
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
    """Yields the URL. `on_leaving` gives the seconds that open connections then have left."""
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
    server = _Server(settings)
    listener = _listen(host, port)
    _, port, *_ = listener.getsockname()
    url = f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"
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
    """It leaves signals alone, since they begin the drain."""

    @contextlib.contextmanager
    def capture_signals(self) -> Iterator[None]:
        yield


def _listen(host: str, port: int) -> socket.socket:
    try:
        addresses = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)
        ipv4_addresses = [each for each in addresses if each[0] == socket.AF_INET]
        family, _, _, _, address = (ipv4_addresses or addresses)[0]
        return socket.create_server(
            address[:2], family=family, backlog=_BACKLOG, dualstack_ipv6=host == "::"
        )
    except (OSError, ValueError) as error:
        explanation = str(getattr(error, "strerror", None) or error)
        reason, _, _ = explanation.partition(" (while")  # the rest repeats the address
        raise ConfigError(f"cannot listen on {host} port {port}: {reason}") from None


def _on_signal(number: signal.Signals, action: Callable[[], object]) -> None:
    loop = asyncio.get_running_loop()
    if sys.platform == "win32":
        signal.signal(number, lambda *_: loop.call_soon_threadsafe(action))
    else:
        loop.add_signal_handler(number, action)


def _announce(config: Config, url: str) -> None:
    log.info("ssefix is listening; point your client at %s/v1", url)
    for upstream in config.upstreams.values():
        log.info("%s has the profile %s", upstream, upstream.policy.profile)
    announce_risks(config)
