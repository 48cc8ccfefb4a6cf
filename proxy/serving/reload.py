"""Reads the config again on SIGHUP, and when its file changes. A bad file changes nothing."""

import asyncio
import dataclasses
import signal

import msgspec

from proxy.config.checking import ConfigError
from proxy.config.loading import Source
from proxy.config.schema import Config
from proxy.serving.app import App
from proxy.serving.http import workers
from proxy.serving.routes import access
from proxy.serving.telemetry import log as logs
from proxy.serving.telemetry.log import log

_POLL_SECONDS = 0.2
_SETTLE_SECONDS = 0.1


class Reloader:
    def __init__(self, app: App, source: Source) -> None:
        self._app = app
        self._source = source
        self._loaded = self._contents()
        if hasattr(signal, "SIGHUP"):
            asyncio.get_running_loop().add_signal_handler(signal.SIGHUP, self.reload)

    async def watch(self) -> None:
        """Runs until it is cancelled.

        It compares the contents, which works however the file is replaced, and on any kind of disk.
        """
        if self._loaded is None:
            return
        while True:
            await asyncio.sleep(_POLL_SECONDS)
            contents = await workers.in_thread(self._contents)
            if contents == self._loaded:
                continue
            await asyncio.sleep(_SETTLE_SECONDS)  # an editor may be in the midst of saving
            if contents == await workers.in_thread(self._contents) and contents != self._loaded:
                self.reload()

    def reload(self) -> None:
        self._loaded = self._contents()
        was_inspecting = self._app.config.server.inspect
        try:
            config = self._with_running_address(self._source.load())
            self._app.switch_to(config)
        except ConfigError as error:
            log.error("the config was not reloaded, and the old one stays: %s", error)
            return
        logs.configure(config.server.log_format)
        log.info("the config was reloaded")
        if not was_inspecting:
            self._app.announce_inspector()
        for warning in access.warnings(config):
            log.warning(warning)

    def _with_running_address(self, config: Config) -> Config:
        running = self._app.config.server
        if config.server.host == running.host and config.server.port == running.port:
            return config
        log.warning("a new host or port takes effect only after a restart")
        server = msgspec.structs.replace(config.server, host=running.host, port=running.port)
        return dataclasses.replace(config, server=server)

    def _contents(self) -> bytes | None:
        """None without a regular file. A pipe can be read only once."""
        file = self._source.file
        try:
            return file.read_bytes() if file and file.is_file() else None
        except OSError:
            return None
