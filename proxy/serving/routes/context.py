"""One client request, with the config as it stood when the request came in."""

import asyncio
import re
import secrets
import time
from collections.abc import AsyncIterator, Mapping
from urllib.parse import quote

from starlette.requests import Request
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from proxy.config.schema import Config
from proxy.core.clients.base import OTHER_API, ClientApi, ClientRequest
from proxy.core.decode.inflate import Inflater
from proxy.core.model.failure import End, Failure, bad_request, over_limit
from proxy.core.session.cost import cost_of_json
from proxy.core.session.observer import Observer
from proxy.core.session.report import Report
from proxy.serving.http import workers
from proxy.serving.http.writer import ResponseWriter, WriterState
from proxy.serving.inspector.history import HistoryEntry
from proxy.serving.services.shared import Services
from proxy.serving.services.state import ConfigState
from proxy.serving.telemetry.log import RequestLog
from proxy.serving.telemetry.metrics import RequestMetrics

_INFLATED_AT_ONCE = 2**14  # compressed bytes
# A client that takes this for a forward proxy writes the whole URL.
_ORIGIN_IN_TARGET = re.compile(r"^https?://[^/]*")
_SANE_ID = re.compile(r"[\w.:-]{1,128}", re.ASCII)
_PRINTABLE_ASCII = bytes(range(0x21, 0x7F)).replace(b"#", b"")


def own_path(scope: Scope) -> str:
    """The path as the client spelled it, less the prefix below which the app is mounted."""
    raw_path = scope.get("raw_path") or quote(scope["path"]).encode()
    path = _ORIGIN_IN_TARGET.sub("", quote(raw_path, _PRINTABLE_ASCII))
    prefix = scope.get("root_path", "").rstrip("/")
    # Some servers leave the prefix out of the path.
    if not prefix or not f"{scope['path']}/".startswith(f"{prefix}/"):
        return path
    segments = path.split("/")
    return "/" + "/".join(segments[prefix.count("/") + 1 :])


class RequestContext:
    """What every route needs of a request: its parts, its report, and the way to answer."""

    def __init__(
        self,
        config: Config,
        services: Services,
        state: ConfigState,
        scope: Scope,
        receive: Receive,
        send: Send,
    ) -> None:
        self.config = config
        self.services = services
        self.state = state
        self.request = Request(scope, receive)
        self.api: ClientApi = OTHER_API  # until a route says otherwise
        self.path = own_path(scope)
        self.query = quote(scope["query_string"], _PRINTABLE_ASCII)
        # Of a repeated header, the first counts.
        self.headers = {
            name.decode("latin-1"): value.decode("latin-1")
            for name, value in reversed(scope["headers"])
        }
        self.seed = secrets.token_hex(8)

        request_id = self.headers.get("x-request-id", "")
        if not _SANE_ID.fullmatch(request_id):
            request_id = self.seed
        self.report = Report(request_id, scope["method"], self.path, time.monotonic())
        self.writer = ResponseWriter(scope, send, self.report)
        self.observers: list[Observer] = [RequestMetrics(services.metrics), RequestLog(request_id)]
        self.inspected: HistoryEntry | None = None
        # Only a POST is listed, since clients that poll would crowd the rest out.
        if config.server.inspect and scope["method"] == "POST":
            self.inspected = services.history.begin(self.report)
            self.observers.append(self.inspected)
        self._incoming = self.request.stream()
        self._read_ahead = bytearray()  # taken from `_incoming`, and still to be given out
        self._body_read = asyncio.Event()

    @property
    def foreign_origin(self) -> str | None:
        """The origin of the page behind this request, unless it is our own or in `cors_origins`."""
        origin = self.headers.get("origin", "").lower()
        allowed = self.config.server.cors_origins
        if "*" in allowed or origin in allowed:
            return None
        if origin:
            _, _, host = origin.partition("://")
            is_own = host == self.headers.get("host", "").lower()
            return None if is_own else origin
        # Browsers send no Origin for an image or a script. A link that is followed is harmless.
        is_followed_link = self.headers.get("sec-fetch-dest") == "document"
        is_from_elsewhere = self.headers.get("sec-fetch-site") in ("cross-site", "same-site")
        if is_from_elsewhere and not is_followed_link:
            return "another site"
        return None

    @property
    def declared_length(self) -> int:
        return int(self.headers.get("content-length", 0))

    def client_request(self, api: ClientApi, body: bytes) -> ClientRequest:
        path = self.path.rstrip("/") if api.generates else self.path
        return ClientRequest(api, path, body, self.config.limits, self.seed, int(time.time()))

    async def is_body_too_large(self) -> bool:
        """A body in chunks is read as far as the limit. `body_parts` still has it all."""
        limit = self.config.limits.max_request_bytes
        if "transfer-encoding" not in self.headers:
            return self.declared_length > limit
        async for part in self._incoming:
            self._read_ahead += part
            if len(self._read_ahead) > limit:
                return True
        return False

    async def body_parts(self) -> AsyncIterator[bytes]:
        try:
            if self._read_ahead:
                start = bytes(self._read_ahead)
                self._read_ahead.clear()
                yield start
            async for part in self._incoming:
                yield part
        finally:
            self._body_read.set()

    async def read_body(self, parts: AsyncIterator[bytes] | None = None) -> bytes:
        """As it was sent, so perhaps compressed."""
        self._check_size(self.declared_length)
        return await self._join(parts or self.body_parts())

    async def decompress(self, body: bytes) -> bytes:
        try:
            inflater = Inflater.for_encoding(self.headers.get("content-encoding"))
            if inflater is None:
                return body
            return await self._join(_inflated(body, inflater))
        except ValueError as error:
            raise bad_request(f"cannot read the request body: {error}") from None

    async def wait_for_disconnect(self) -> None:
        await self._body_read.wait()
        while True:
            message = await self.request.receive()
            if message["type"] == "http.disconnect":
                return

    def advise(self, advice: str) -> None:
        for observer in self.observers:
            observer.advised(advice)

    async def respond(self, response: Response) -> None:
        """With a response that the proxy has made itself."""
        self.report.ending = End.DONE
        await self._send(response)

    async def refuse(self, failure: Failure, headers: Mapping[str, str] | None = None) -> None:
        self.report.ending = failure.detached()
        if self.writer.state is WriterState.WAITING:
            body = self.api.error_body(failure)
            await self._send(Response(body, failure.status, headers, "application/json"))

    async def _send(self, response: Response) -> None:
        await response(self.request.scope, self.request.receive, self.writer.asgi_send)

    async def _join(self, parts: AsyncIterator[bytes]) -> bytes:
        size = 0
        kept = []
        async for part in parts:
            size += len(part)
            self._check_size(size)
            kept.append(part)
        return await workers.run(cost_of_json(size), b"".join, kept)

    def _check_size(self, size: int) -> None:
        limits = self.config.limits
        if size > limits.max_request_bytes:
            raise over_limit("the request body", limits, "max_request_bytes", 413)


async def _inflated(data: bytes, inflater: Inflater) -> AsyncIterator[bytes]:
    """Other requests have their turns meanwhile, since a small body may take long to inflate."""
    for start in range(0, len(data), _INFLATED_AT_ONCE):
        for piece in inflater.feed(data[start : start + _INFLATED_AT_ONCE]):
            yield piece
            await asyncio.sleep(0)
        await asyncio.sleep(0)
