"""Calls to upstreams. Whatever goes wrong leaves this module as a `Failure` that names the cause."""

import asyncio
import functools
import secrets
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from http.cookiejar import CookieJar
from typing import Self, cast

import httpx

from proxy.config.schema import Upstream
from proxy.core.apis import Call
from proxy.core.decode import errors
from proxy.core.decode.inflate import Inflater
from proxy.core.failure import Failure
from proxy.serving.transport import Transport

Headers = list[tuple[bytes, bytes]]
Caller = Callable[[Upstream, Call], Awaitable["Reply"]]  # makes a call on one client's behalf

_parse_url = functools.lru_cache(maxsize=64)(httpx.URL)


class Reply:
    """An upstream's response, from its headers on."""

    def __init__(self, upstream: Upstream, response: httpx.Response) -> None:
        self.status = response.status_code if response.status_code < 600 else 502
        self.headers = response.headers
        self.decompresses = True
        self._upstream = upstream
        self._response = response
        self._body = cast(httpx.AsyncByteStream, response.stream)
        self._parts: AsyncIterator[bytes] | None = None
        self._encoding = response.headers.get("content-encoding")
        self._inflater: Inflater | None = None
        self._inflated: Iterator[bytes] = iter(())

    async def __aenter__(self) -> Self:
        if 300 <= self.status < 400:
            await self.close()
            raise errors.redirected(self._upstream, self.headers)
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def close(self) -> None:
        await self._response.aclose()
        self._response.stream = httpx.ByteStream(b"")  # the two refer to each other, and to the request's body

    async def read(self) -> bytes:
        """The next bytes, or none at the clean end of the body. It may be cancelled, and loses nothing by that."""
        try:
            while True:
                if self._inflater:
                    await asyncio.sleep(0)  # a small body may inflate for a long time
                    if piece := next(self._inflated, b""):
                        return piece
                parts, self._parts = self._parts or aiter(self._body), None  # a cancelled iterator is spent
                data, self._parts = await anext(parts, b""), parts
                if not (self._encoding and self.decompresses and data):
                    return data
                self._inflater = self._inflater or Inflater.for_encoding(self._encoding)
                if self._inflater is None:
                    return data
                self._inflated = self._inflater.feed(data)
        except httpx.TransportError:
            message = f"the connection to {self._upstream} broke before the answer was finished"
            raise Failure(message, "stream_cut", broke_off=True, unavailable=True) from None
        except ValueError as error:
            raise Failure(f"cannot read the reply of {self._upstream}: {error}", "bad_encoding") from None

    async def read_up_to(self, limit: int) -> bytes:
        """The body, or its start if it is longer than `limit`."""
        body = bytearray()
        while len(body) <= limit and (data := await self.read()):
            body += data
        return bytes(body)


class _NoCookies(CookieJar):
    """One user's cookies must not reach the upstream with another's request."""

    def extract_cookies(self, *_: object) -> None:
        pass


class UpstreamClient:
    def __init__(self) -> None:
        self.via = f"1.1 ssefix-{secrets.token_hex(4)}"  # by which the proxy knows a request that has come round
        self._client = httpx.AsyncClient(transport=Transport(), cookies=_NoCookies(), trust_env=False)

    async def close(self) -> None:
        await self._client.aclose()

    async def send(
        self, upstream: Upstream, method: str, url: str, headers: Headers, body: bytes | AsyncIterator[bytes] = b""
    ) -> Reply:
        """The caller limits how long this may take, and closes the reply."""
        timeout = {"timeout": {"connect": upstream.table.connect_timeout_seconds}}
        headers = [*headers, (b"via", self.via.encode())]
        try:
            request = httpx.Request(method, _parse_url(url), headers=headers, content=body, extensions=timeout)
            return Reply(upstream, await self._client.send(request, stream=True))
        except httpx.ConnectError as error:
            cause = str(error)
        except (httpx.HTTPError, httpx.InvalidURL) as error:
            cause = type(error).__name__  # its text may hold the URL
        raise Failure(f"cannot reach {upstream}: {cause}", "upstream_unreachable", unavailable=True)
