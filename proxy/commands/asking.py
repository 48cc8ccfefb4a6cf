"""Asks a server as a client would, and keeps its reply with the arrival times. For `demo` and `doctor`."""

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
from proxy.serving.http.upstream import UpstreamClient
from proxy.serving.routes import headers

_MAX_BODY_BYTES = 2**24


def upstream_at(url: str, api_key: str = "") -> Upstream:
    return build({"upstreams": {"server": {"url": url, "api_key": api_key}}}).first


async def ask(
    client: UpstreamClient, upstream: Upstream, path: str, body: Json | None, seconds: float
) -> Capture:
    """GET without a body, else POST."""
    capture, started, size = Capture(), time.monotonic(), 0
    method, data = ("GET", b"") if body is None else ("POST", jsonio.write(body))
    url, request_headers = (
        upstream.endpoint.url_for(path),
        headers.own(upstream, json_body=body is not None),
    )
    try:
        async with asyncio.timeout(seconds):
            async with await client.send(upstream, method, url, request_headers, data) as reply:
                capture.content_type = reply.headers.get("content-type", "")
                capture.status, capture.server = reply.status, reply.headers.get("server", "")
                with contextlib.suppress(TimeoutError):
                    async with asyncio.timeout(None) as after_done:
                        async for piece in reply.parts():
                            capture.reads.append((time.monotonic() - started, piece))
                            if (size := size + len(piece)) > _MAX_BODY_BYTES:
                                break
                            if piece.rstrip().endswith(b"[DONE]"):  # some servers never close
                                after_done.reschedule(asyncio.get_running_loop().time() + 1)
    except Failure as failure:
        capture.failure = failure
    except TimeoutError:
        capture.failure = Failure(
            f"the answer took more than {seconds:g} s (--timeout)",
            "upstream_timeout",
            504,
            broke_off=True,
        )
    if capture.status is not None and not capture.is_answer:
        refusal = errors.from_response(capture.status, capture.body)
        capture.failure = refusal.masked(upstream.secrets)
        capture.reads = []
    return capture
