"""Chooses the upstream, and whether its own route or the bridge serves the client's API.

Each `after_…` method is told how the present attempt has gone, and returns the next one. None means
that there is no other. Once the request is a chat request, `chat_planner.py` chooses the calls.
"""

from collections.abc import Sequence
from dataclasses import replace

from proxy.core.clients.base import ClientRequest, Translation
from proxy.core.clients.model_name import with_model
from proxy.core.decode import errors
from proxy.core.decode.error_kinds import CONTEXT_OVERFLOW
from proxy.core.mends.modes import MendMode
from proxy.core.model.failure import Ending, Failure
from proxy.core.model.server_kind import ServerKind
from proxy.core.model.upstream_call import Purpose, UpstreamCall
from proxy.core.servers.policy import BridgeMode
from proxy.core.servers.target import Target
from proxy.core.session import own_route
from proxy.core.session.attempts import (
    Attempt,
    BufferedReply,
    FirstChunk,
    OwnRoute,
    Progress,
    Result,
    Summary,
)
from proxy.core.session.chat_planner import ChatPlanner
from proxy.core.session.cost import HEAVY, cost_of_json, cost_of_mending
from proxy.core.session.lookups import Lookups
from proxy.core.session.memory import Memory
from proxy.core.text import jsonio

_BRIDGED_SERVERS = (ServerKind.LLAMACPP, ServerKind.OLLAMA, ServerKind.OVAI)


