"""The life of one chat request: ask, read, repair, deliver, and if need be ask again or ask the fallback."""

import asyncio
import time
from dataclasses import dataclass, field

from proxy.config.schema import Upstream
from proxy.core import apis, errors, jsonio
from proxy.core.apis import Call
from proxy.core.chunk import Chunk
from proxy.core.failure import Ending, Failure
from proxy.core.repair import Repair
from proxy.core.request import ChatRequest
from proxy.core.rules.split_content import Lump
from proxy.core.stream import Stream
from proxy.recording import Tape
from proxy.serving import headers
from proxy.serving.lessons import Lessons
from proxy.serving.log import log
from proxy.serving.metrics import Metrics
from proxy.serving.outlets import Outlet, Output
from proxy.serving.passthrough import pipe
from proxy.serving.tokenizers import Tokenizers
from proxy.serving.upstream import Connections, Reply

_MAX_ERROR_BYTES = 2**20


@dataclass
class Services:
    """What all requests share, and what outlives a reload of the config."""

    connections: Connections = field(default_factory=Connections)
    metrics: Metrics = field(default_factory=Metrics)
    tokenizers: Tokenizers = field(default_factory=Tokenizers)
    deadlines: set[asyncio.Timeout] = field(default_factory=set)  # one for each open relay
    stop_at: float | None = None

    @property
    def drain_is_over(self) -> bool:
        return self.stop_at is not None and asyncio.get_running_loop().time() >= self.stop_at

    def drain(self, seconds: float) -> None:
        self.stop_at = asyncio.get_running_loop().time() + seconds
        for deadline in self.deadlines:
            if not deadline.expired():
                deadline.reschedule(self.stop_at)


