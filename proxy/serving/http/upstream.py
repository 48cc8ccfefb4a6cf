"""Calls to upstreams. Whatever goes wrong leaves this module as a `Failure` with its cause."""

import functools
import secrets
from collections.abc import AsyncIterator, Iterator
from typing import Self, TypeAlias

import httpx

from proxy.config.schema import Upstream
from proxy.config.tunnel import Tunnel
from proxy.core.decode.inflate import Inflater
from proxy.serving.http.body import body_of, parts_of
from proxy.serving.http.causes import cause_of
from proxy.serving.http.header_lists import Headers, as_text, lowered, without
from proxy.serving.http.pool import PoolTransport, tls_context

RequestBody: TypeAlias = bytes | AsyncIterator[bytes]

_parse_url = functools.lru_cache(maxsize=64)(httpx.URL)


class Reply:
    """An upstream's response, from its head on."""

    def __init__(self, upstream: Upstream, response: httpx.Response) -> None:
        self.status = response.status_code if response.status_code < 600 else 502
        self.raw_headers = lowered(response.headers.raw)
        self.headers = as_text(self.raw_headers)
        self.body = body_of(response)
        self._upstream = upstream
        self._response = response
        self._encoding = self.headers.get("content-encoding")
        self._inflater: Inflater | None = None
        self._inflated: Iterator[bytes] = iter(())

    async def __aenter__(self) -> Self:
        if 300 <= self.status < 400:
            await self.close()
            raise self._upstream.redirected(self.headers)
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    @property
    def is_compressed(self) -> bool:
        return bool(self._encoding)

    def keep_encoding(self) -> None:
        """For a reply that is passed on with its own headers."""
        self._encoding = None

    def read_nowait(self) -> bytes | None:
        """None if nothing has come, and no bytes at the clean end of the body."""
        try:
            if self._encoding:
                return self._inflate_nowait()
            return self.body.read_nowait()
        except (httpx.TransportError, OSError):
            raise self._upstream.broke_off() from None
        except ValueError as error:
            raise self._upstream.unreadable(str(error)) from None

    def parts(self) -> AsyncIterator[bytes]:
        return parts_of(self.body, self.read_nowait)

    async def read_up_to(self, limit: int) -> bytes:
        """The body, or its start if it is longer than `limit`."""
        body = bytearray()
        async for part in self.parts():
            body += part
            if len(body) > limit:
                break
        return bytes(body)

    async def close(self) -> None:
        await self.body.aclose()
        await self._response.aclose()

    def _inflate_nowait(self) -> bytes | None:
        while True:
            piece = next(self._inflated, b"")
            if piece:
                return piece
            data = self.body.read_nowait()
            if not data:
                return data
            self._inflater = self._inflater or Inflater.for_encoding(self._encoding)
            if self._inflater is None:
                return data
            self._inflated = self._inflater.feed(data)


class UpstreamClient:
    """Sends straight to a transport. An httpx client would keep cookies, and log URLs with keys."""

    def __init__(self) -> None:
        # By this header the proxy knows a request that has come round.
        self.via = f"1.1 ssefix-{secrets.token_hex(4)}"
        self._transports: dict[Tunnel | None, httpx.AsyncBaseTransport] = {None: PoolTransport()}

    async def close(self) -> None:
        for transport in self._transports.values():
            await transport.aclose()

    async def send(
        self, upstream: Upstream, method: str, url: str, headers: Headers, body: RequestBody = b""
    ) -> Reply:
        """The caller limits how long this may take, and closes the reply."""
        connect_seconds = upstream.table.connect_timeout_seconds
        try:
            request = _request(method, url, [*headers, (b"via", self.via.encode())], body)
            request.extensions["timeout"] = {"connect": connect_seconds}
            response = await self._transport(upstream.tunnel).handle_async_request(request)
        except httpx.ConnectTimeout:
            cause = f"no connection within {connect_seconds:g} s (connect_timeout_seconds)"
        except (httpx.HTTPError, httpx.InvalidURL, OSError) as error:
            cause = cause_of(error)
        else:
            return Reply(upstream, response)
        if upstream.tunnel:
            cause = f"through {upstream.tunnel}: {cause}"
        raise upstream.unreachable(cause)

    def _transport(self, tunnel: Tunnel | None) -> httpx.AsyncBaseTransport:
        if tunnel and tunnel not in self._transports:
            self._transports[tunnel] = httpx_transport(tunnel)
        return self._transports[tunnel]


def httpx_transport(tunnel: Tunnel) -> httpx.AsyncBaseTransport:
    """httpx's own, with a new connection for each request.

    It would keep one whose request the server has not read, and give the rest to the next client.
    """
    limits = httpx.Limits(max_connections=None, max_keepalive_connections=0)
    return httpx.AsyncHTTPTransport(
        verify=tls_context(), limits=limits, proxy=tunnel.proxy, uds=tunnel.socket
    )


def _request(method: str, url: str, given: Headers, body: RequestBody) -> httpx.Request:
    """It has one Host, and at most one statement of the body's length."""
    address = _parse_url(url)
    headers = without(given, b"transfer-encoding")
    if all(name != b"host" for name, _ in headers):
        headers.insert(0, (b"host", address.netloc))
    if not isinstance(body, bytes):
        # httpx sends it in chunks, unless the client has stated its length.
        return httpx.Request(method, address, headers=headers, content=body)

    headers = without(headers, b"content-length")
    if body or method not in ("GET", "HEAD"):
        headers.append((b"content-length", b"%d" % len(body)))
    # With a ready stream, httpx does not go through the headers again and again.
    return httpx.Request(method, address, headers=headers, stream=httpx.ByteStream(body))
