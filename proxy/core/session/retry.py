"""Every decision to ask again: with a mended request, by another route, with an API's next call, or at the fallback.

Each `after_…` method hears how the present attempt is going, and may plan the next. What worked goes into the memory.
"""

import enum
import glob
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from proxy.core.mends import MENDS
from proxy.core.mends.mender import Mender
from proxy.core.model.chunk import Chunk
from proxy.core.model.failure import End, Ending, Failure
from proxy.core.model.learnt import Detour, Learnt
from proxy.core.model.limits import Limits
from proxy.core.model.request import ChatRequest
from proxy.core.model.server_kind import ServerKind
from proxy.core.model.stream_state import StreamState
from proxy.core.model.upstream_call import UpstreamCall
from proxy.core.servers import calls, profiles, recognition
from proxy.core.servers.ollama_request import think_setting
from proxy.core.servers.policy import Policy
from proxy.core.servers.profiles import Settings
from proxy.core.servers.target import Target
from proxy.core.session.memory import KEEP_SECONDS, Memory
from proxy.core.session.observe import Report
from proxy.core.text import jsonio

_RECOVERIES_IN_A_ROW = 2
_KEEP_ROUTE_SECONDS = 600
_DOUBLES = "sends its first token twice, so the copy is dropped; rules.first_token_echo = true or false settles it"
_NO_LONGER_DOUBLES = (
    "has answered without doubling its first token, so first_token_echo drops nothing for it"
)


@dataclass(frozen=True)
class Opening:
    request: ChatRequest
    server: ServerKind
    chunk: Chunk
    form: str


def _is_lost_on_ovai(opening: Opening) -> bool:
    chunk, request = opening.chunk, opening.request
    opens_empty = request.stream and not chunk.has_payload and not chunk.finish
    return request.has_calls or (opens_empty and not request.tools)


class Progress(enum.IntEnum):
    NONE = enum.auto()
    OPENED = enum.auto()  # a chunk has come out, so no other upstream can take over
    ANSWERING = enum.auto()  # the model has said something


@dataclass(frozen=True)
class Attempt:
    target: Target
    stream: StreamState
    learnt: Learnt  # what was in force when this upstream took the request
    settings: Settings
    call: UpstreamCall
    request: ChatRequest  # with its mends
    mends: tuple[str, ...]

    @property
    def policy(self) -> Policy:
        return self.target.policy


