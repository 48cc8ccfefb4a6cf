"""Chooses the calls for a chat request at one upstream: mended, by another route, or in two steps.

Each `after_…` method is told how the present attempt has gone, and returns the next one. None means
that there is no other.
"""

from dataclasses import replace

from proxy.core.clients.base import ClientRequest, Translation
from proxy.core.decode.error_kinds import has_known_cause
from proxy.core.mends.mender import Mender
from proxy.core.model.failure import End, Ending, Failure
from proxy.core.model.learnt import Learnt
from proxy.core.model.server_kind import ServerKind
from proxy.core.model.stream_state import StreamState
from proxy.core.model.upstream_call import UpstreamCall
from proxy.core.servers import calls, recognition
from proxy.core.servers.profiles import PROFILE_OF_SERVER, Settings
from proxy.core.servers.target import Target
from proxy.core.session.attempts import ChatAttempt, ChatSummary, FirstChunk, Progress, Result

# A refusal comes at once. A server that fails later than this has been at work on the request, and
# would do that work again for each guess.
LONG_WORK_SECONDS = 5.0


class ChatPlanner:
    """Lasts for one upstream. `attempt` is the latest that it has planned."""

    def __init__(
        self, client: ClientRequest, translation: Translation, target: Target, learnt: Learnt
    ) -> None:
        """Plans the first attempt. Raises a `Failure` if the server's API cannot express it."""
        chat = translation.chat
        request = chat.rewritten(target.rewrite, target.real_name(chat.model))
        self._translation = translation
        self._target = target
        self._policy = target.policy
        self._learnt = learnt
        self._stream = StreamState(request, client.limits, client.seed, client.created, learnt)
        self._mender = Mender(
            request, self._policy.allowed_mends, learnt.mends, learnt.trusted_mends
        )
        self._recognised: str | None = None  # the profile that `auto` has taken
        self._has_recovered = False
        self._alternatives: list[Settings] = []  # for a server that lacks the present route
        self._refusal: Failure | None = None  # which stands if the way around it does not exist
        self._before_guesses: Failure | None = None

        self.attempt = self._plan_first()
        self._first = self.attempt

    def after_prompt(self, reply_body: bytes) -> ChatAttempt:
        """Raises a `Failure` if the reply holds no prompt."""
        self._refusal = None
        return self._with_call(calls.raw_completion_call(self._mender.request, reply_body))

    def after_first_chunk(self, first: FirstChunk) -> ChatAttempt | None:
        """It may also change the present attempt's rules, if it shows the server."""
        lacks_route = self.attempt.settings.api == "ollama" and not first.is_ollama_form
        if lacks_route and self._alternatives:
            return self._plan(self._alternatives)
        self._alternatives = []
        self._refusal = None
        if self._policy.profile != "auto" or self._recognised or self._has_recovered:
            return None
        self._recognised = PROFILE_OF_SERVER.get(first.server)
        if self._recognised is None:
            return None

        settings = self._policy.settings(self._stream.request, self._recognised)
        if self._would_be_lost(first, settings):
            return self._recover([settings, _unstreamed(settings)])
        same_route = replace(settings, api=self.attempt.settings.api)
        self.attempt = replace(self.attempt, settings=same_route)
        return None

    def after_ending(self, result: Result) -> ChatAttempt | None:
        if isinstance(result.ending, Failure):
            return self._after_failure(result.ending, result)
        if result.ending is End.EMPTY and result.first_chunk:
            return self._after_empty_stream(result.first_chunk)
        return None

    def final_ending(self, result: Result) -> Ending:
        """A try that has led nowhere leaves no trace in what the client is told."""
        ending = result.ending
        if self._refusal and _lacks_route(ending):
            ending = self._refusal
            self._give_up_other_route()
        if self._before_guesses and isinstance(ending, Failure):
            is_refusal = result.progress < Progress.ANSWERING and not has_known_cause(ending)
            if is_refusal:
                return self._before_guesses
        return ending

    def summary(self) -> ChatSummary:
        return ChatSummary(self._first, self.attempt, self._recognised, self._has_recovered)

    def _plan_first(self) -> ChatAttempt:
        request = self._stream.request
        detour = self._learnt.detour
        # A route around empty streams is of no use to an unstreamed request.
        if detour is None or not (request.stream or detour.profile):
            return self._plan([self._policy.settings(request)])

        self._recognised = detour.profile
        settings = self._policy.settings(request, self._recognised)
        if detour.api:
            around = replace(settings, api=detour.api, for_ovai=detour.unset_think)
            return self._plan([around, settings])
        if settings.api != "openai":
            return self._plan([settings, _unstreamed(settings)])
        return self._plan([settings])

    def _after_failure(self, failure: Failure, result: Result) -> ChatAttempt | None:
        is_before_output = result.progress < Progress.ANSWERING
        may_guess = is_before_output and result.seconds < LONG_WORK_SECONDS
        if is_before_output and self._mender.mend_for(failure):
            mended = self._plan_mended()
            if mended:
                return mended
        if self._refusal and _lacks_route(failure):
            return self._guess_on_first_route(self._refusal)
        if failure.unavailable or failure.status == 429:
            return None
        if self._alternatives:
            return self._plan(self._alternatives)
        if result.first_chunk is None and not self._has_recovered and not self._before_guesses:
            around = self._go_around(failure)
            if around:
                return around
        if may_guess:
            return self._guess(failure)
        return None

    def _after_empty_stream(self, first: FirstChunk) -> ChatAttempt | None:
        settings = self.attempt.settings
        if settings.api == "openai-unstreamed" or self._has_recovered:
            return None
        # llama.cpp's /api/chat is the same route under another name.
        if settings.api != "openai" or first.server is ServerKind.LLAMACPP:
            return self._recover([_unstreamed(settings)])
        through_ollama = replace(settings, api="ollama", for_ovai=first.server is ServerKind.OVAI)
        return self._recover([through_ollama, _unstreamed(settings)])

    def _plan_mended(self) -> ChatAttempt | None:
        refused = self.attempt
        mended = self._plan([refused.settings, *self._alternatives])
        if mended.call == refused.call:  # the API's own translation had done as much
            self.attempt = refused
            return None
        return mended

    def _guess(self, refusal: Failure) -> ChatAttempt | None:
        if has_known_cause(refusal):
            return None
        while self._mender.guess():
            guessed = self._plan_mended()
            if guessed:
                self._before_guesses = self._before_guesses or refusal
                return guessed
        return None

    def _guess_on_first_route(self, refusal: Failure) -> ChatAttempt | None:
        self.attempt = replace(self.attempt, settings=self._first.settings)
        guessed = self._guess(refusal)
        if guessed:
            self._give_up_other_route()
        return guessed

    def _give_up_other_route(self) -> None:
        """The server is not what its refusal made it seem."""
        self._refusal = None
        self._recognised = None
        self._has_recovered = False

    def _go_around(self, refusal: Failure) -> ChatAttempt | None:
        request = self._stream.request
        swapped = calls.through_llama_swap(self.attempt.call, request.model)
        if swapped and refusal.status == 404:
            self._refusal = refusal
            return self._with_call(swapped)

        may_switch = self._policy.profile in ("auto", "ovai") and self._policy.api is None
        if not may_switch or self.attempt.settings.api != "openai":
            return None
        if recognition.by_refusal(refusal, request) is not ServerKind.OVAI:
            return None
        settings = replace(self._policy.settings(request, "ovai"), api="ollama", for_ovai=True)
        if not self._can_ask(settings):
            return None
        self._recognised = "ovai"
        self._refusal = refusal
        return self._recover([settings])

    def _would_be_lost(self, first: FirstChunk, settings: Settings) -> bool:
        """Whether this reply is sure to be wrong, and the server's profile has a better route.

        That is so on OVAI, whose /v1 loses streamed text, also beside a call, and drops
        the conversation's calls.
        """
        request = self._stream.request
        if settings.api == self._policy.settings(request).api:
            return False
        if request.has_calls or (request.stream and request.tools):
            return self._can_ask(settings)
        return request.stream and not first.chunk.has_payload and not first.chunk.finish

    def _recover(self, routes: list[Settings]) -> ChatAttempt:
        self._has_recovered = True
        return self._plan(routes)

    def _plan(self, routes: list[Settings]) -> ChatAttempt:
        """Take the first route that can express the request, and keep the rest as alternatives."""
        settings, *alternatives = routes
        try:
            call = calls.first_call(self._mender.request, settings)
        except Failure as failure:
            if alternatives:
                return self._plan(alternatives)
            if self._mender.mend_for(failure):  # what an API cannot express is a refusal too
                return self._plan([settings])
            raise

        sent_names = self._mender.sent_names
        if sent_names != self._stream.request.sent_names:
            self._stream.request = self._stream.request.with_sent_names(sent_names)
        self._alternatives = alternatives
        self.attempt = ChatAttempt(
            target=self._target,
            call=call,
            translation=self._translation,
            stream=self._stream,
            learnt=self._learnt,
            settings=settings,
            request=self._mender.request,
            mended=self._mender.mended,
        )
        return self.attempt

    def _with_call(self, call: UpstreamCall) -> ChatAttempt:
        self.attempt = replace(self.attempt, call=call)
        return self.attempt

    def _can_ask(self, settings: Settings) -> bool:
        try:
            calls.first_call(self._mender.request, settings)
        except Failure:
            return False
        return True


def _unstreamed(settings: Settings) -> Settings:
    return replace(settings, api="openai-unstreamed")


def _lacks_route(ending: Ending) -> bool:
    if not isinstance(ending, Failure):
        return False
    return ending.status in (404, 405) or ending.code == "no_answer"