class Planner:
    """Lasts for one request. `target` is the upstream whose turn it is."""

    def __init__(self, request: ClientRequest, targets: Sequence[Target], memory: Memory) -> None:
        """`targets` are the upstream that the model routes to, and then its fallbacks."""
        self.target = targets[0]
        self.lookups: Lookups  # from the first lookup on
        self._fallbacks = list(targets[1:])
        self._request = request
        self._memory = memory
        self._translation = request.translation  # once it is set, the fallbacks are bridged too
        self._chat: ChatPlanner | None = None
        self._own_route: OwnRoute | None = None
        self._own_refusal: Failure | None = None

    @property
    def chat(self) -> ChatPlanner:
        """Only while the present attempt is a chat attempt."""
        assert self._chat is not None
        return self._chat

    @property
    def has_fallback(self) -> bool:
        return bool(self._fallbacks)

    @property
    def cost(self) -> int:
        """Of going over the whole request, as planning and ending may."""
        if self._translation:
            return cost_of_mending(self._translation.chat)
        if self._request.api.may_use_store(self._request):
            return HEAVY  # how much a reference stands for shows only in the store
        if MendMode.ALWAYS in self.target.policy.allowed_mends.values():
            return HEAVY  # what mending takes shows only once the request is translated
        return cost_of_json(len(self._request.body))

    def first_attempt(self, now: float) -> Attempt:
        """At the present upstream. Raises a `Failure` if it cannot be asked for this."""
        if self._needs_bridge(now):
            return self._bridge(now)
        if self._mode == "auto" and self._memory.server_of(self.target.name, now) is None:
            self.lookups = Lookups(now)
            return self._look_up()
        return self._forward()

    def after_lookup(self, reply: BufferedReply | None, now: float) -> Attempt:
        """`reply` is None if the lookup has failed."""
        self.lookups.note(reply)
        if self.lookups.goes_on(now):
            return self._look_up()
        if self.lookups.is_conclusive:
            self._memory.note_server(self.target.name, self.lookups.server, now)
        if self.lookups.server in _BRIDGED_SERVERS:
            return self._bridge(now)
        return self._forward()

    def needs_screening(self, head: BufferedReply) -> bool:
        """Whether the start of a reply that would be passed on may still lead to another try."""
        if self._mode != "auto":
            return self.has_fallback
        if not head.is_event_stream:
            return True
        self._own_route = own_route.judge(head)  # the head of a stream tells all
        return self.has_fallback

    def after_screening(self, reply: BufferedReply, now: float) -> Attempt | None:
        if self._mode != "auto":
            return None
        self._own_route = own_route.judge(reply)
        if reply.status == 401 and self._request.api.has_own_key_header:
            self._own_route = OwnRoute.REFUSES
        if self._own_route in (OwnRoute.IS_MISSING, OwnRoute.SEEMS_MISSING):
            return self._bridge(now)
        if self._own_route is OwnRoute.REFUSES:
            return self._bridge_after_refusal(reply, now)
        return None

    def after_first_chunk(self, first: FirstChunk) -> Attempt | None:
        self._fallbacks = []
        self._own_refusal = None
        return self.chat.after_first_chunk(first)

    def after_ending(self, result: Result, now: float) -> Attempt | None:
        if self._chat:
            attempt = self._chat.after_ending(result)
            if attempt:
                return attempt
        is_unavailable = isinstance(result.ending, Failure) and result.ending.unavailable
        if not is_unavailable or not self._fallbacks or result.progress is not Progress.NONE:
            return None
        self.target = self._fallbacks.pop(0)
        self._chat = None
        self._own_route = None
        self._own_refusal = None
        return self.first_attempt(now)

    def final_ending(self, result: Result) -> Ending:
        """What the client is told. A refusal stands if the way around it has led nowhere."""
        ending = result.ending
        if self._chat:
            ending = self._chat.final_ending(result)
        if self._own_refusal is None or not isinstance(ending, Failure):
            return ending
        same_statuses = (self._own_refusal.status, *own_route.NO_ROUTE_STATUSES)
        is_overflow = ending.code == CONTEXT_OVERFLOW
        if own_route.is_refusal(ending) or (ending.status in same_statuses and not is_overflow):
            return self._own_refusal
        return ending

    def summary(self) -> Summary:
        chat = self._chat.summary() if self._chat else None
        return Summary(self._request, self.target, self._own_route, chat)

    @property
    def _mode(self) -> BridgeMode:
        if self._translation:
            return "bridge"
        return self._request.api.bridge_mode(self.target.policy)

    def _needs_bridge(self, now: float) -> bool:
        request = self._request
        if self._mode == "bridge":
            return True
        if self._mode == "native" and not self._fallbacks:
            return False
        if self._mode == "auto" and self._is_known_to_need_bridge(now):
            return True
        # The conversation may have begun at a fallback, or before the server had such a route.
        return request.api.continues_stored(request, now)

    def _is_known_to_need_bridge(self, now: float) -> bool:
        upstream = self.target.name
        if self._memory.server_of(upstream, now) in _BRIDGED_SERVERS:
            return True
        model = self.target.real_name(self._request.model)
        return self._memory.is_bridged(upstream, model, self._request.api.name, now)

    def _look_up(self) -> Attempt:
        return Attempt(self.target, UpstreamCall(self.lookups.path, b"", Purpose.LOOKUP))

    def _forward(self) -> Attempt:
        request = self._request
        path = request.path
        # A client whose base URL lacks /v1 must not make the route seem missing.
        if request.api.own_route and self.target.policy.profile != "off":
            path = request.api.own_route

        body = request.body
        real_name = self.target.real_name(request.model)
        if request.compressed_body is not None:
            body = request.compressed_body
        elif real_name != request.model:
            body = with_model(body, real_name, request.limits)
        return Attempt(self.target, UpstreamCall(path, body, Purpose.FORWARD))

    def _bridge(self, now: float) -> Attempt:
        translation = self._translation or self._request.translate(now)
        return self._begin_chat(translation, now)

    def _bridge_after_refusal(self, reply: BufferedReply, now: float) -> Attempt | None:
        """Only if nothing is lost that way. Else the server's own words help the client more."""
        try:
            translation = self._request.translate(now)
            if not translation.is_complete:
                return None
            attempt = self._begin_chat(translation, now)
        except Failure:
            return None

        body = self.target.secrets.mask(bytes(reply.body))
        refusal = errors.from_response(reply.status, body)
        raw = body if jsonio.is_valid(body) else None
        self._own_refusal = replace(refusal, status=reply.status, raw=raw)
        return attempt

    def _begin_chat(self, translation: Translation, now: float) -> Attempt:
        model = self.target.real_name(translation.chat.model)
        learnt = self._memory.recall(self.target.name, model, now)
        self._chat = ChatPlanner(self._request, translation, self.target, learnt)
        self._translation = translation
        return self._chat.attempt
