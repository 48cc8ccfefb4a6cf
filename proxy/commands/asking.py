"""Asks a server as a client would, and keeps its reply with the arrival times. For `demo` and `doctor`."""

import asyncio
import contextlib
import time

from proxy.config.loading import build
from proxy.config.schema import Upstream
from proxy.core import jsonio
from proxy.core.decode import errors
from proxy.core.failure import Failure
from proxy.core.jsonio import Json
from proxy.recording.exchange import Capture
from proxy.serving import headers
from proxy.serving.upstream import Reply, UpstreamClient

_MAX_BODY_BYTES = 2**24


def upstream_at(url: str, api_key: str = "") -> Upstream:
    return build({"upstreams": {"server": {"url": url, "api_key": api_key}}}).first


async def ask(client: UpstreamClient, upstream: Upstream, path: str, body: Json | None, seconds: float) -> Capture:
    """GET without a body, else POST."""
    capture, started, size = Capture(), time.monotonic(), 0
    method, data = ("GET", b"") if body is None else ("POST", jsonio.write(body))
    url, request_headers = upstream.endpoint.url_for(path), headers.own(upstream, json_body=body is not None)
    try:
        async with asyncio.timeout(seconds):
            async with await client.send(upstream, method, url, request_headers, data) as reply:
                capture.content_type = reply.headers.get("content-type", "")
                capture.status, capture.server = reply.status, reply.headers.get("server", "")
                while size < _MAX_BODY_BYTES and (piece := await _read(reply, capture)):
                    capture.reads.append((time.monotonic() - started, piece))
                    size += len(piece)
    except Failure as failure:
        capture.failure = failure
    except TimeoutError:
        capture.failure = Failure(
            f"the answer took more than {seconds:g} s (--timeout)", "upstream_timeout", 504, broke_off=True
        )
    if capture.status is not None and not capture.is_answer:
        capture.failure = upstream.secrets.mask_failure(errors.from_response(capture.status, capture.body))
        capture.reads = []
    return capture


async def _read(reply: Reply, capture: Capture) -> bytes:
    is_done = capture.reads and capture.reads[-1][1].rstrip().endswith(b"[DONE]")
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(1 if is_done else None):  # some servers never close
            return await reply.read()
    return b""
