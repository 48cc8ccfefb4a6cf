"""An upstream's URL, as people type it, and where a client's path goes on it."""

import base64
import ipaddress
import re
from dataclasses import dataclass, field
from urllib.parse import SplitResult, parse_qsl, quote, unquote, urlsplit

# Found in the name of a header, a query parameter or a member that holds a key.
SECRET_NAME = re.compile(
    r"auth|key|token(?!s)|secret|cookie|password|signature|^sig$|^code$", re.IGNORECASE
)

_PRIVATE_SUFFIXES = (".local", ".localhost", ".internal", ".lan", ".home", ".svc", ".arpa")
_URL_SAFE = "/%:@!$&'()*+,;=?"
_EXAMPLE = "http://localhost:8080/v1"
_MAX_DECODINGS = 4


@dataclass(frozen=True)
class Endpoint:
    """An upstream's base URL, with its query and login kept apart."""

    base: str  # what an OpenAI SDK would take, less the parts that may be secret
    query: str = field(default="", repr=False)
    basic_auth: str = field(default="", repr=False)

    @classmethod
    def parse(cls, url: str) -> "Endpoint":
        """Raises ValueError. The message never repeats the URL, which may hold a key."""
        parts = _split(url.strip())
        scheme = parts.scheme or _likely_scheme(parts)
        if scheme not in ("http", "https"):
            raise ValueError(f"the scheme must be http or https, not {scheme!r}")
        _, _, address = parts.netloc.rpartition("@")
        base = f"{scheme}://{address}{_base_path(parts.path)}"
        return cls(base, quote(parts.query, _URL_SAFE), _basic_auth(parts))

    @property
    def root(self) -> str:
        return self.base.removesuffix("/v1")

    @property
    def query_secrets(self) -> list[str]:
        return [value for name, value in parse_qsl(self.query) if SECRET_NAME.search(name)]

    @property
    def masked(self) -> str:
        """The whole URL, with stars for its keys."""
        base = self.base
        if self.basic_auth:
            base = base.replace("://", "://***@", 1)
        if not self.query:
            return base
        pairs = []
        for pair in self.query.split("&"):
            name, equals, _ = pair.partition("=")
            pairs.append(f"{name}{equals}***" if SECRET_NAME.search(name) else pair)
        return f"{base}?{'&'.join(pairs)}"

    def url_for(self, path: str, query: str = "") -> str:
        if path == "/chat/completions":  # a client whose base URL lacks /v1
            url = self.base + path
        elif path == "/v1" or path.startswith("/v1/"):
            url = self.base + path.removeprefix("/v1")
        else:
            url = self.root + path

        # The upstream's own parameters replace the client's of the same names.
        pairs = [self.query] if self.query else []
        own_names = {_name_in(pair) for pair in self.query.split("&") if self.query}
        for pair in query.split("&"):
            if pair and _name_in(pair) not in own_names:
                pairs.append(pair)
        if not pairs:
            return url
        return f"{url}?{'&'.join(pairs)}"


def climbs(path: str) -> bool:
    """Whether any server could read a step upwards in this path, however often it decodes."""
    for _round in range(_MAX_DECODINGS):
        for segment in re.split(r"[/\\]", path):
            name, _, _ = segment.partition(";")
            if name.strip() == "..":
                return True
        decoded = unquote(path)
        if decoded == path:
            return False
        path = decoded
    return True


def _split(url: str) -> SplitResult:
    before_query, _, _ = url.partition("?")
    if "://" not in before_query:
        url = f"//{url}"
    try:
        parts = urlsplit(url)
        _ = parts.port  # reading it checks it
    except ValueError:
        raise ValueError(f"the host or port is not valid; a URL looks like {_EXAMPLE}") from None
    host = parts.hostname
    if not host or re.search(r"[^\w.:%-]", host) or host in ("http", "https") or host.isdigit():
        raise ValueError(f"the URL has no valid host; it should look like {_EXAMPLE}")
    return parts


def _likely_scheme(parts: SplitResult) -> str:
    if parts.port == 443:
        return "https"
    if parts.port is None and _is_public_name(parts.hostname or ""):
        return "https"
    return "http"


def _is_public_name(host: str) -> bool:
    try:
        ipaddress.ip_address(host)
    except ValueError:
        return "." in host and not host.endswith(_PRIVATE_SUFFIXES)
    return False


def _base_path(path: str) -> str:
    path = quote(path, _URL_SAFE).rstrip("/")
    path = path.removesuffix("/chat/completions").rstrip("/")
    if path.endswith("/api/chat"):  # Ollama's own route
        return path.removesuffix("/api/chat") + "/v1"
    return path or "/v1"


def _basic_auth(parts: SplitResult) -> str:
    if not parts.username:
        return ""
    login = unquote(f"{parts.username}:{parts.password or ''}")
    return f"Basic {base64.b64encode(login.encode()).decode()}"


def _name_in(pair: str) -> str:
    name, _, _ = pair.partition("=")
    return name
