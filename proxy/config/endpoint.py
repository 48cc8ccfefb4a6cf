"""An upstream's URL, as people type it, and where a client's path goes on it."""

import base64
import ipaddress
import re
from dataclasses import dataclass, field
from urllib.parse import parse_qsl, quote, unquote, urlsplit

SECRET_NAME = re.compile(
    r"auth|key|token(?!s)|secret|cookie|password|signature|^sig$|^code$", re.IGNORECASE
)

_PRIVATE_SUFFIXES = (".local", ".localhost", ".internal", ".lan", ".home", ".svc", ".arpa")
_URL_SAFE = "/%:@!$&'()*+,;=?"


@dataclass(frozen=True)
class Endpoint:
    base: str  # what an OpenAI SDK would take, less the parts that may be secret
    query: str = field(default="", repr=False)
    basic_auth: str = field(default="", repr=False)

    @classmethod
    def parse(cls, url: str) -> "Endpoint":
        """Raises ValueError. The message never repeats the URL, which may hold a key."""
        url = url.strip()
        try:
            parts = urlsplit(url if "://" in url.partition("?")[0] else f"//{url}")
            host, port = parts.hostname, parts.port
        except ValueError:
            raise ValueError(
                "the host or port is not valid; a URL looks like http://localhost:8080/v1"
            ) from None
        if not host or re.search(r"[^\w.:%-]", host) or host in ("http", "https") or host.isdigit():
            raise ValueError(
                "the URL has no valid host; it should look like http://localhost:8080/v1"
            )
        scheme = parts.scheme or (
            "https" if port == 443 or (port is None and _is_public_name(host)) else "http"
        )
        if scheme not in ("http", "https"):
            raise ValueError(f"the scheme must be http or https, not {scheme!r}")
        path = (
            quote(parts.path, _URL_SAFE).rstrip("/").removesuffix("/chat/completions").rstrip("/")
        )
        path = re.sub(r"/api/chat$", "/v1", path)  # Ollama's own route
        login = (
            unquote(f"{parts.username}:{parts.password or ''}").encode() if parts.username else b""
        )
        basic_auth = f"Basic {base64.b64encode(login).decode()}" if login else ""
        address = parts.netloc.rpartition("@")[2]
        return cls(
            f"{scheme}://{address}{path or '/v1'}", quote(parts.query, _URL_SAFE), basic_auth
        )

    @property
    def root(self) -> str:
        return self.base.removesuffix("/v1")

    @property
    def query_secrets(self) -> list[str]:
        return [value for name, value in parse_qsl(self.query) if SECRET_NAME.search(name)]

    @property
    def masked(self) -> str:
        """The whole URL, with stars for its keys."""
        pairs = (pair.partition("=") for pair in self.query.split("&"))
        shown = (
            name + sign + ("***" if SECRET_NAME.search(name) else value)
            for name, sign, value in pairs
        )
        base = self.base.replace("://", "://***@", 1) if self.basic_auth else self.base
        return f"{base}?{'&'.join(shown)}" if self.query else base

    def url_for(self, path: str, query: str = "") -> str:
        if path == "/chat/completions":  # a client whose base URL lacks /v1
            path = "/v1" + path
        url = self.base + path[3:] if path == "/v1" or path.startswith("/v1/") else self.root + path
        own = {pair.partition("=")[0] for pair in self.query.split("&")} if self.query else set()
        pairs = [
            self.query,
            *(pair for pair in query.split("&") if pair.partition("=")[0] not in own),
        ]
        return f"{url}?{'&'.join(filter(None, pairs))}" if any(pairs) else url


def climbs(path: str) -> bool:
    """Whether any server could read a step upwards in this path, however often it decodes."""
    for _ in range(4):
        if any(segment.partition(";")[0].strip() == ".." for segment in re.split(r"[/\\]", path)):
            return True
        if (decoded := unquote(path)) == path:
            return False
        path = decoded
    return True


def _is_public_name(host: str) -> bool:
    try:
        ipaddress.ip_address(host)
    except ValueError:
        return "." in host and not host.endswith(_PRIVATE_SUFFIXES)
    return False
