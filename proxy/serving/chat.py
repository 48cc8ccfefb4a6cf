"""`POST …/chat/completions`: checks and routes the request, then runs its relay for as long as the client stays."""

import asyncio
from collections.abc import AsyncIterator

from sse_starlette import EventSourceResponse
from starlette.types import Message, Send

from proxy.core.request import ChatRequest
from proxy.recording import Tape
from proxy.serving import access, headers
from proxy.serving.catalog import Catalog
from proxy.serving.lessons import Lessons
from proxy.serving.outlets import StreamOutlet, WholeOutlet
from proxy.serving.recorder import Recorder
from proxy.serving.relay import Relay, Services
from proxy.serving.visit import Visit


class _StreamResponse(EventSourceResponse):
    """sse-starlette runs the relay and its timekeeper, and cancels both when the client leaves.

    Its own write loop is replaced. That loop sends status 200 before the upstream has answered, and its cancel scope
    around each write costs more than all the rules together.
    """

    def __init__(self, relay: Relay, outlet: StreamOutlet) -> None:
        super().__init__(
            _no_events(), ping=0, data_sender_callable=outlet.keep_time, client_close_handler_callable=self._cancel
        )
        self._relay = relay
        self._relaying: asyncio.Task[object] | None = None

    async def _stream_response(self, send: Send) -> None:
        self._relaying = asyncio.current_task()
        await self._relay.run()

    async def _cancel(self, _: Message) -> None:
        """anyio cancels only a task that is asleep, and behind a very fast upstream the relay never is."""
        if self._relaying:
            self._relaying.cancel()


async def _no_events() -> AsyncIterator[bytes]:
    return
    yield


async def serve_chat(
    visit: Visit, catalog: Catalog, services: Services, lessons: Lessons, recorder: Recorder | None
) -> None:
    config, report = visit.config, visit.report
    if visit.foreign_origin and "json" not in visit.headers.get("content-type", "").partition(";")[0]:
        # A page may post a form to any site without asking, and the proxy would pass it on as JSON.
        raise access.refuse_origin(visit, "the body is not labelled as JSON")
    request = ChatRequest.parse(await visit.read_body(), config.limits)
    report.model = request.model
    upstreams = config.with_fallbacks(await catalog.route(request.model))
    access.check_origin(visit, upstreams)

    tape = None
    if recorder:
        own_keys = [*config.server.api_keys, *(key for upstream in upstreams for key in upstream.secrets)]
        tape = Tape(report.id, own_keys + headers.client_secrets(visit), recorder.max_bytes // 2)
    try:
        if request.stream:
            outlet = StreamOutlet(visit)
            response = _StreamResponse(Relay(request, upstreams, outlet, services, lessons, tape), outlet)
            with services.metrics.open_streams.track_inprogress():
                await response(visit.request.scope, visit.request.receive, visit.send)
        else:
            await visit.while_connected(Relay(request, upstreams, WholeOutlet(visit), services, lessons, tape).run())
    finally:
        is_fault = report.repairs or report.outcome not in ("ok", "client_left")
        if recorder and tape and report.api and (is_fault or config.server.record_only == "all"):
            recorder.save(tape, visit.seed)
