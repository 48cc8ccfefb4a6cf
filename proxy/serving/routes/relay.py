"""Runs a session on real sockets: it carries out the session's events, and brings it the next input."""

import asyncio
import functools
import time
from collections.abc import Callable
from typing import Any, TypeVar

from proxy.core.model.failure import Failure, internal_error
from proxy.core.model.upstream_call import UpstreamCall
from proxy.core.session.pacing import TIMER_RESOLUTION
from proxy.core.session.session import (
    AFTER_THE_REPLY,
    Ask,
    Done,
    Event,
    Respond,
    Session,
    SessionState,
    Tokenize,
)
from proxy.serving.http import workers
from proxy.serving.http.alarm import Alarm
from proxy.serving.http.upstream import Caller, Headers, Reply
from proxy.serving.routes import headers
from proxy.serving.routes.context import RequestContext
from proxy.serving.telemetry.log import log

T = TypeVar("T")

_MAX_FORWARDED_BYTES = 2**15  # of one read, in the socket's own callback


class Reroute(Exception):
    """Raised by a call whose reply the client is not to get: the upstream has no such route, or has this failure."""

    def __init__(self, failure: Failure | None) -> None:
        self.failure = failure


class Relay:
    def __init__(self, context: RequestContext, session: Session, call: Caller) -> None:
        self._context, self._session, self._call = context, session, call
        self._drain = context.services.drain
        self._alarm = Alarm()
        self._upstream = context.config.first
        self._asking: asyncio.Task[Reply | Failure | Reroute] | None = None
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
            await self._tell(self._session.cancel)

    async def _loop(self) -> None:
        events = await self._tell(self._session.start)
        while not self._client_left:
            for event in events:
                await self._carry_out(event, events)
            if self._session.state is SessionState.DONE:
                return
            try:
                events = await self._next_input()
            except Failure as failure:
                events = await self._tell(self._session.receive_end, failure.detached())

    async def _next_input(self) -> list[Event]:
        session = self._session
        if self._drain.is_over:
            return await self._tell(session.abort, _shutting_down())
        if self._asking and self._asking.done():
            return await self._take_reply(self._asking.result())
        if self._reply and session.state in AFTER_THE_REPLY:
            await self._drop_reply()
        if self._reply and (data := self._read(self._reply)) is not None:
            if not data:
                return await self._tell(session.receive_end, None)
            result = await self._tell(session.receive_body, data, size=len(data))
            return [result] if isinstance(result, bytes) else result
        if session.deadline <= time.monotonic() + TIMER_RESOLUTION:
            return await self._tell(session.tick)
        await self._sleep()
        return []

    def _read(self, reply: Reply) -> bytes | None:
        unread = self._unread
        self._unread = b""
        return unread or reply.read_nowait()

    async def _sleep(self) -> None:
        """Until there is something to do. Meanwhile tokens go from socket to socket, and wake no task."""
        session, writer, ring = self._session, self._context.writer, self._alarm.ring
        if self._reply is None:
            await self._alarm.sleep(session.deadline)
            return
        body = self._reply.body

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

        body.on_readable = ring if self._reply.encoding else forward
        await self._alarm.sleep(session.deadline)
        body.on_readable = ring

    async def _tell(self, give: Callable[..., T], *given: Any, size: int = 0) -> T:
        step = functools.partial(give, *given, time.monotonic())
        return await workers.run(self._session.load + size, step)

    async def _carry_out(self, event: Event, events: list[Event]) -> None:
        context = self._context
        match event:
            case bytes():
                await context.writer.write(event)
            case Ask(name, call):
                await self._drop_reply()
                if name != self._upstream.name:
                    self._upstream, self._reply_headers = context.config.upstreams[name], []
                self._asking = asyncio.create_task(self._ask(call))
                self._asking.add_done_callback(self._alarm.ring)
            case Tokenize(lump, model):
                tokens = await context.services.tokenizers.tokens(
                    lump, model, self._upstream, self._call
                )
                events += await self._tell(self._session.receive_tokens, tokens)
            case Respond(status, content_type, length):
                await context.writer.start(
                    status, headers.with_body(self._reply_headers, content_type, length)
                )
            case Done(data) if data is not None:
                await context.writer.close(data)
                if self._client_left:  # while the write waited for it to read
                    context.report.outcome = "client_left"

    async def _take_reply(self, reply: Reply | Failure | Reroute) -> list[Event]:
        session, self._asking = self._session, None
        if isinstance(reply, Reroute):
            raise Reroute(reply.failure)
        if isinstance(reply, Failure):
            return await self._tell(session.receive_end, reply)
        self._reply, self._reply_headers = (
            reply,
            headers.to_client(self._context, self._upstream, reply),
        )
        had_responded = session.has_responded
        events = await self._tell(session.receive_head, reply.status, reply.headers)
        if session.state is SessionState.PASSING and not had_responded:
            reply.encoding = None  # the client is told of it
        return events

    async def _ask(self, call: UpstreamCall) -> Reply | Failure | Reroute:
        try:
            return await self._call(self._upstream, call)
        except Failure as failure:
            return failure.detached()
        except Reroute as reroute:
            return Reroute(reroute.failure)  # without the traceback
        except Exception as error:
            log.error("a request failed inside the proxy", exc_info=error)
            return internal_error()

    async def _watch_client(self) -> None:
        await self._context.wait_for_disconnect()
        self._client_left = True
        self._alarm.ring()

    async def _drop_reply(self) -> None:
        """Closing a reply before its end tells the server to stop generating."""
        asking, reply, self._asking, self._reply = self._asking, self._reply, None, None
        self._unread = b""
        if asking and not asking.cancel() and isinstance(result := asking.result(), Reply):
            reply = result
        if reply:
            if self._session.state in AFTER_THE_REPLY or self._context.report.outcome == "ok":
                reply.body.linger()
            await reply.close()


def _shutting_down() -> Failure:
    return Failure("ssefix is shutting down", "shutting_down", 503, "server_error", broke_off=True)
