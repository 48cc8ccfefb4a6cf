"""Repairs the streams of OpenAI-compatible servers, and mends the requests that they refuse.

`create_app` gives the proxy as an ASGI app. `Transport` and `AsyncTransport` repair in your own
process, inside an httpx client. These names are the whole public API.
"""

from proxy.config.checking import ConfigError
from proxy.transports.asynchronous import AsyncTransport
from proxy.transports.blocking import Transport
from ssefix._app import create_app

__all__ = ["AsyncTransport", "ConfigError", "Transport", "create_app"]
