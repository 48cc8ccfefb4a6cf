"""One client request, with the config as it stood when the request came in."""

import asyncio
import re
import secrets
from collections.abc import AsyncIterator, Coroutine, Sequence
from functools import cached_property
from typing import Any
from urllib.parse import quote

from starlette.requests import Request
from starlette.types import Receive, Scope, Send

from proxy.config.schema import Config
from proxy.core import jsonio
from proxy.core.failure import Failure, bad_request, over_limit
from proxy.core.inflate import Inflater
from proxy.serving.report import Report
from proxy.serving.upstream import Headers

_Given = Sequence[tuple[bytes, bytes]]

_SANE_ID = re.compile(r"[\w.:-]{1,128}", re.ASCII)
_PRINTABLE_ASCII = bytes(range(0x21, 0x7F)).replace(b"#", b"")


class Visit:
    def __init__(self, config: Config, scope: Scope, receive: Receive, send: Send) -> None:
        self.config = config
        self.request = Request(scope, receive)
        self.headers = self.request.headers
        self.send = send
        self.path = quote(scope["raw_path"], _PRINTABLE_ASCII)  # as the client spelled it
        self.query = quote(scope["query_string"], _PRINTABLE_ASCII)
        self.seed = secrets.token_hex(8)
        given = self.headers.get("x-request-id", "")
        self.report = Report(given if _SANE_ID.fullmatch(given) else self.seed, scope["method"], self.path)

    @cached_property
    def foreign_origin(self) -> str | None:
        """The origin of the web page behind this request, unless that is the proxy's own or in `cors_origins`."""
        origin = self.headers.get("origin", "").lower()
        listed = self.config.server.cors_origins
        if "*" in listed or origin in listed:
            return None
        if origin:
            return None if origin.partition("://")[2] == self.headers.get("host", "").lower() else origin
        # Browsers send no Origin for an image or a script. A link that the user follows is harmless.
        followed_link = self.headers.get("sec-fetch-dest") == "document"
        from_elsewhere = self.headers.get("sec-fetch-site") in ("cross-site", "same-site")
        return "another site" if from_elsewhere and not followed_link else None

    async def read_body(self, parts: AsyncIterator[bytes] | None = None, decompress: bool = True) -> bytes:
        limits = self.config.limits
        too_large = over_limit("the request body", limits, "max_request_bytes", 413)
        if int(self.headers.get("content-length", 0)) > limits.max_request_bytes:
            raise too_large
        body = bytearray()
        try:
            inflater = Inflater.for_encoding(self.headers.get("content-encoding")) if decompress else None
            async for part in parts or self.request.stream():
                for piece in inflater.feed(part) if inflater else (part,):
                    body += piece
                    if len(body) > limits.max_request_bytes:
                        raise too_large
        except ValueError as error:
            raise bad_request(f"cannot read the request body: {error}") from None
        return bytes(body)

    async def start(self, status: int, headers: Headers) -> None:
        self.report.status = status
        headers = [*headers, (b"x-request-id", self.report.id.encode())]
        await self.send({"type": "http.response.start", "status": status, "headers": headers})

    async def answer(self, status: int, body: bytes, headers: _Given = (), kind: str = "application/json") -> None:
        await self.start(status, [*headers, (b"content-type", kind.encode()), (b"content-length", b"%d" % len(body))])
        await self.send({"type": "http.response.body", "body": body})

    async def refuse(self, failure: Failure, headers: _Given = ()) -> None:
        self.report.fail(failure)
        if self.report.status is None:
            await self.answer(failure.status, failure.raw or jsonio.write(failure.body()), headers)

    async def while_connected(self, work: Coroutine[Any, Any, None], body_read: asyncio.Event | None = None) -> None:
        """Run `work`, and cancel it when the client leaves. Nothing else would, while it waits for an upstream."""

        async def watch() -> None:
            if body_read:
                await body_read.wait()
            while (await self.request.receive())["type"] != "http.disconnect":
                pass

        working, watching = asyncio.create_task(work), asyncio.create_task(watch())
        try:
            await asyncio.wait((working, watching), return_when=asyncio.FIRST_COMPLETED)
        finally:
            working.cancel()
            watching.cancel()
            await asyncio.wait((working, watching))
        if not working.cancelled():
            working.result()
