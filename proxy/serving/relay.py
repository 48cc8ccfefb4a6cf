"""Runs a session on real sockets: it carries out the session's events, and brings it the next input."""

import asyncio
import contextlib
import math
import time
from collections.abc import Callable
from typing import Any

from proxy.core.apis import Call
from proxy.core.failure import Failure
from proxy.core.session import HEAVY_BYTES, Ask, Done, Event, Respond, Session, State, Tokenize
from proxy.serving import headers
from proxy.serving.alarm import Alarm
from proxy.serving.context import RequestContext
from proxy.serving.upstream import Caller, Headers, Reply

_LINGER_SECONDS = 0.05


class Relay:
    def __init__(self, context: RequestContext, session: Session, call: Caller) -> None:
        self._context, self._session, self._call = context, session, call
        self._drain = context.services.drain
        self._alarm = Alarm()
        self._upstream = context.config.first
        self._asking: asyncio.Task[Reply | Failure] | None = None
        self._reply: Reply | None = None
        self._reply_headers: Headers = []
        self._client_left = False

    async def run(self) -> None:
        watching = asyncio.create_task(self._watch_client())
        self._drain.alarms.add(self._alarm)
        try:
            await self._loop()
            watching.cancel()
            await self._linger()
        finally:
            watching.cancel()
            self._drain.alarms.discard(self._alarm)
            self._alarm.close()
            self._session.cancel(time.monotonic())
            await self._drop_reply()

    async def _loop(self) -> None:
        session, writer = self._session, self._context.writer
        events = await self._tell(session.start)
        while not self._client_left:
            for event in events:
                await (writer.write(event) if type(event) is bytes else self._carry_out(event, events))
            if session.state is State.DONE or self._client_left:
                return
            try:
                if self._drain.is_over:
                    events = await self._tell(session.abort, _shutting_down())
                elif not self._reply or session.state is State.PACING:
                    events = await self._wait_without_reply()
                elif not (data := await self._alarm.wait(self._reply.read(), session.deadline)):
                    events = await self._tell(session.receive_end, None)
                elif session.load + len(data) < HEAVY_BYTES:
                    events = session.receive_body(data, time.monotonic())  # nearly every token
                else:
                    events = await asyncio.to_thread(session.receive_body, data, time.monotonic())
            except TimeoutError:
                events = await self._tell(session.tick)
            except Failure as failure:
                events = await self._tell(session.receive_end, failure.detached())

    async def _tell(self, give: Callable[..., list[Event]], *given: Any) -> list[Event]:
        """Work that may take long runs in a thread, so that the other streams keep flowing."""
        if self._session.load < HEAVY_BYTES:
            return give(*given, time.monotonic())
        return await asyncio.to_thread(give, *given, time.monotonic())

    async def _carry_out(self, event: Event, events: list[Event]) -> None:
        context = self._context
        match event:
            case Ask(name, call):
                await self._drop_reply()
                if name != self._upstream.name:
                    self._upstream, self._reply_headers = context.config.upstreams[name], []
                self._asking = asyncio.create_task(self._ask(call))
            case Tokenize(lump, model):
                tokens = None
                with contextlib.suppress(TimeoutError):
                    finding = context.services.tokenizers.tokens(lump, model, self._upstream, self._call)
                    tokens = await self._alarm.wait(finding, math.inf)
                events += await self._tell(self._session.receive_tokens, tokens)
            case Respond(status, content_type, length):
                await context.writer.start(status, headers.with_body(self._reply_headers, content_type, length))
            case Done(data) if data is not None:
                await context.writer.close(data)
                if self._client_left:  # while the write waited for it to read
                    context.report.outcome = "client_left"

    async def _wait_without_reply(self) -> list[Event]:
        session = self._session
        if not self._asking:
            await self._drop_reply()
            await self._alarm.wait(asyncio.Future(), session.deadline)
            return []
        reply = await self._alarm.wait(asyncio.shield(self._asking), session.deadline)
        self._asking = None
        if isinstance(reply, Failure):
            return await self._tell(session.receive_end, reply)
        self._reply, self._reply_headers = reply, headers.to_client(self._context, self._upstream, reply)
        had_responded = session.has_responded
        events = await self._tell(session.receive_head, reply.status, reply.headers)
        reply.decompresses = session.state is not State.PASSING or had_responded
        return events

    async def _ask(self, call: Call) -> Reply | Failure:
        try:
            return await self._call(self._upstream, call)
        except Failure as failure:
            return failure.detached()

    async def _watch_client(self) -> None:
        await self._context.wait_for_disconnect()
        self._client_left = True
        self._alarm.ring()

    async def _linger(self) -> None:
        """The body's end often trails `[DONE]` by a moment. Waiting for it keeps the connection for reuse."""
        if self._reply and self._context.report.outcome == "ok":
            with contextlib.suppress(TimeoutError, Failure):
                await self._alarm.wait(self._reply.read(), time.monotonic() + _LINGER_SECONDS)

    async def _drop_reply(self) -> None:
        """Closing a reply before its end tells the server to stop generating."""
        asking, reply, self._asking, self._reply = self._asking, self._reply, None, None
        if asking and not asking.cancel() and isinstance(result := asking.result(), Reply):
            reply = result
        if reply:
            await reply.close()


def _shutting_down() -> Failure:
    return Failure("ssefix is shutting down", "shutting_down", 503, "server_error", broke_off=True)
