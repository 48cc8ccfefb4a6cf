"""An upstream's `proxy` or `socket`: how it is reached, if not by a connection to its URL."""

import importlib.util
import os
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import urlsplit

from proxy.config.checking import ConfigError

_SCHEMES = ("http", "https", "socks5", "socks5h")
_EXAMPLE = "http://proxy.example:3128"


@dataclass(frozen=True)
class Tunnel:
    """At most one of the two is set."""

    proxy: str | None = field(default=None, repr=False)  # its URL may hold a password
    socket: str | None = None

    def __str__(self) -> str:
        if self.proxy is None:
            return f"the socket {self.socket}"
        parts = urlsplit(self.proxy)
        _, _, address = parts.netloc.rpartition("@")
        return f"the proxy {parts.scheme}://{address}"


def read_tunnel(proxy: str, socket: str, path: str, folder: Path) -> Tunnel | None:
    proxy = proxy.strip()
    socket = socket.strip()
    if proxy and socket:
        raise ConfigError(f"{path}: proxy and socket exclude each other")
    if proxy:
        return Tunnel(proxy=_proxy_url(proxy, f"{path}.proxy"))
    if socket:
        # It need not exist yet, since the server may start later.
        file = os.path.expanduser(socket.removeprefix("unix://").removeprefix("unix:"))
        return Tunnel(socket=str((folder / file).absolute()))
    return None


def _proxy_url(url: str, path: str) -> str:
    """No message repeats the URL."""
    if "://" not in url:
        url = f"http://{url}"
    not_a_url = ConfigError(f"{path}: the host or port is not valid; it looks like {_EXAMPLE}")
    try:
        parts = urlsplit(url)
        _ = parts.port  # reading it checks it
    except ValueError:
        raise not_a_url from None
    if not parts.hostname or not url.isprintable() or " " in parts.hostname:
        raise not_a_url
    if parts.scheme not in _SCHEMES:
        raise ConfigError(f"{path}: the scheme must be one of {', '.join(_SCHEMES)}")
    if parts.scheme.startswith("socks") and importlib.util.find_spec("socksio") is None:
        raise ConfigError(f"{path}: SOCKS needs another package; run: pip install 'httpx[socks]'")
    return f"{parts.scheme}://{parts.netloc}"
