"""The transport for `httpx.AsyncClient`."""

import asyncio
import contextlib
import functools
import time
from collections import deque
from collections.abc import AsyncIterator, Callable
from typing import Any, Unpack, cast

import httpx

from proxy.core.model.failure import Failure
from proxy.core.model.upstream_call import UpstreamCall
from proxy.core.servers import tokenize
from proxy.core.session.cost import cost_of_json
from proxy.core.session.events import Ask, BreakOff, Event, Finish, Respond, Send, Tokenize
from proxy.core.session.pacing import TIMER_RESOLUTION
from proxy.core.session.states import AFTER_THE_REPLY, SessionState
from proxy.serving.http import workers
from proxy.serving.http.alarm import Alarm
from proxy.serving.http.body import IteratedBody
from proxy.transports.adapter import HttpxAdapter, api_of, is_from_httpx2, refusal
from proxy.transports.settings import DEFAULT_LIMITS, TransportSettings, TransportState


class AsyncTransport(httpx.AsyncBaseTransport):
    """Repairs the requests for answers of an `httpx.AsyncClient`. Others pass through.

    `transport` makes the calls; the default is httpx's own. The keywords are those of an upstream's
    table in the config. A wrong one raises `ConfigError`. It runs on asyncio.
    """

    def __init__(
        self,
        transport: httpx.AsyncBaseTransport | None = None,
        **settings: Unpack[TransportSettings],
    ) -> None:
        if not isinstance(transport, httpx.AsyncBaseTransport | None):
            raise TypeError(f"expected an httpx.AsyncBaseTransport, not {type(transport).__name__}")
        self._state = TransportState(settings, wraps_a_transport=transport is not None)
        tunnel = self._state.tunnel
        self._inner = transport or httpx.AsyncHTTPTransport(
            limits=DEFAULT_LIMITS, proxy=tunnel.proxy, uds=tunnel.socket
        )

    async def handle_async_request(self, request: httpx.Request) -> httpx.Response:
        if is_from_httpx2(request):
            from proxy.transports import for_httpx2

            return cast(httpx.Response, await for_httpx2.handle_async(self, request))
        api = api_of(request)
        if api is None:
            return await self._inner.handle_async_request(request)
        cost = cost_of_json(len(await request.aread()))
        try:
            adapter = await workers.run(cost, HttpxAdapter, self._state, api, request)
        except Failure as failure:
            return refusal(api, failure)
        return await _AsyncDriver(self._state, self._inner, adapter).respond()

    async def aclose(self) -> None:
        await self._inner.aclose()


class _AsyncDriver(httpx.AsyncByteStream):
    """Runs a session as far as the caller reads. It is the stream of the caller's response."""

    def __init__(
        self, state: TransportState, inner: httpx.AsyncBaseTransport, adapter: HttpxAdapter
    ) -> None:
        self._state = state
        self._inner = inner
        self._adapter = adapter
        self._session = adapter.session
        self._events: deque[Event] = deque()
        self._has_finished = False
        self._alarm = Alarm()
        self._response: httpx.Response | None = None
        self._body: IteratedBody | None = None  # of that response

    async def respond(self) -> httpx.Response:
        try:
            await self._tell(self._session.start)
            head = await self._next_output()
            assert isinstance(head, Respond)
            return self._adapter.response_for(head, self)
        except BaseException:
            await self.aclose()
            raise

    async def __aiter__(self) -> AsyncIterator[bytes]:
        try:
            # The SDKs stop at the end marker, and then iterate again to drain the response.
            while not self._has_finished:
                match await self._next_output():
                    case Send(data):
                        yield data
                    case Finish(data):
                        self._has_finished = True
                        yield data
                    case BreakOff():
                        raise self._adapter.error_for_cut()
        finally:
            await self.aclose()

    async def aclose(self) -> None:
        self._alarm.ring()  # another task may be reading
        self._alarm.close()
        await self._drop_reply()
        await workers.run(self._adapter.cost_of_close, self._adapter.close, time.monotonic())

    async def _tell(self, step: Callable[..., list[Event]], *given: Any, size: int = 0) -> None:
        step = functools.partial(step, *given, time.monotonic())
        self._events.extend(await workers.run(self._session.cost + size, step))

    async def _next_output(self) -> Event:
        """Carry out the session's events, until one is for the caller."""
        while True:
            if not self._events:
                await self._give_next_input()
                continue
            match self._events.popleft():
                case Ask(_, call):
                    await self._ask(call)
                case Tokenize() as wanted:
                    await self._tell(self._session.receive_tokens, await self._tokens(wanted))
                case output:
                    return output

    async def _give_next_input(self) -> None:
        session = self._session
        if self._adapter.is_closed or session.state is SessionState.DONE:
            raise httpx.StreamClosed
        if session.state in AFTER_THE_REPLY:
            await self._drop_reply()
        try:
            data = self._body.read_nowait() if self._body else None
        except httpx.RequestError as error:
            await self._tell(self._adapter.receive_error, error)
            return
        if data:
            await self._tell(session.receive_body, data, size=len(data))
        elif data is not None:
            await self._tell(session.receive_end, None)
        elif self._adapter.seconds_left <= TIMER_RESOLUTION:
            await self._tell(session.tick)
        else:
            await self._alarm.sleep(session.deadline)

    async def _ask(self, call: UpstreamCall) -> None:
        await self._drop_reply()
        request = self._adapter.request_for(call, self._adapter.seconds_left)
        try:
            self._response = await self._inner.handle_async_request(request)
        except httpx.RequestError as error:
            await self._tell(self._adapter.receive_error, error)
            return
        self._body = IteratedBody(self._response.aiter_bytes())
        self._body.on_readable = self._alarm.ring
        await self._tell(self._adapter.receive_head, self._response)

    async def _tokens(self, wanted: Tokenize) -> list[bytes] | None:
        if wanted.tokenizer != "upstream":
            return await workers.in_thread(self._state.tokenizers.tokens, wanted)
        call = tokenize.tokenize_call(wanted.text, wanted.model)
        request = self._adapter.request_for(call, wanted.seconds)
        try:
            async with asyncio.timeout(wanted.seconds):
                response = await self._inner.handle_async_request(request)
                async with contextlib.aclosing(response):
                    return tokenize.read_tokens(await response.aread())
        except (httpx.RequestError, TimeoutError):
            return None

    async def _drop_reply(self) -> None:
        """Closing a reply before its end tells the server to stop generating."""
        response = self._response
        body = self._body
        self._response = None
        self._body = None
        if response is None or body is None:
            return
        try:
            if self._adapter.is_answer_whole:
                await body.wait_for_end()
        finally:
            await body.aclose()
            await response.aclose()
