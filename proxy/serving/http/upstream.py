"""Calls to upstreams. Whatever goes wrong leaves this module as a `Failure` that names the cause."""

import asyncio
import contextlib
import functools
import secrets
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from typing import Self

import httpx

from proxy.config.schema import Upstream
from proxy.core.decode.inflate import Inflater
from proxy.core.model.failure import Failure
from proxy.core.model.upstream_call import UpstreamCall
from proxy.serving.http.http1 import Body
from proxy.serving.http.pool import Transport

Headers = list[tuple[bytes, bytes]]
Caller = Callable[
    [Upstream, UpstreamCall], Awaitable["Reply"]
]  # makes a call on one client's behalf

_PEEK_SECONDS = 2
_parse_url = functools.lru_cache(maxsize=64)(httpx.URL)


class Reply:
    """An upstream's response, from its headers on."""

    def __init__(self, upstream: Upstream, response: httpx.Response) -> None:
        self.status = response.status_code if response.status_code < 600 else 502
        self.raw_headers = [(name.lower(), value) for name, value in response.headers.raw]
        self.headers = {
            name.decode("latin-1"): value.decode("latin-1") for name, value in self.raw_headers
        }
        self._upstream = upstream
        self._response = response
        self.body: Body = response.extensions["body"]
        self.encoding = self.headers.get("content-encoding")  # to be undone
        self._inflater: Inflater | None = None
        self._inflated: Iterator[bytes] = iter(())

    async def __aenter__(self) -> Self:
        if 300 <= self.status < 400:
            await self.close()
            raise self._upstream.redirected(self.headers)
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def close(self) -> None:
        await self._response.aclose()
        self._response.stream = httpx.ByteStream(
            b""
        )  # the two refer to each other, and to the request's body

    def read_nowait(self) -> bytes | None:
        """None if nothing has come, and no bytes at the clean end of the body."""
        try:
            if not self.encoding:
                return self.body.read_nowait()
            while not (piece := next(self._inflated, b"")):
                if not (data := self.body.read_nowait()):
                    return data
                self._inflated = self._inflate(data)
            return piece
        except (httpx.ReadError, ValueError) as error:
            raise self._failure(error) from None

    async def peek(self) -> bytes:
        """A short body, which is left for its reader."""
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(_PEEK_SECONDS):
                await self.body.wait_until_full()
        try:
            inflater, data = Inflater.for_encoding(self.encoding), self.body.peek()
            return next(inflater.feed(data), b"") if inflater else data
        except ValueError:
            return b""

    async def parts(self) -> AsyncIterator[bytes]:
        try:
            async for data in self._response.aiter_raw():
                for piece in self._inflate(data):
                    yield piece
        except (httpx.ReadError, ValueError) as error:
            raise self._failure(error) from None

    async def read_up_to(self, limit: int) -> bytes:
        """The body, or its start if it is longer than `limit`."""
        body = bytearray()
        async for part in self.parts():
            body += part
            if len(body) > limit:
                break
        return bytes(body)

    def _inflate(self, data: bytes) -> Iterator[bytes]:
        self._inflater = self._inflater or Inflater.for_encoding(self.encoding)
        return self._inflater.feed(data) if self._inflater else iter((data,))

    def _failure(self, error: Exception) -> Failure:
        if isinstance(error, ValueError):
            return Failure(f"cannot read the reply of {self._upstream}: {error}", "bad_encoding")
        message = f"the connection to {self._upstream} broke before the answer was finished"
        return Failure(message, "stream_cut", broke_off=True, unavailable=True)


class _NoCookies(httpx.Cookies):
    def extract_cookies(self, response: httpx.Response) -> None:
        pass


class _Client(httpx.AsyncClient):
    """It keeps no cookies: one user's must not reach the upstream with another's request."""

    cookies = _NoCookies()  # type: ignore[override]


class UpstreamClient:
    def __init__(self) -> None:
        self.via = f"1.1 ssefix-{secrets.token_hex(4)}"  # by which the proxy knows a request that has come round
        self._client = _Client(transport=Transport(), trust_env=False)

    async def close(self) -> None:
        await self._client.aclose()

    async def send(
        self,
        upstream: Upstream,
        method: str,
        url: str,
        headers: Headers,
        body: bytes | AsyncIterator[bytes] = b"",
    ) -> Reply:
        """The caller limits how long this may take, and closes the reply."""
        timeout = {"timeout": {"connect": upstream.table.connect_timeout_seconds}}
        try:
            address = _parse_url(url)
            headers = [*_framed(method, address, headers, body), (b"via", self.via.encode())]
            if isinstance(
                body, bytes
            ):  # with a ready stream, httpx does not go through the headers again and again
                stream = httpx.ByteStream(body)
                request = httpx.Request(
                    method, address, headers=headers, stream=stream, extensions=timeout
                )
            else:  # httpx sends it in chunks, unless the client has stated its length
                request = httpx.Request(
                    method, address, headers=headers, content=body, extensions=timeout
                )
            return Reply(upstream, await self._client.send(request, stream=True))
        except httpx.ConnectError as error:
            cause = str(error)
        except (httpx.HTTPError, httpx.InvalidURL) as error:
            cause = type(error).__name__  # its text may hold the URL
        raise Failure(f"cannot reach {upstream}: {cause}", "upstream_unreachable", unavailable=True)


def _framed(
    method: str, address: httpx.URL, given: Headers, body: bytes | AsyncIterator[bytes]
) -> Headers:
    """The headers with one Host, and with at most one statement of the body's length."""
    headers = [header for header in given if header[0] != b"transfer-encoding"]
    if all(name != b"host" for name, _ in headers):
        headers.insert(0, (b"host", address.netloc))
    if not isinstance(body, bytes):
        return headers
    headers = [header for header in headers if header[0] != b"content-length"]
    if body or method not in ("GET", "HEAD"):
        headers.append((b"content-length", b"%d" % len(body)))
    return headers
