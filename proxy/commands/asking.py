"""Asks a server as a client would, and keeps the reply and its timing, for `demo` and `doctor`."""

import asyncio
import contextlib
import time

from proxy.config.loading import build
from proxy.config.schema import Upstream
from proxy.core.decode import errors
from proxy.core.model.failure import Failure
from proxy.core.text import jsonio
from proxy.core.text.jsonio import Json
from proxy.recording.exchange import Capture
from proxy.serving.http import header_lists
from proxy.serving.http.upstream import Reply, UpstreamClient

_MAX_BODY_BYTES = 2**24
_SECONDS_AFTER_DONE = 1  # some servers never close the stream


def upstream_at(url: str, api_key: str = "") -> Upstream:
    config = build({"upstreams": {"server": {"url": url, "api_key": api_key}}})
    return config.first


async def ask(
    client: UpstreamClient, upstream: Upstream, path: str, body: Json | None, seconds: float
) -> Capture:
    """GET without a body, else POST. A failure is noted in the result, not raised."""
    capture = Capture()
    started = time.monotonic()
    if body is None:
        method = "GET"
        data = b""
    else:
        method = "POST"
        data = jsonio.write(body)
    url = upstream.endpoint.url_for(path)
    request_headers = header_lists.own(upstream, json_body=body is not None)

    try:
        async with asyncio.timeout(seconds):
            async with await client.send(upstream, method, url, request_headers, data) as reply:
                await _read_reply(reply, capture, started)
    except Failure as failure:
        capture.failure = failure
    except TimeoutError:
        message = f"the answer took more than {seconds:g} s (--timeout)"
        capture.failure = Failure(message, "upstream_timeout", 504, broke_off=True)

    if capture.status is not None and not capture.is_answer:
        refusal = errors.from_response(capture.status, capture.body)
        capture.failure = refusal.masked(upstream.secrets)
        capture.reads = []
    return capture


async def _read_reply(reply: Reply, capture: Capture, started: float) -> None:
    capture.status = reply.status
    capture.server = reply.headers.get("server", "")
    capture.content_type = reply.headers.get("content-type", "")
    size = 0
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(None) as after_done:
            async for piece in reply.parts():
                capture.reads.append((time.monotonic() - started, piece))
                size += len(piece)
                if size > _MAX_BODY_BYTES:
                    break
                if piece.rstrip().endswith(b"[DONE]"):
                    now = asyncio.get_running_loop().time()
                    after_done.reschedule(now + _SECONDS_AFTER_DONE)
