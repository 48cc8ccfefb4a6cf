"""The transport for `httpx.Client`."""

import contextlib
import time
from collections import deque
from collections.abc import Iterator
from typing import Unpack, cast

import httpx

from proxy.core.model.failure import Failure
from proxy.core.model.upstream_call import UpstreamCall
from proxy.core.servers import tokenize
from proxy.core.session.events import Ask, BreakOff, Event, Finish, Respond, Send, Tokenize
from proxy.core.session.states import AFTER_THE_REPLY, SessionState
from proxy.transports.adapter import HttpxAdapter, api_of, is_from_httpx2, refusal
from proxy.transports.read_ahead import ReadAhead
from proxy.transports.settings import DEFAULT_LIMITS, TransportSettings, TransportState


class Transport(httpx.BaseTransport):
    """Repairs the requests for answers of an `httpx.Client`. Others pass through.

    `transport` makes the calls; the default is httpx's own. The keywords are those of an upstream's
    table in the config. A wrong one raises `ConfigError`.
    """

    def __init__(
        self, transport: httpx.BaseTransport | None = None, **settings: Unpack[TransportSettings]
    ) -> None:
        if not isinstance(transport, httpx.BaseTransport | None):
            raise TypeError(f"expected an httpx.BaseTransport, not {type(transport).__name__}")
        self._state = TransportState(settings, wraps_a_transport=transport is not None)
        tunnel = self._state.tunnel
        self._inner = transport or httpx.HTTPTransport(
            limits=DEFAULT_LIMITS, proxy=tunnel.proxy, uds=tunnel.socket
        )

    def handle_request(self, request: httpx.Request) -> httpx.Response:
        if is_from_httpx2(request):
            from proxy.transports import for_httpx2

            return cast(httpx.Response, for_httpx2.handle(self, request))
        api = api_of(request)
        if api is None:
            return self._inner.handle_request(request)
        request.read()
        try:
            adapter = HttpxAdapter(self._state, api, request)
        except Failure as failure:
            return refusal(api, failure)
        return _BlockingDriver(self._state, self._inner, adapter).respond()

    def close(self) -> None:
        self._inner.close()


class _BlockingDriver(httpx.SyncByteStream):
    """Runs a session as far as the caller reads. It is the stream of the caller's response."""

    def __init__(
        self, state: TransportState, inner: httpx.BaseTransport, adapter: HttpxAdapter
    ) -> None:
        self._state = state
        self._inner = inner
        self._adapter = adapter
        self._session = adapter.session
        self._events: deque[Event] = deque()
        self._has_finished = False
        self._reply: ReadAhead | None = None

    def respond(self) -> httpx.Response:
        try:
            self._events.extend(self._session.start(time.monotonic()))
            head = self._next_output()
            assert isinstance(head, Respond)
            return self._adapter.response_for(head, self)
        except BaseException:
            self.close()
            raise

    def __iter__(self) -> Iterator[bytes]:
        try:
            # The SDKs stop at the end marker, and then iterate again to drain the response.
            while not self._has_finished:
                match self._next_output():
                    case Send(data):
                        yield data
                    case Finish(data):
                        self._has_finished = True
                        yield data
                    case BreakOff():
                        raise self._adapter.error_for_cut()
        finally:
            self.close()

    def close(self) -> None:
        self._drop_reply()
        self._adapter.close(time.monotonic())

    def __del__(self) -> None:
        """A response that is dropped unread must not leave its thread behind."""
        self._drop_reply()

    def _next_output(self) -> Event:
        """Carry out the session's events, until one is for the caller."""
        while True:
            if not self._events:
                self._events.extend(self._next_input())
                continue
            match self._events.popleft():
                case Ask(_, call):
                    self._events.extend(self._ask(call))
                case Tokenize() as wanted:
                    tokens = self._tokens(wanted)
                    self._events.extend(self._session.receive_tokens(tokens, time.monotonic()))
                case output:
                    return output

    def _next_input(self) -> list[Event]:
        session = self._session
        if session.state is SessionState.DONE:
            raise httpx.StreamClosed
        reply = self._reply
        if reply is None or session.state in AFTER_THE_REPLY:
            self._drop_reply()
            time.sleep(self._adapter.seconds_left)
            return session.tick(time.monotonic())
        try:
            data = reply.read(self._adapter.seconds_left)
        except httpx.RequestError as error:
            return self._adapter.receive_error(error, time.monotonic())
        if data is None:
            return session.tick(time.monotonic())
        if not data:
            return session.receive_end(None, time.monotonic())
        return session.receive_body(data, time.monotonic())

    def _ask(self, call: UpstreamCall) -> list[Event]:
        self._drop_reply()
        request = self._adapter.request_for(call, self._adapter.seconds_left)
        try:
            response = self._inner.handle_request(request)
        except httpx.RequestError as error:
            return self._adapter.receive_error(error, time.monotonic())
        self._reply = ReadAhead(response)
        return self._adapter.receive_head(response, time.monotonic())

    def _tokens(self, wanted: Tokenize) -> list[bytes] | None:
        if wanted.tokenizer != "upstream":
            return self._state.tokenizers.tokens(wanted)
        call = tokenize.tokenize_call(wanted.text, wanted.model)
        try:
            response = self._inner.handle_request(self._adapter.request_for(call, wanted.seconds))
            with contextlib.closing(response):
                return tokenize.read_tokens(response.read())
        except httpx.RequestError:
            return None

    def _drop_reply(self) -> None:
        """Closing a reply before its end tells the server to stop generating."""
        reply = self._reply
        self._reply = None
        if reply:
            reply.close(self._adapter.is_answer_whole)
