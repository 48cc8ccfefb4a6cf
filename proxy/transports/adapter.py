"""Stands between one httpx request and its session. It does no I/O, so both transports use it."""

import logging
import secrets
import time
from collections.abc import Iterator

import httpx

from proxy.config.endpoint import SECRET_NAME
from proxy.core.clients import CLIENT_APIS
from proxy.core.clients.base import ClientApi, ClientRequest
from proxy.core.decode.inflate import Inflater
from proxy.core.model.failure import Failure, bad_request, over_limit
from proxy.core.model.limits import Limits
from proxy.core.model.upstream_call import Purpose, UpstreamCall
from proxy.core.session.cost import HEAVY
from proxy.core.session.events import Event, Respond
from proxy.core.session.report import Report
from proxy.core.session.session import open_session
from proxy.core.session.states import AFTER_THE_REPLY, SessionState
from proxy.serving.http import header_lists
from proxy.serving.http.causes import cause_of
from proxy.serving.http.header_lists import Headers
from proxy.serving.telemetry.log import RequestLog
from proxy.transports.settings import TransportState

_SHORTEST_TIMEOUT_SECONDS = 0.001  # to a socket, zero would mean something else


def is_from_httpx2(request: object) -> bool:
    return not isinstance(request, httpx.Request)


def api_of(request: httpx.Request) -> ClientApi | None:
    """None for a request that is to pass through."""
    if request.method != "POST":
        return None
    path = request.url.path.rstrip("/")
    for api in CLIENT_APIS:
        if path.endswith(api.endpoint):
            return api
    return None


def refusal(api: ClientApi, failure: Failure) -> httpx.Response:
    headers = {"content-type": "application/json"}
    return httpx.Response(failure.status, headers=headers, content=api.error_body(failure))


class HttpxAdapter:
    """Makes httpx requests of a session's calls, and inputs of httpx's responses and errors."""

    def __init__(self, state: TransportState, api: ClientApi, request: httpx.Request) -> None:
        """The request's body has been read. Raises a `Failure` if no server could take it."""
        self.is_closed = False
        self._state = state
        self._original = request
        self._request = _client_request(state, api, request)
        self._upstream = state.upstream_at(_base_url(request.url, api), self._request.model)
        self._reply_status = 0
        self._reply_headers: Headers = []
        self._reply_extensions: dict[str, object] = {}
        self._error: httpx.RequestError | None = None  # that has ended the latest attempt

        seed = self._request.seed
        self.report = Report(seed, request.method, request.url.path, time.monotonic())
        self.report.model = self._request.model
        # The caller gets each failure itself, so the log need not warn of it.
        self._log = RequestLog(seed, failure_level=logging.INFO)
        self.session = open_session(
            self._request, [self._upstream], state.memory, self.report, [self._log]
        )

    @property
    def seconds_left(self) -> float:
        """Until the session wants a tick."""
        return max(self.session.deadline - time.monotonic(), _SHORTEST_TIMEOUT_SECONDS)

    @property
    def is_answer_whole(self) -> bool:
        """Then the rest of the reply is no more than its end."""
        return self.session.state in AFTER_THE_REPLY or self.report.outcome == "ok"

    @property
    def cost_of_close(self) -> int:
        if self._state.store.needs_trim(self._state.limits, time.monotonic()):
            return HEAVY
        return self.session.cost_of_cancel

    def request_for(self, call: UpstreamCall, seconds: float) -> httpx.Request:
        """`seconds` caps the caller's own timeout for each read."""
        original = self._original
        is_forwarded = call.purpose is Purpose.FORWARD
        own_headers = header_lists.own(self._upstream, json_body=not is_forwarded)
        dropped = [name for name, _ in own_headers]
        dropped += [b"content-length", b"transfer-encoding"]
        headers = header_lists.lowered(original.headers.raw)
        if not is_forwarded:
            dropped += header_lists.OF_THE_BODY
            headers = self._request.api.chat_headers(headers)
        headers = header_lists.without(headers, *dropped)

        timeouts = dict(original.extensions.get("timeout", {}))
        timeouts["read"] = min(timeouts.get("read") or seconds, seconds)
        if self._state.connect_seconds:
            timeouts["connect"] = self._state.connect_seconds
        return httpx.Request(
            "GET" if call.purpose is Purpose.LOOKUP else "POST",
            self._url_for(call),
            headers=headers + own_headers,
            content=call.body,
            extensions={**original.extensions, "timeout": timeouts},
        )

    def receive_head(self, response: httpx.Response, now: float) -> list[Event]:
        headers = header_lists.lowered(response.headers.raw)
        dropped = header_lists.hop_by_hop(headers)
        if "content-encoding" in response.headers:  # httpx undoes it, as it is read
            dropped.update([b"content-encoding", b"content-length"])
        self._error = None
        self._reply_status = response.status_code
        self._reply_headers = header_lists.without(headers, *dropped)
        self._reply_extensions = {}
        if "http_version" in response.extensions:
            self._reply_extensions["http_version"] = response.extensions["http_version"]
        by_name = header_lists.as_text(self._reply_headers)
        return self.session.receive_head(response.status_code, by_name, now)

    def receive_error(self, error: httpx.RequestError, now: float) -> list[Event]:
        self._error = error
        if self.session.state is SessionState.ASKING:
            self._reply_status = 0
        return self.session.receive_end(self._failure_for(error), now)

    def response_for(
        self, head: Respond, stream: httpx.SyncByteStream | httpx.AsyncByteStream
    ) -> httpx.Response:
        """If the connection has failed before any answer, this raises httpx's own error."""
        # A server's own error, and the part of an answer that has come, tell the caller more.
        has_more_to_tell = self.report.has_answered or self._reply_status >= 400
        if self._error and head.status >= 400 and not has_more_to_tell:
            raise self._error
        self.report.status = head.status
        headers = header_lists.with_body(self._reply_headers, head.content_type, head.length)
        return httpx.Response(
            head.status, headers=headers, stream=stream, extensions=self._reply_extensions
        )

    def error_for_cut(self) -> httpx.RequestError:
        """For a reply that was being passed on as it is."""
        return self._error or httpx.ReadError(self.report.error)

    def close(self, now: float) -> None:
        if self.is_closed:
            return
        self.is_closed = True
        self.session.cancel(now)
        self._log.finished(self.report)
        if self._state.store.needs_trim(self._state.limits, now):
            self._state.store.trim(self._state.limits, now)

    def _url_for(self, call: UpstreamCall) -> httpx.URL:
        url = self._original.url
        is_same_route = call.path is None and self._request.api.own_route is None
        if is_same_route or call.purpose is Purpose.FORWARD:
            return url
        path = call.path or self._request.chat_path
        query = self._request.api.chat_query(url.query.decode("ascii"))
        return httpx.URL(self._upstream.endpoint.url_for(path, query))

    def _failure_for(self, error: httpx.RequestError) -> Failure:
        if isinstance(error, httpx.DecodingError):
            return self._upstream.unreadable(str(error))
        if isinstance(error, httpx.ReadTimeout):
            message = f"{self._upstream} timed out (the client's timeout, or idle_timeout_seconds)"
            return Failure(message, "upstream_timeout", 504, broke_off=True)
        if isinstance(error, httpx.ConnectError | httpx.ConnectTimeout | httpx.ProxyError):
            return self._upstream.unreachable(cause_of(error))
        return self._upstream.broke_off()