class Retry:
    def __init__(
        self,
        request: ChatRequest,
        targets: Sequence[Target],
        memory: Memory,
        limits: Limits,
        seed: str,
        created: int,
    ) -> None:
        """`targets` are the upstream that the model routes to, and then its fallbacks."""
        self.request = request
        self.attempt: Attempt
        self._memory, self._limits, self._seed, self._created = memory, limits, seed, created
        self.target, *self._fallbacks = targets
        self._stream: StreamState | None = None  # None until the target has been asked
        self._learnt = Learnt()
        self._mender: Mender
        self._planned: Attempt | None = None
        self._alternatives: list[
            Settings
        ] = []  # to try in turn, should the upstream not serve the present route
        self._recognised: str | None = None
        self._recoveries = 0  # from an empty stream
        self._may_recover = self._may_mend = True
        self._refusal: Failure | None = None  # which stands if the way around it does not exist
        self._first: Attempt | None = None  # at the present upstream

    @property
    def has_next(self) -> bool:
        return self._planned is not None

    @property
    def has_fallback(self) -> bool:
        return bool(self._fallbacks)

    def next_attempt(self, now: float) -> Attempt:
        """Raises a `Failure` with status 400 for a request that the configured API cannot express."""
        if self._stream is None:
            self._plan_first(now)
        assert self._planned is not None
        self.attempt, self._planned = self._planned, None
        return self.attempt

    def after_preparation(self, body: bytes) -> None:
        self._refusal = None
        self._planned = replace(
            self.attempt, call=calls.raw_completion_call(self._mender.request, body)
        )

    def after_opening(self, opening: Opening) -> None:
        """The reply's first chunk with a choice may show the server, and so change the rules or the route."""
        if (
            self._alternatives
            and self.attempt.settings.api == "ollama"
            and opening.form != "ollama"
        ):
            self._plan(*self._alternatives)
            return
        self._alternatives, self._fallbacks, self._refusal = [], [], None
        policy, request = self.target.policy, opening.request
        if policy.profile != "auto" or self._recognised or not self._may_recover:
            return
        self._recognised = profiles.PROFILE_OF_SERVER.get(opening.server)
        if self._recognised is None:
            return
        settings = policy.settings(request, self._recognised)
        is_lost = settings.api != policy.settings(request).api and _is_lost_on_ovai(opening)
        if is_lost and (not request.has_calls or self._can_ask(settings)):
            self._recover(settings, replace(settings, api="openai-unstreamed"))
        else:
            self.attempt = replace(
                self.attempt, settings=replace(settings, api=self.attempt.settings.api)
            )

    def after_ending(
        self, ending: Ending, opening: Opening | None, progress: Progress
    ) -> Ending | None:
        """How the answer ends, or None if there is another attempt."""
        if isinstance(ending, Failure):
            if progress < Progress.ANSWERING and self._mend(ending):
                return None
            if self._refusal and (ending.status in (404, 405) or ending.code == "no_answer"):
                self._recognised, self._recoveries = None, 0
                return self._refusal
            if self._alternatives and not (ending.unavailable or ending.status == 429):
                self._plan(*self._alternatives)
            elif self._fallbacks and ending.unavailable and progress is Progress.NONE:
                self.target, self._stream, self._refusal = self._fallbacks.pop(0), None, None
                return None
            elif opening is None and self._may_recover:
                self._go_around(ending)
        elif (
            ending is End.EMPTY
            and opening
            and (routes := self._routes_around_empty_stream(opening))
        ):
            self._recover(*routes)
        return None if self.has_next else ending

    def give_up(self) -> None:
        self._planned, self._alternatives, self._fallbacks = None, [], []
        self._may_recover = self._may_mend = False

    def finish(self, report: Report, now: float) -> Iterator[str]:
        """Complete the report, note what was learnt, and give the advice that follows from it."""
        attempt, target = self.attempt, self.attempt.target
        report.profile, report.api = self._recognised or target.policy.profile, attempt.settings.api
        report.mends = attempt.mends
        if self._mender.doubts_memory:
            self._memory.forget_mends(target.name, attempt.stream.request.model)
        if report.finish or report.first_token_seconds is not None:
            yield from self._learn_mends(now)
        if self._recoveries:
            report.repairs["empty_stream"] += self._recoveries
        if report.first_token_seconds is not None:
            yield from self._learn_route(now)
        yield from self._learn_opening(now)
        model = attempt.stream.request.model
        for found in report.hints:
            if self._memory.is_news(target.name, found.name + found.flag, model):
                yield f"hint for {target}: {found}"
        hints = []
        if (
            report.profile == "llamacpp"
            and report.repairs["tag_fragment"]
            and report.repairs["split_content"]
        ):
            cure = 'profile = "granite" makes the answer stream as it is generated'
            hints.append(f"has llama.cpp's Granite parser bug, which holds the answer back; {cure}")
        if (
            attempt.settings.for_ovai
            and report.api == "ollama"
            and think_setting(attempt.stream.request) is not None
        ):
            hints.append(
                "is asked with think: null to get any text, so reasoning_effort has no effect"
            )
        yield from (f"{target} {hint}" for hint in hints if self._memory.is_news(target.name, hint))

    def _plan_first(self, now: float) -> None:
        target = self.target
        request = self.request.rewritten(target.rewrite, target.real_name(self.request.model))
        self._learnt = self._memory.recall(target.name, request.model, now)
        self._stream = StreamState(request, self._limits, self._seed, self._created, self._learnt)
        self._mender = Mender(
            request, target.policy.allowed_mends, self._learnt.mends, self._learnt.trusted_mends
        )
        route = self._learnt.detour
        route = route if route and (request.stream or route.profile) else None
        self._recognised = route.profile if route else None
        settings = target.policy.settings(request, self._recognised)
        if route and route.api:
            self._plan(replace(settings, api=route.api, for_ovai=route.unset_think), settings)
        elif route and settings.api != "openai":
            self._plan(settings, replace(settings, api="openai-unstreamed"))
        else:
            self._plan(settings)
        self._first = self._planned

    def _plan(self, settings: Settings, *alternatives: Settings) -> None:
        assert self._stream is not None
        try:
            call = calls.first_call(self._mender.request, settings)
        except Failure as failure:
            if alternatives:
                self._plan(*alternatives)
            elif self._mender.mend_for(failure):  # what an API cannot express is a refusal too
                self._plan(settings)
            else:
                raise
        else:
            if (names := self._mender.sent_names) != self._stream.request.sent_names:
                self._stream.request = self._stream.request.with_sent_names(names)
            self._planned = Attempt(
                self.target,
                self._stream,
                self._learnt,
                settings,
                call,
                self._mender.request,
                self._mender.applied,
            )
            self._alternatives = list(alternatives)

    def _can_ask(self, settings: Settings) -> bool:
        try:
            calls.first_call(self._mender.request, settings)
        except Failure:
            return False
        return True

    def _mend(self, refusal: Failure) -> bool:
        if not self._may_mend or not self._mender.mend_for(refusal):
            return False
        self._plan(self.attempt.settings, *self._alternatives)
        if (
            self._planned and self._planned.call == self.attempt.call
        ):  # the API's own translation had done as much
            self._planned = None
        return self.has_next

    def _go_around(self, refusal: Failure) -> None:
        attempt, policy, request = self.attempt, self.target.policy, self.attempt.stream.request
        if refusal.status == 404 and (
            call := calls.through_llama_swap(attempt.call, request.model)
        ):
            self._planned, self._refusal = replace(attempt, call=call), refusal
        elif (
            policy.profile in ("auto", "ovai")
            and policy.api is None
            and attempt.settings.api == "openai"
        ):
            native = replace(policy.settings(request, "ovai"), api="ollama", for_ovai=True)
            if recognition.by_refusal(refusal, request) is ServerKind.OVAI and self._can_ask(
                native
            ):
                self._recognised, self._refusal = "ovai", refusal
                self._recover(native)

    def _recover(self, *routes: Settings) -> None:
        self._recoveries, self._may_recover = self._recoveries + 1, False
        self._plan(*routes)

    def _routes_around_empty_stream(self, opening: Opening) -> list[Settings]:
        settings = self.attempt.settings
        if settings.api == "openai-unstreamed" or not self._may_recover:
            return []
        unstreamed = replace(settings, api="openai-unstreamed")
        if (
            settings.api != "openai" or opening.server is ServerKind.LLAMACPP
        ):  # its /api/chat is the same route
            return [unstreamed]
        return [
            replace(settings, api="ollama", for_ovai=opening.server is ServerKind.OVAI),
            unstreamed,
        ]

    def _learn_route(self, now: float) -> Iterator[str]:
        target, settings, model = (
            self.attempt.target,
            self.attempt.settings,
            self.attempt.stream.request.model,
        )
        known = self._memory.recall(target.name, model, now)
        needs_native_route = (
            self._recoveries if settings.api == "ollama" else self.attempt.stream.request.tools
        )
        if self._recognised == "ovai" and needs_native_route and not self._learnt.detour:
            self._memory.note(target.name, model, now + KEEP_SECONDS, detour=Detour(profile="ovai"))
            hint = 'is OVAI, whose /v1 loses text and calls; profile = "ovai" saves the first try'
            yield from [f"{target} {hint}"] if self._memory.is_news(target.name, hint) else []
        elif not self.request.stream:
            return
        elif not self._recoveries:
            # A route is forgotten when it was asked and failed, and not when this request could not take it.
            failed = (
                self._learnt.detour and self._first and settings.api != self._first.settings.api
            )
            if failed or (known.recoveries and not self._learnt.detour):
                self._memory.note(target.name, model, now + KEEP_SECONDS, detour=None, recoveries=0)
        elif known.recoveries + 1 < _RECOVERIES_IN_A_ROW:
            self._memory.note(
                target.name, model, now + KEEP_SECONDS, recoveries=known.recoveries + 1
            )
        else:
            route = Detour(api=settings.api, unset_think=settings.for_ovai)
            self._memory.note(
                target.name, model, now + _KEEP_ROUTE_SECONDS, detour=route, recoveries=0
            )
            setting = 'profile = "ovai"' if settings.for_ovai else f'api = "{settings.api}"'
            yield (
                f"{target} streamed nothing twice in a row for model {model[:200]!r}, so that goes through"
                f" {settings.api} for ten minutes; {setting} makes it permanent"
            )

    def _learn_mends(self, now: float) -> Iterator[str]:
        target = self.attempt.target
        model = self.attempt.stream.request.model
        if lessons := self._mender.lessons:
            self._memory.note_mends(target.name, model, now + KEEP_SECONDS, lessons)
        for name in self._mender.never_ahead:
            cost_a_round_trip = self._first and name not in self._first.mends
            if cost_a_round_trip and self._memory.is_news(target.name, f"mend {name}", model):
                setting = _setting_for(target, model[:200], f"mends.{name} = true")
                yield (
                    f"{target}: model {model[:200]!r} refused a request until it was mended with {name}."
                    " That can change the answer, so each request is first asked as it is. A setting saves that round"
                    f" trip, but {MENDS[name].when_set}. It goes in {setting}"
                )

    def _learn_opening(self, now: float) -> Iterator[str]:
        target, stream = self.attempt.target, self.attempt.stream
        if stream.first_token is None:
            return
        repeats, word = stream.first_token
        model = stream.request.model
        known = self._memory.recall(target.name, model, now)
        learnt = known.after_first_token(stream.first_token)
        is_faulty = learnt.doubles_first_token
        until = now + KEEP_SECONDS
        self._memory.note(target.name, model, until, doubled_word=learnt.doubled_word)
        if word or not repeats:  # a repeat such as "1", "1" is no evidence, so it renews no verdict
            self._memory.note(target.name, model, until, doubles_first_token=is_faulty)
        if bool(is_faulty) != bool(known.doubles_first_token):
            yield f"{target}: model {model[:200]!r} {_DOUBLES if is_faulty else _NO_LONGER_DOUBLES}"


class PassThrough(Retry):
    """For a request that is not a chat request: it is asked once, and its reply is not repaired."""

    def __init__(self, target: Target, limits: Limits) -> None:
        unrepaired = Target(
            target.name, target.address, Policy("off"), target.idle_timeout_seconds, target.secrets
        )
        super().__init__(ChatRequest({}), [unrepaired], Memory(), limits, "", 0)

    def finish(self, report: Report, now: float) -> Iterator[str]:
        return iter(())


def _setting_for(target: Target, model: str, line: str) -> str:
    if target.glob:
        return f"the table per_model.{jsonio.write_text(target.glob)}: {line}"
    if model:
        return f"the upstream's table: per_model.{jsonio.write_text(glob.escape(model))}.{line}"
    return f"the upstream's table: {line}"
