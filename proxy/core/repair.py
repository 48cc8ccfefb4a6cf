"""One client request, from the upstream's bytes to the chunks that the client gets. The core's front door.

    repair = Repair(stream, policy)
    while repair.ending is None:
        make repair.attempt.call, then repair.begin(server header)
        while repair.reading: repair.feed(bytes), or repair.end(failure or None)
        (after each of these, send what repair.take() gives)

The loop turns more than once when a stream has to be asked for again. The client still sees one stream.
"""

import logging
from collections import Counter
from dataclasses import dataclass, replace
from typing import NamedTuple

from proxy.core import apis, profiles
from proxy.core.apis import Api, Call
from proxy.core.chunk import Chunk
from proxy.core.failure import End, Ending, Failure
from proxy.core.framing import Comment
from proxy.core.pipeline import Observer, Pipeline
from proxy.core.profiles import Opening, Policy, Settings
from proxy.core.reading import Item, Reader
from proxy.core.shortcut import Shortcut
from proxy.core.stream import Stream

SILENCE_AFTER_FINISH_SECONDS = 5.0
WAIT_FOR_LATE_USAGE_SECONDS = 0.25

_log = logging.getLogger("ssefix")


@dataclass(frozen=True)
class Attempt:
    settings: Settings
    call: Call


class Detour(NamedTuple):
    """A way around an empty stream, which later requests may take from the start."""

    profile: str | None = None
    api: Api | None = None
    unset_think: bool = False


