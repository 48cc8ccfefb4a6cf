"""The proxy as an app for any ASGI server."""

import os
from pathlib import Path

from starlette.types import ASGIApp

from proxy import cli
from proxy.config.loading import Source
from proxy.serving.app import App, announce_risks
from proxy.serving.telemetry import log


def create_app(
    upstream: str | None = None, *, config: str | os.PathLike[str] | None = None
) -> ASGIApp:
    """The proxy as a plain ASGI app. It needs no lifespan, and may be mounted below a prefix.

    `upstream` is the URL of the server to repair, and `config` is a TOML file. With both, the URL
    replaces that of the file's only upstream. With neither, the SSEFIX_ variables are read, as by
    `ssefix serve`. A wrong setting raises `ConfigError`.
    """
    if upstream is None and config is None:
        source = cli.source_from_variables()
    else:
        source = Source(None if config is None else Path(config), upstream)
    loaded = source.load()
    log.configure_unless_handled(loaded.server.log_format)
    app = App(loaded)
    announce_risks(loaded)
    app.announce_inspector()
    return app
