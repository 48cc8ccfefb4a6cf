"""The client's side of a chat request: a stream with its pacing and heartbeats, or one JSON reply."""

import asyncio
import math
from collections import deque
from collections.abc import Awaitable, Callable
from dataclasses import replace

from proxy.core import jsonio, wire
from proxy.core.chunk import Chunk
from proxy.core.completion import Assembler
from proxy.core.failure import Ending, Failure
from proxy.core.framing import Comment
from proxy.core.pacing import Pacer
from proxy.core.repair import Repair
from proxy.core.rules.split_content import Lump
from proxy.serving.upstream import Headers
from proxy.serving.visit import Visit

Output = list[Chunk | Comment]
Tokenize = Callable[[Lump], Awaitable[list[bytes] | None]]

_STREAM_HEADERS = {
    b"content-type": b"text/event-stream; charset=utf-8",
    b"cache-control": b"no-cache, no-transform",
    b"x-accel-buffering": b"no",
}


class Outlet:
    def __init__(self, visit: Visit) -> None:
        self.visit = visit
        self.headers: Headers = []  # the latest reply's
        self.is_clear = False  # nothing waits to be sent, so `forward` keeps the order

    def note_reply(self, headers: Headers, is_answer: bool) -> None:
        self.headers = headers

    def note_body(self, data: bytes) -> None:
        pass

    def step_aside(self) -> None:
        """The reply is piped through as it is."""

    async def deliver(self, output: Output, tokenize: Tokenize) -> None:
        raise NotImplementedError

    def forward(self, event: bytes) -> Awaitable[None]:
        raise NotImplementedError

    def keep(self, output: Output) -> None:
        """Take the last output of a stream that is being cut short. `finish` sends it."""
        raise NotImplementedError

    async def drain(self) -> None:
        """Wait until all that was delivered has had its turn."""

    async def finish(self, ending: Ending, repair: Repair | None) -> None:
        raise NotImplementedError


class WholeOutlet(Outlet):
    def __init__(self, visit: Visit) -> None:
        super().__init__(visit)
        self._assembler = Assembler(visit.config.limits)
        self._body = bytearray()  # to forward as it came, if it needs no repair

    def note_reply(self, headers: Headers, is_answer: bool) -> None:
        self.headers, self._body = headers, bytearray()

    def note_body(self, data: bytes) -> None:
        if len(self._body) <= self.visit.config.limits.max_event_bytes:
            self._body += data

    async def deliver(self, output: Output, tokenize: Tokenize) -> None:
        self.keep(output)

    def keep(self, output: Output) -> None:
        for item in output:
            if isinstance(item, Chunk):
                self._assembler.add(item)

    async def finish(self, ending: Ending, repair: Repair | None) -> None:
        if isinstance(ending, Failure):
            if (partial := self._assembler.completion())["choices"]:
                ending = replace(ending, members=ending.members | {"partial": partial}, raw=None)
            await self.visit.refuse(ending, self.headers)
            return
        healthy = repair and repair.form == "completion" and not repair.repairs and jsonio.is_valid(self._body)
        body = bytes(self._body) if healthy else jsonio.write(self._assembler.completion())
        await self.visit.answer(200, body, self.headers)


class StreamOutlet(Outlet):
    """Only whole events are written, so a heartbeat never lands inside one.

    The response starts with its first write. Until then a failure can still be a real HTTP status.
    """

    def __init__(self, visit: Visit) -> None:
        super().__init__(visit)
        server = visit.config.server
        self._loop = asyncio.get_running_loop()
        self._pacer = Pacer()
        self._unsent: deque[Chunk | Comment] = deque()
        self._writing = asyncio.Lock()
        self._replan = asyncio.Event()
        self._last_write = self._loop.time()
        self._heartbeat = server.heartbeat_seconds or math.inf
        self._quiet_seconds = server.first_heartbeat_seconds if server.heartbeat_seconds else math.inf
        if visit.foreign_origin and not server.cors_origins:
            self._quiet_seconds = math.inf  # a page cannot read a response that lacks the upstream's CORS headers

    def note_reply(self, headers: Headers, is_answer: bool) -> None:
        self.headers = headers
        if is_answer and self._quiet_seconds != self._heartbeat:
            self._quiet_seconds = self._heartbeat
            self._replan.set()

    def step_aside(self) -> None:
        self._quiet_seconds = math.inf

    async def deliver(self, output: Output, tokenize: Tokenize) -> None:
        if not self._pacer.backlog and not self._unsent and Lump not in map(type, output):
            await self._write(wire.encode(output))
            return
        arrived = self._loop.time()
        self._unsent += output
        while self._unsent:
            item = self._unsent[0]
            tokens = await tokenize(item) if isinstance(item, Lump) else None
            self.is_clear = False
            self._pacer.add(self._unsent.popleft(), tokens, arrived, self._loop.time())
            await self._write()
        self._replan.set()

    def forward(self, event: bytes) -> Awaitable[None]:
        self._last_write = self._loop.time()
        return self.visit.send({"type": "http.response.body", "body": event, "more_body": True})

    def keep(self, output: Output) -> None:
        self._unsent += output

    async def drain(self) -> None:
        while (moment := self._pacer.next_time) is not None:
            await asyncio.sleep(moment - self._loop.time())
            await self._write()

    async def finish(self, ending: Ending, repair: Repair | None) -> None:
        self._pacer.hurry()
        rest = wire.encode(list(self._unsent))
        if isinstance(ending, Failure) and self.visit.report.status is None and not (rest or self._pacer.backlog):
            self.step_aside()
            await self.visit.refuse(ending, self.headers)
        else:
            await self._write(rest + wire.encode_ending(ending), last=True)

    async def keep_time(self) -> None:
        """Sends paced pieces and heartbeats, while the relay waits for the upstream. Runs until it is cancelled."""
        while True:
            self._replan.clear()
            moment = min(self._pacer.next_time or math.inf, self._last_write + self._quiet_seconds)
            alarm = self._loop.call_at(moment, self._replan.set) if moment != math.inf else None
            try:
                await self._replan.wait()
            finally:
                if alarm:
                    alarm.cancel()
            await self._write()
            if self._loop.time() >= self._last_write + self._quiet_seconds - 0.002:
                await self._write(wire.HEARTBEAT)

    async def _write(self, data: bytes = b"", last: bool = False) -> None:
        """Write the paced events that are due, then `data`."""
        async with self._writing:
            now = self._loop.time()
            if self._pacer.backlog:
                data = wire.encode(self._pacer.due(now)) + data
            if not data and not last:
                return
            if self.visit.report.status is None:
                self._quiet_seconds = self._heartbeat
                await self.visit.start(
                    200, [*(h for h in self.headers if h[0] not in _STREAM_HEADERS), *_STREAM_HEADERS.items()]
                )
            if last:
                self.step_aside()
            self._last_write = now
            await self.visit.send({"type": "http.response.body", "body": data, "more_body": not last})
            self.is_clear = not self._pacer.backlog
