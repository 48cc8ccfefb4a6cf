"""One client request, with the config as it stood when the request came in."""

import asyncio
import re
import secrets
import time
from collections.abc import AsyncIterator, Mapping
from typing import TYPE_CHECKING
from urllib.parse import quote

from starlette.requests import Request
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from proxy.config.schema import Config
from proxy.core.clients.chat.encoder import Encoder
from proxy.core.decode.inflate import Inflater
from proxy.core.model.failure import Failure, bad_request, over_limit
from proxy.core.session.cost import cost_of_json
from proxy.core.session.observe import Observer, Report
from proxy.serving.http import workers
from proxy.serving.http.writer import ResponseWriter, WriterState
from proxy.serving.inspector.history import HistoryEntry
from proxy.serving.services.shared import Services
from proxy.serving.telemetry.log import RequestLog

if TYPE_CHECKING:
    from proxy.serving.services.state import ConfigState

_INFLATED_AT_ONCE = 2**14  # compressed bytes
_ORIGIN_IN_TARGET = re.compile(
    r"^https?://[^/]*"
)  # as a client writes it that takes this for a forward proxy
_SANE_ID = re.compile(r"[\w.:-]{1,128}", re.ASCII)
_PRINTABLE_ASCII = bytes(range(0x21, 0x7F)).replace(b"#", b"")


class RequestContext:
    def __init__(
        self,
        config: Config,
        services: Services,
        state: "ConfigState",
        scope: Scope,
        receive: Receive,
        send: Send,
    ) -> None:
        self.config, self.services, self.state = config, services, state
        self.request = Request(scope, receive)
        self.headers = {
            name.decode(): value.decode("latin-1") for name, value in reversed(scope["headers"])
        }
        self.path = _ORIGIN_IN_TARGET.sub(
            "", quote(scope["raw_path"], _PRINTABLE_ASCII)
        )  # as the client spelled it
        self.query = quote(scope["query_string"], _PRINTABLE_ASCII)
        self.seed = secrets.token_hex(8)
        given = self.headers.get("x-request-id", "")
        request_id = given if _SANE_ID.fullmatch(given) else self.seed
        self.report = Report(request_id, scope["method"], self.path, time.monotonic())
        self.writer = ResponseWriter(scope, send, self.report)
        self.observers: list[Observer] = [services.metrics, RequestLog(request_id)]
        self.inspected: HistoryEntry | None = None
        if (
            config.server.inspect and scope["method"] == "POST"
        ):  # clients that poll would crowd the rest out
            self.inspected = services.history.begin(self.report)
            self.observers.append(self.inspected)
        self._body_read = asyncio.Event()

    @property
    def foreign_origin(self) -> str | None:
        """The origin of the web page behind this request, unless that is the proxy's own or in `cors_origins`."""
        origin = self.headers.get("origin", "").lower()
        listed = self.config.server.cors_origins
        if "*" in listed or origin in listed:
            return None
        if origin:
            return (
                None
                if origin.partition("://")[2] == self.headers.get("host", "").lower()
                else origin
            )
        # Browsers send no Origin for an image or a script. A link that the user follows is harmless.
        followed_link = self.headers.get("sec-fetch-dest") == "document"
        from_elsewhere = self.headers.get("sec-fetch-site") in ("cross-site", "same-site")
        return "another site" if from_elsewhere and not followed_link else None

    async def body_parts(self) -> AsyncIterator[bytes]:
        try:
            async for part in self.request.stream():
                yield part
        finally:
            self._body_read.set()

    async def read_body(
        self, parts: AsyncIterator[bytes] | None = None, decompress: bool = True
    ) -> bytes:
        size, body = 0, []
        self._check_size(int(self.headers.get("content-length", 0)))
        try:
            inflater = (
                Inflater.for_encoding(self.headers.get("content-encoding")) if decompress else None
            )
            async for part in parts or self.body_parts():
                async for piece in _inflated(part, inflater):
                    body.append(piece)
                    self._check_size(size := size + len(piece))
        except ValueError as error:
            raise bad_request(f"cannot read the request body: {error}") from None
        return await workers.run(cost_of_json(size), b"".join, body)

    async def wait_for_disconnect(self) -> None:
        await self._body_read.wait()
        while (await self.request.receive())["type"] != "http.disconnect":
            pass

    def advise(self, advice: str) -> None:
        for observer in self.observers:
            observer.advised(advice)

    async def respond(self, response: Response) -> None:
        await response(self.request.scope, self.request.receive, self.writer.asgi_send)

    async def refuse(self, failure: Failure, headers: Mapping[str, str] | None = None) -> None:
        self.report.note_ending(failure.detached())
        if self.writer.state is WriterState.WAITING:
            await self.respond(
                Response(Encoder().error(failure), failure.status, headers, "application/json")
            )

    def _check_size(self, size: int) -> None:
        if size > self.config.limits.max_request_bytes:
            raise over_limit("the request body", self.config.limits, "max_request_bytes", 413)


async def _inflated(data: bytes, inflater: Inflater | None) -> AsyncIterator[bytes]:
    """Other requests have their turns meanwhile: a small body may inflate for long, to much or to nothing."""
    if inflater is None:
        yield data
        return
    for start in range(0, len(data), _INFLATED_AT_ONCE):
        for piece in inflater.feed(data[start : start + _INFLATED_AT_ONCE]):
            yield piece
            await asyncio.sleep(0)
        await asyncio.sleep(0)
