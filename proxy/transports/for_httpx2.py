"""Lets the transports serve a client from httpx2, on which Anthropic's SDK is built.

The two libraries have the same classes, but neither takes the other's. This module is imported
only when such a client asks, so httpx2 need not be installed.
"""

import contextlib
from collections.abc import AsyncIterator, Iterator
from typing import Any

import httpx
import httpx2


def handle(transport: httpx.BaseTransport, request: Any) -> Any:
    with _errors_of_httpx2():
        response = transport.handle_request(_httpx_request(request, request.read()))
    return _httpx2_response(response)


async def handle_async(transport: httpx.AsyncBaseTransport, request: Any) -> Any:
    body = await request.aread()
    with _errors_of_httpx2():
        response = await transport.handle_async_request(_httpx_request(request, body))
    return _httpx2_response(response)


def _httpx_request(request: httpx2.Request, body: bytes) -> httpx.Request:
    converted = httpx.Request(
        request.method,
        str(request.url),
        headers=request.headers.raw,
        stream=httpx.ByteStream(body),  # `content` would add headers
        extensions=request.extensions,
    )
    converted.read()
    return converted


def _httpx2_response(response: httpx.Response) -> httpx2.Response:
    return httpx2.Response(
        response.status_code,
        headers=response.headers.raw,
        stream=_Httpx2Stream(response.stream),
        extensions=response.extensions,
    )


class _Httpx2Stream(httpx2.SyncByteStream, httpx2.AsyncByteStream):
    def __init__(self, stream: Any) -> None:
        self._stream = stream

    def __iter__(self) -> Iterator[bytes]:
        with _errors_of_httpx2():
            yield from self._stream

    async def __aiter__(self) -> AsyncIterator[bytes]:
        with _errors_of_httpx2():
            async for data in self._stream:
                yield data

    def close(self) -> None:
        self._stream.close()

    async def aclose(self) -> None:
        await self._stream.aclose()


@contextlib.contextmanager
def _errors_of_httpx2() -> Iterator[None]:
    try:
        yield
    except httpx.RequestError as error:
        kind = getattr(httpx2, type(error).__name__, httpx2.RequestError)
        raise kind(str(error)) from error