class Relay:
    def __init__(
        self,
        request: ChatRequest,
        upstreams: list[Upstream],
        outlet: Outlet,
        services: Services,
        lessons: Lessons,
        tape: Tape | None,
    ) -> None:
        self._request = request
        self._upstreams = upstreams  # the one that the model routes to, then its fallbacks
        self._upstream = upstreams[0]
        self._outlet = outlet
        self._visit = outlet.visit
        self._report = outlet.visit.report
        self._services = services
        self._lessons = lessons
        self._tape = tape
        self._repair: Repair | None = None
        self._is_piping = False

    async def run(self) -> None:
        services = self._services
        try:
            async with asyncio.timeout_at(services.stop_at) as deadline:
                services.deadlines.add(deadline)
                ending = await self._ask_in_turn()
                if not isinstance(ending, Failure):
                    await self._outlet.drain()
        except TimeoutError:
            ending = self._abort(
                Failure("ssefix is shutting down", "shutting_down", 503, "server_error", broke_off=True)
            )
        except Failure as failure:
            ending = self._abort(failure)
        except Exception as error:
            log.error("a request failed inside the proxy", exc_info=error)
            ending = self._abort(Failure("ssefix failed on this request", "internal", 500, "server_error"))
        finally:
            services.deadlines.discard(deadline)
        if isinstance(ending, Failure):
            self._report.fail(ending)
        elif ending:
            self._report.outcome = "ok"
        if ending and not self._is_piping:
            await self._outlet.finish(ending, self._repair)

    async def _ask_in_turn(self) -> Ending | None:
        """None if the reply has been piped through."""
        ending: Ending | None = None
        for upstream, fallback in zip(self._upstreams, [*self._upstreams[1:], None], strict=True):
            self._upstream, self._repair, self._outlet.headers = upstream, None, []
            request = self._request.rewritten(upstream.table.request, upstream.real_name(self._request.model))
            stream = Stream(request, self._visit.config.limits, self._visit.seed, int(time.time()))
            if upstream.policy.repairs_nothing:
                ending = await self._pipe(stream, has_fallback=fallback is not None)
            else:
                ending = await self._relay(stream)
            begun = self._repair is not None and self._repair.has_begun
            if not (fallback and isinstance(ending, Failure) and ending.unavailable and not begun):
                break
            self._services.metrics.fallbacks.labels(upstream.name).inc()
            cause = f"{upstream} answered {ending.status}" if ending.quotes else ending.message
            log.warning("%s; asking its fallback %r", cause, fallback.name, extra={"fields": {"id": self._report.id}})
        return ending

    async def _relay(self, stream: Stream) -> Ending:
        upstream, report = self._upstream, self._report
        detour = self._lessons.detour(upstream, stream.request)
        repair = self._repair = Repair(stream, upstream.policy, detour)
        report.upstream = upstream.name
        if self._tape:
            self._tape.upstream(upstream.name, upstream.policy, detour, stream)
        try:
            while repair.ending is None:
                await self._attempt(repair)
                await self._deliver(repair.take())
            return repair.ending
        finally:
            report.profile, report.api = repair.recognised or upstream.policy.profile, repair.attempt.settings.api
            report.repairs = repair.repairs
            self._lessons.learn(upstream, repair, detour, answered=report.first_token_seconds is not None)

    async def _attempt(self, repair: Repair) -> None:
        failure = None
        try:
            call = repair.attempt.call
            if repair.attempt.settings.api == "llamacpp-raw":
                with await self._ask(call) as reply:
                    await self._check_status(reply, None)
                    prompt = await reply.read_up_to(repair.stream.limits.max_event_bytes)
                call = apis.raw_completion_call(repair.stream.request, prompt)
            if self._tape:
                self._tape.ask(call.path or self._visit.path, call, repair.stream)
            with await self._ask(call) as reply:
                await self._check_status(reply, self._tape)
                repair.begin(reply.headers.get("server", ""))
                await self._read(reply, repair)
            if not repair.reading:
                return
        except Failure as error:
            failure = error
        if self._tape:
            self._tape.end(failure)
        repair.end(failure)

    async def _read(self, reply: Reply, repair: Repair) -> None:
        """The loop that every token passes."""
        outlet, tape = self._outlet, self._tape
        patience = None
        while data := await reply.read(patience):
            if tape:
                tape.body(data)
            if repair.shortcut and outlet.is_clear and repair.shortcut.takes(data):
                await outlet.forward(data)
                continue
            outlet.note_body(data)
            repair.feed(data)
            if not repair.reading:
                return
            patience = repair.patience
            await self._deliver(repair.take())  # unnamed, so that a waiting stream keeps no parsed chunks

    async def _deliver(self, output: Output) -> None:
        report = self._report
        for item in output:
            if isinstance(item, Chunk):
                if report.first_token_seconds is None and item.has_payload:
                    report.first_token_seconds = time.monotonic() - report.started
                if item.finish:
                    report.finish = str(item.finish)
        await self._outlet.deliver(output, self._tokenize)

    async def _check_status(self, reply: Reply, tape: Tape | None) -> None:
        reply.refuse_redirect()
        is_answer = reply.status < 300
        self._outlet.note_reply(headers.to_client(self._visit, self._upstream, reply, new_body=True), is_answer)
        if tape:
            tape.reply(reply.status, reply.headers.multi_items())
        reply.decompress()
        if is_answer:
            return
        body = headers.without_secrets(await reply.read_up_to(_MAX_ERROR_BYTES), self._upstream)
        if tape:
            tape.body(body)
        failure = errors.from_response(reply.status, body)
        if reply.status == 404 and not jsonio.is_valid(body):  # a server's own 404 is JSON, and names the model
            failure.message = f"{self._upstream} has no route {reply.path}; check its url and api. It said: {failure}"
        raise failure

    async def _pipe(self, stream: Stream, has_fallback: bool) -> Failure | None:
        upstream, report, tape = self._upstream, self._report, self._tape
        report.upstream, report.profile, report.api = upstream.name, "off", "openai"
        call, failure = Call(None, stream.request.encode()), None
        if tape:
            tape.upstream(upstream.name, upstream.policy, None, stream)
            tape.ask(self._visit.path, call, stream)
        self._outlet.step_aside()
        try:
            with await self._ask(call) as reply:
                if tape:
                    tape.reply(reply.status, reply.headers.multi_items())
                committed = report.status is not None
                if (has_fallback and reply.status in (502, 503, 504)) or committed:
                    await self._check_status(reply, None)
                    self._outlet.step_aside()
                self._is_piping = True
                await pipe(self._visit, upstream, reply, tape)
        except Failure as error:
            failure = error
            failure.unavailable &= not self._is_piping
        if tape:
            tape.end(failure)
        return failure

    def _abort(self, failure: Failure) -> Ending:
        """Held text is released before the error."""
        repair = self._repair
        if repair is None or repair.ending is not None:
            return repair.ending if repair and repair.ending and failure.broke_off else failure
        if self._tape:
            self._tape.end(failure)
        repair.abort(failure)
        self._outlet.keep(repair.take())
        return repair.ending or failure

    async def _ask(self, call: Call) -> Reply:
        visit, upstream = self._visit, self._upstream
        routed = upstream is self._upstreams[0]
        url = upstream.endpoint.url_for(call.path or visit.path, headers.query_to_upstream(visit, routed))
        request_headers = headers.to_upstream(visit, upstream, with_credentials=routed, new_body=True)
        return await self._services.connections.send(upstream, "POST", url, request_headers, call.body)

    async def _tokenize(self, lump: Lump) -> list[bytes] | None:
        model = self._repair.stream.request.model if self._repair else ""
        return await self._services.tokenizers.tokens(lump, model, self._ask)