class Repair:
    def __init__(
        self, stream: Stream, policy: Policy, detour: Detour | None = None, observer: Observer | None = None
    ) -> None:
        """Raises a `Failure` with status 400 for a request that the configured API cannot express."""
        self.stream = stream
        self.attempt: Attempt
        self.ending: Ending | None = None
        self.reading = False
        self.shortcut: Shortcut | None = None  # data that it takes may go to the client in place of `feed`
        self.recognised = detour.profile if detour else None
        self.asked_again = False
        self._policy = policy
        self._output: list[Chunk | Comment] = []
        self._pipeline = Pipeline(stream, self._output.append, observer)
        self._reader = Reader(stream)
        self._repairs: Counter[str] = Counter()
        self._server = ""
        self._first: Chunk | None = None
        self._saw_done = False
        self._aborted = False
        self._alternatives: list[Settings] = []  # to try in turn, should the upstream not serve the present one
        settings = policy.settings(stream.request)
        if detour and detour.profile:
            self._plan_for_profile(detour.profile)
        elif detour and detour.api:
            self._plan(replace(settings, api=detour.api, unset_think=detour.unset_think), settings)
        else:
            self._plan(settings)

    @property
    def patience(self) -> float | None:
        """How many seconds of silence from the upstream should end the reply, if that is known to be whole."""
        if self._saw_done:
            return WAIT_FOR_LATE_USAGE_SECONDS
        return SILENCE_AFTER_FINISH_SECONDS if self.stream.all_finished else None

    @property
    def has_begun(self) -> bool:
        """Whether any of an answer has come in."""
        return self._first is not None or self.asked_again

    @property
    def form(self) -> str:
        return self._reader.form

    @property
    def repairs(self) -> Counter[str]:
        return self._pipeline.repairs() + self._repairs + Counter(framing=self._reader.framing_faults)

    def begin(self, server: str = "") -> None:
        self._server, self._first, self._saw_done, self.reading = server, None, False, True
        self._reader, self.shortcut = Reader(self.stream), None
        self._pipeline.start(profiles.select_rules(self.attempt.settings.rules))

    def feed(self, data: bytes) -> None:
        items = self._reader.feed(data)
        self._handle(items)
        self.shortcut = None
        last = self._output[-1] if self._output and items and self._output[-1] is items[-1] else None
        if self.reading and isinstance(last, Chunk) and last.content and self.stream.request.stream:
            readers = self._pipeline.text_readers(last.index)
            self.shortcut = None if readers is None else Shortcut.after(last, data, readers)

    def end(self, failure: Failure | None = None) -> None:
        """The reply is over, or never began."""
        if not self.reading:
            self.begin()
        self._handle([*self._reader.close(), failure or End.CLOSED], failure)

    def abort(self, failure: Failure) -> None:
        """End the stream now, with no further attempt."""
        self._alternatives, self._aborted = [], True
        if self.ending is None:
            self.end(failure)

    def take(self) -> list[Chunk | Comment]:
        output = self._output.copy()
        self._output.clear()
        return output

    def _handle(self, items: list[Item], cause: Failure | None = None) -> None:
        try:
            for item in items:
                if not self.reading:
                    return
                if isinstance(item, Chunk):
                    if self._first is None or self._saw_done:
                        self._edge_chunk(item)
                    else:
                        self._pipeline.feed(item)
                elif isinstance(item, Comment):
                    self._output.append(item)
                elif item is End.DONE and self._may_get_late_usage():
                    self._saw_done = True
                elif self._saw_done:
                    self._conclude(End.DONE)
                else:
                    # Half an event is only the symptom, if the connection's own failure is known.
                    self._conclude(cause if cause and isinstance(item, Failure) and item.broke_off else item)
        except Exception as error:
            self._close(_as_failure(error))

    def _edge_chunk(self, chunk: Chunk) -> None:
        """A chunk that opens the reply, or follows its `[DONE]`."""
        if self._saw_done:
            if chunk.body.get("usage") and not chunk.has_payload:
                self._pipeline.feed(chunk)
                self._conclude(End.DONE)
            return
        if chunk.choice is not None:
            if self._alternatives and self.attempt.settings.api == "ollama" and self._reader.form != "ollama":
                self._plan(*self._alternatives)
                return
            self._first, self._alternatives = chunk, []
            self._recognise(chunk)
        if self.reading:
            self._pipeline.feed(chunk)

    def _recognise(self, chunk: Chunk) -> None:
        if self._policy.profile != "auto" or self.recognised or self.asked_again:
            return
        name = profiles.recognise(Opening(self.stream.request, self._server, chunk))
        if name is None:
            return
        self.recognised = name
        settings = self._policy.settings(self.stream.request, name)
        if settings.api == self._policy.settings(self.stream.request).api:
            self.attempt = Attempt(replace(settings, api=self.attempt.settings.api), self.attempt.call)
            self._pipeline.start(profiles.select_rules(settings.rules))
        else:
            self._ask_again()
            self._plan_for_profile(name)

    def _may_get_late_usage(self) -> bool:
        request = self.stream.request
        in_sse = self._reader.form == "chunk" and not self._saw_done
        return in_sse and request.stream and request.wants_usage and self.stream.usage is None

    def _conclude(self, ending: Ending) -> None:
        if self._first is None:
            overloaded = isinstance(ending, Failure) and (ending.unavailable or ending.status == 429)
            if self._alternatives and not overloaded:
                self._plan(*self._alternatives)
                return
            if not isinstance(ending, Failure):
                said = self._reader.stray_text
                message = "the upstream's reply holds no answer" + (f": {said}" if said else "")
                ending = Failure(message, "no_answer", quotes=bool(said))
        ending = self._pipeline.judge(ending)
        may_ask = not (self.asked_again or self._aborted)
        if ending is End.EMPTY and may_ask and (routes := self._routes_around_empty_stream()):
            self._ask_again()
            self._plan(*routes)
        else:
            self._close(End.DONE if ending is End.EMPTY else ending)

    def _close(self, ending: Ending) -> None:
        self.reading = False
        if isinstance(ending, Failure) and ending.code == "stream_cut" and self._reader.stray_text:
            ending = replace(ending, message=f"{ending}. It said: {self._reader.stray_text}", quotes=True)
        self.ending = ending
        try:
            self._pipeline.flush(failed=isinstance(ending, Failure))
        except Exception as error:
            if not isinstance(ending, Failure):
                self._close(_as_failure(error))

    def _routes_around_empty_stream(self) -> list[Settings]:
        settings = self.attempt.settings
        if settings.api == "openai-unstreamed":
            return []
        unstreamed = replace(settings, api="openai-unstreamed")
        if settings.api != "openai" or self._server.startswith("llama.cpp"):  # its /api/chat is the same route
            return [unstreamed]
        on_gemini = self._first is not None and profiles.is_gemini(self._first)
        return [replace(settings, api="ollama", unset_think=on_gemini), unstreamed]

    def _ask_again(self) -> None:
        self.asked_again = True
        self._repairs["empty_stream"] += 1

    def _plan_for_profile(self, name: str) -> None:
        settings = self._policy.settings(self.stream.request, name)
        self._plan(settings, replace(settings, api="openai-unstreamed"))

    def _plan(self, settings: Settings, *alternatives: Settings) -> None:
        self.reading = False
        try:
            call = apis.first_call(settings.api, self.stream.request, settings.unset_think)
        except Failure:
            if not alternatives:
                raise
            self._plan(*alternatives)
        else:
            self.attempt, self._alternatives = Attempt(settings, call), list(alternatives)


def _as_failure(error: Exception) -> Failure:
    if isinstance(error, Failure):
        return error
    # A rule that raised is not skipped, because it may be holding text.
    _log.error("a rule failed", exc_info=error)
    return Failure(
        f"ssefix failed while repairing this stream ({type(error).__name__})", "internal", 500, "server_error"
    )
