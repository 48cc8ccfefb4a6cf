"""Drives a session on real sockets: carries out its events, and brings it the next input."""

import asyncio
import functools
import time
from collections import deque
from collections.abc import Callable
from typing import Any

from proxy.config.schema import Upstream
from proxy.core.model.failure import Failure, internal_error
from proxy.core.model.upstream_call import UpstreamCall
from proxy.core.servers import tokenize
from proxy.core.session.events import Ask, Event, Finish, Respond, Send, Tokenize
from proxy.core.session.pacing import TIMER_RESOLUTION
from proxy.core.session.report import Disconnect
from proxy.core.session.session import Session
from proxy.core.session.states import AFTER_THE_REPLY, SessionState
from proxy.serving.http import workers
from proxy.serving.http.alarm import Alarm
from proxy.serving.http.header_lists import Headers, with_body
from proxy.serving.http.upstream import Reply
from proxy.serving.routes import headers
from proxy.serving.routes.caller import Caller
from proxy.serving.routes.context import RequestContext
from proxy.serving.telemetry.log import log

_MAX_FORWARDED_BYTES = 2**15  # of one read, in the socket's own callback


class Relay:
    """Runs one session between a client's connection and its upstreams."""

    def __init__(self, context: RequestContext, session: Session, caller: Caller) -> None:
        self._context = context
        self._session = session
        self._caller = caller
        self._drain = context.services.drain
        self._alarm = Alarm()
        self._events: deque[Event] = deque()
        self._upstream = context.config.first
        self._asking: asyncio.Task[Reply | Failure] | None = None
        self._reply: Reply | None = None
        self._reply_headers: Headers = []
        self._unread = b""  # of the reply: what the fast path has left
        self._client_left = False

    async def run(self) -> None:
        watching = asyncio.create_task(self._watch_client())
        self._drain.alarms.add(self._alarm)
        try:
            await self._loop()
        finally:
            watching.cancel()
            self._drain.alarms.discard(self._alarm)
            self._alarm.close()
            await self._drop_reply()
            await workers.run(self._session.cost_of_cancel, self._session.cancel, time.monotonic())

    async def _loop(self) -> None:
        await self._tell(self._session.start)
        while not self._client_left:
            while self._events:
                await self._carry_out(self._events.popleft())
            if self._session.state is SessionState.DONE:
                return
            try:
                await self._give_next_input()
            except Failure as failure:
                await self._tell(self._session.receive_end, failure.detached())

    async def _tell(self, step: Callable[..., list[Event]], *given: Any, size: int = 0) -> None:
        step = functools.partial(step, *given, time.monotonic())
        self._events.extend(await workers.run(self._session.cost + size, step))

    # Inputs

    async def _give_next_input(self) -> None:
        session = self._session
        if self._drain.is_over:
            await self._tell(session.abort, _shutting_down())
            return
        if self._asking and self._asking.done():
            await self._take_reply(self._asking.result())
            return
        if self._reply and session.state in AFTER_THE_REPLY:
            await self._drop_reply()

        data = self._read_nowait()
        if data:
            await self._tell(session.receive_body, data, size=len(data))
        elif data is not None:
            await self._tell(session.receive_end, None)
        elif session.deadline <= time.monotonic() + TIMER_RESOLUTION:
            await self._tell(session.tick)
        else:
            await self._sleep()

    async def _take_reply(self, reply: Reply | Failure) -> None:
        session = self._session
        self._asking = None
        if isinstance(reply, Failure):
            await self._tell(session.receive_end, reply)
            return
        self._reply = reply
        self._reply_headers = headers.to_client(self._context, self._upstream, reply)
        had_responded = session.has_responded
        await self._tell(session.receive_head, reply.status, reply.headers)
        if session.state is SessionState.PASSING and not had_responded:
            reply.keep_encoding()

    def _read_nowait(self) -> bytes | None:
        """None if nothing has come, and no bytes at the clean end of the reply."""
        if self._reply is None:
            return None
        unread = self._unread
        self._unread = b""
        return unread or self._reply.read_nowait()

    async def _sleep(self) -> None:
        """Until there may be something to do."""
        reply = self._reply
        if reply is None:
            await self._alarm.sleep(self._session.deadline)
            return
        reply.body.on_readable = self._alarm.ring
        if self._context.writer.has_socket and not reply.is_compressed:
            reply.body.on_readable = self._token_forwarder(reply)
        await self._alarm.sleep(self._session.deadline)
        reply.body.on_readable = self._alarm.ring

    def _token_forwarder(self, reply: Reply) -> Callable[[], None]:
        """A shortcut: tokens on the fast path go from socket to socket, and wake no task."""
        body = reply.body
        session = self._session
        writer = self._context.writer
        ring = self._alarm.ring

        def forward() -> None:
            if 0 < body.size < _MAX_FORWARDED_BYTES and writer.can_write_now():
                skipped = session.skip_rules(body.read_nowait() or b"", time.monotonic())
                if skipped.output:
                    writer.write_now(skipped.output)
                if not skipped.rest and not body.has_ended:
                    return
                self._unread = skipped.rest
            body.on_readable = ring
            ring()

        return forward

    async def _watch_client(self) -> None:
        await self._context.wait_for_disconnect()
        self._client_left = True
        self._alarm.ring()

    # Events

    async def _carry_out(self, event: Event) -> None:
        """`BreakOff` needs nothing: a server drops the connection of an unfinished response."""
        writer = self._context.writer
        match event:
            case Send(data):
                await writer.write(data)
            case Ask(name, call):
                await self._begin_call(self._caller.upstreams[name], call)
            case Tokenize():
                await self._tell(self._session.receive_tokens, await self._tokens(event))
            case Respond(status, content_type, length):
                response_headers = with_body(self._reply_headers, content_type, length)
                await writer.start(status, response_headers)
            case Finish(data):
                await writer.close(data)
                if self._client_left:  # while the write waited for it to read
                    self._context.report.disconnect = Disconnect.BY_CLIENT

    async def _begin_call(self, upstream: Upstream, call: UpstreamCall) -> None:
        await self._drop_reply()
        if upstream is not self._upstream:
            self._upstream = upstream
            self._reply_headers = []
        self._asking = asyncio.create_task(self._call(call))
        self._asking.add_done_callback(self._alarm.ring)

    async def _call(self, call: UpstreamCall) -> Reply | Failure:
        """A failure is returned, since a task that nobody awaits must not raise."""
        try:
            return await self._caller.send(self._upstream, call)
        except Failure as failure:
            return failure.detached()
        except Exception as error:
            log.error("a request failed inside the proxy", exc_info=error)
            return internal_error()

    async def _tokens(self, wanted: Tokenize) -> list[bytes] | None:
        """None if that fails or is slow."""
        try:
            async with asyncio.timeout(wanted.seconds):
                if wanted.tokenizer != "upstream":
                    return await workers.in_thread(self._context.services.tokenizers.tokens, wanted)
                call = tokenize.tokenize_call(wanted.text, wanted.model)
                async with await self._caller.send(self._upstream, call) as reply:
                    return tokenize.read_tokens(await reply.read_up_to(tokenize.MAX_REPLY_BYTES))
        except (TimeoutError, Failure):
            return None

    async def _drop_reply(self) -> None:
        """Closing a reply before its end tells the server to stop generating."""
        reply = self._reply
        asking = self._asking
        self._reply = None
        self._asking = None
        self._unread = b""
        if asking and not asking.cancel():
            result = asking.result()
            if isinstance(result, Reply):
                reply = result
        if reply is None:
            return
        if self._session.state in AFTER_THE_REPLY or self._context.report.outcome == "ok":
            reply.body.linger()
        await reply.close()


def _shutting_down() -> Failure:
    return Failure("ssefix is shutting down", "shutting_down", 503, "server_error", broke_off=True)
