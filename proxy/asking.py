"""Asks a server as a client would, and keeps its reply with the arrival times. For `demo` and `doctor`."""

import asyncio
import time
from dataclasses import dataclass, field

from proxy.config.loading import build
from proxy.config.schema import Upstream
from proxy.core import errors, jsonio
from proxy.core.failure import Failure
from proxy.core.jsonio import Json
from proxy.serving import headers
from proxy.serving.upstream import Connections
from proxy.transcript import Reads

_MAX_BODY_BYTES = 2**24


@dataclass
class Capture:
    status: int | None = None
    server: str = ""
    reads: Reads = field(default_factory=list)
    failure: Failure | None = None  # an error status, or what cut the body short
    content_type: str = ""

    @property
    def body(self) -> bytes:
        return b"".join(data for _, data in self.reads)

    @property
    def is_answer(self) -> bool:
        return self.status is not None and self.status < 300


def upstream_at(url: str, api_key: str = "") -> Upstream:
    return build({"upstreams": {"server": {"url": url, "api_key": api_key}}}).first


async def ask(connections: Connections, upstream: Upstream, path: str, body: Json | None, seconds: float) -> Capture:
    """GET without a body, else POST."""
    capture, started, size = Capture(), time.monotonic(), 0
    method, data = ("GET", b"") if body is None else ("POST", jsonio.write(body))
    url, request_headers = upstream.endpoint.url_for(path), headers.own(upstream, json_body=body is not None)
    try:
        async with asyncio.timeout(seconds):
            with await connections.send(upstream, method, url, request_headers, data) as reply:
                reply.refuse_redirect()
                capture.content_type = reply.headers.get("content-type", "")
                capture.status, capture.server = reply.status, reply.headers.get("server", "")
                reply.decompress()
                patience = None
                while size < _MAX_BODY_BYTES and (piece := await reply.read(patience)):
                    capture.reads.append((time.monotonic() - started, piece))
                    size += len(piece)
                    patience = 1 if piece.rstrip().endswith(b"[DONE]") else None  # some servers never close
    except Failure as failure:
        capture.failure = failure
    except TimeoutError:
        capture.failure = Failure(
            f"the answer took more than {seconds:g} s (--timeout)", "upstream_timeout", 504, broke_off=True
        )
    if capture.status is not None and not capture.is_answer:
        capture.failure = errors.from_response(capture.status, headers.without_secrets(capture.body, upstream))
        capture.reads = []
    return capture
