"""Reads the config again on SIGHUP, and when its file changes. A bad file leaves the old config in place."""

import asyncio
import contextlib
import dataclasses
import signal
from pathlib import Path

import msgspec

from proxy.config.checking import ConfigError
from proxy.config.loading import Source
from proxy.serving.app import App
from proxy.serving.routes import access
from proxy.serving.telemetry import log as logs
from proxy.serving.telemetry.log import log

_SETTLE_MS = 100
_RECHECK_MS = (
    2000  # for changes that raise no event here: a bind mount, a network disk, a symlink's far end
)


class Reloader:
    def __init__(self, app: App, source: Source) -> None:
        self._app = app
        self._source = source
        self._seen = self._contents()
        if hasattr(signal, "SIGHUP"):
            asyncio.get_running_loop().add_signal_handler(signal.SIGHUP, self.reload)

    async def watch(self, stop: asyncio.Event) -> None:
        if (file := self._source.file) is None or self._seen is None:
            return
        import watchfiles  # only a server with a file pays for it

        # The folder is watched, not the file: editors rename over it, and Kubernetes swaps a symlink beside it.
        def concerns_us(_: object, path: str) -> bool:
            return Path(path).name == file.name or Path(path).name.startswith("..")

        with contextlib.suppress(
            OSError, RuntimeError
        ):  # no watches left, or the folder went: fall back on looking
            async for _ in watchfiles.awatch(
                file.absolute().parent,
                watch_filter=concerns_us,
                step=_SETTLE_MS,
                recursive=False,
                rust_timeout=_RECHECK_MS,
                yield_on_timeout=True,
                stop_event=stop,
            ):
                self._reload_if_changed()
        while not stop.is_set():
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(stop.wait(), _RECHECK_MS / 1000)
            self._reload_if_changed()

    def reload(self) -> None:
        self._seen = self._contents()
        running = self._app.config.server
        try:
            config = self._source.load()
            if (config.server.host, config.server.port) != (running.host, running.port):
                log.warning("a new host or port takes effect only after a restart")
                server = msgspec.structs.replace(
                    config.server, host=running.host, port=running.port
                )
                config = dataclasses.replace(config, server=server)
            self._app.switch_to(config)
        except ConfigError as error:
            log.error("the config was not reloaded, and the old one stays: %s", error)
            return
        logs.configure(config.server.log_format)
        log.info("the config was reloaded")
        if not running.inspect:
            self._app.announce_inspector()
        for warning in access.warnings(config):
            log.warning(warning)

    def _reload_if_changed(self) -> None:
        if self._contents() != self._seen:
            self.reload()

    def _contents(self) -> bytes | None:
        file = self._source.file
        try:
            return file.read_bytes() if file and file.is_file() else None
        except OSError:
            return None