def _client_request(state: TransportState, api: ClientApi, request: httpx.Request) -> ClientRequest:
    if len(request.content) > state.limits.max_request_bytes:
        raise over_limit("the request body", state.limits, "max_request_bytes", 413)
    client = ClientRequest(
        api,
        request.url.path,
        request.content,
        state.limits,
        seed=secrets.token_hex(8),
        created=int(time.time()),
        store=state.store,
        owner=_keys_of(request),
    )
    encoding = request.headers.get("content-encoding")
    if encoding:
        client.compressed_body = request.content
        client.body = b"".join(_inflated(request.content, encoding, state.limits))
    client.read(time.monotonic())
    return client


def _inflated(body: bytes, encoding: str, limits: Limits) -> Iterator[bytes]:
    size = 0
    try:
        inflater = Inflater.for_encoding(encoding)
        for piece in inflater.feed(body) if inflater else [body]:
            size += len(piece)
            if size > limits.max_request_bytes:
                raise over_limit("the request body", limits, "max_request_bytes", 413)
            yield piece
    except ValueError as error:
        raise bad_request(f"cannot read the request body: {error}") from None


def _keys_of(request: httpx.Request) -> bytes:
    """A program may send its users' requests through one transport, each with that user's key."""
    keys = [request.headers.get(name) for name in header_lists.KEY_HEADERS]
    for name, value in request.url.params.multi_items():
        if SECRET_NAME.search(name):
            keys.append(value)
    return repr(keys).encode()


def _base_url(url: httpx.URL, api: ClientApi) -> httpx.URL:
    """Without the parts that may hold a key."""
    path, _, _ = url.raw_path.partition(b"?")
    below_version = api.endpoint.removeprefix("/v1")
    base_path = path.rstrip(b"/").removesuffix(below_version.encode())
    return httpx.URL(scheme=url.scheme, host=url.host, port=url.port, raw_path=base_path or b"/")
