"""The client's side of a session: the response's head, its body at the right pace, and its end."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeAlias

from proxy.core.clients.base import ClientApi
from proxy.core.clients.encoder import EVENT_STREAM, Encoder, Output
from proxy.core.model.chunk import Chunk
from proxy.core.model.failure import Ending, Failure
from proxy.core.session.events import Event, Finish, Respond, Send, Tokenize
from proxy.core.session.observer import Observer
from proxy.core.session.pacing import Pacer
from proxy.core.session.report import Report

_JSON = "application/json"
_MAX_TOKENIZER_SECONDS = 0.25


# Takes the start of a read, past the rules. It returns what to send for that, and where it ends.
Shortcut: TypeAlias = Callable[[bytes], tuple[bytes, int]]


class Heartbeats(NamedTuple):
    """The seconds of silence after which a streamed response gets a heartbeat."""

    first: float = math.inf  # until an upstream takes the request, as a heartbeat commits to 200
    later: float = math.inf


NO_HEARTBEATS = Heartbeats()


class Outbox:
    """Collects the events of one step, until the session returns them."""

    def __init__(
        self, api: ClientApi, report: Report, observers: Sequence[Observer], heartbeats: Heartbeats
    ) -> None:
        self.encoder = Encoder()  # writes nothing, until the request is asked as a chat request
        self.pacer = Pacer()
        self.has_responded = False
        self.sent_at = 0.0
        self._api = api
        self._report = report
        self._observers = observers
        self._heartbeats = heartbeats
        self._heartbeat_seconds = heartbeats.first
        self._events: list[Event] = []

    @property
    def heartbeat_time(self) -> float:
        if not self.encoder.is_streamed:
            return math.inf
        return self.sent_at + self._heartbeat_seconds

    def note_accepted(self) -> None:
        """An upstream has taken the request, so there is little left to lose by a status 200."""
        self._heartbeat_seconds = self._heartbeats.later

    def emit(self, event: Event) -> None:
        self._events.append(event)

    def take_events(self) -> list[Event]:
        events = self._events
        self._events = []
        return events

    def respond(self, head: Respond) -> None:
        if not self.has_responded:
            self.has_responded = True
            self.note_accepted()
            self.emit(head)

    def send(self, data: bytes, now: float) -> None:
        if not data:
            return
        if not self.has_responded:
            self.respond(Respond(200, EVENT_STREAM))
        self.sent_at = now
        if self._events and isinstance(self._events[-1], Send):  # one write is cheaper than two
            self._events[-1] = Send(self._events[-1].data + data)
        else:
            self.emit(Send(data))

    def encoding(self, fast_path: Shortcut) -> Shortcut:
        """The fast path, with its chat events in the client's form."""
        encoder = self.encoder
        if encoder.passes_chat_events:
            return fast_path

        def run_and_recode(data: bytes) -> tuple[bytes, int]:
            if encoder.is_full:
                return b"", 0
            events, end = fast_path(data)
            return encoder.recode(events), end

        return run_and_recode

    def send_heartbeat(self, now: float) -> None:
        self.send(self.encoder.heartbeat(), now)

    def queue(self, output: Sequence[Output], now: float) -> None:
        for item in output:
            if isinstance(item, Chunk):
                self._report.note_chunk(item, now)
            self.pacer.add(item, now)

    def send_due(self, now: float) -> bool:
        """Return whether anything was due."""
        due = self.pacer.due(now)
        if not due:
            return False
        for observer in self._observers:
            observer.sent(due, now)
        self.send(self.encoder.encode(due), now)
        return True

    def ask_for_tokens(self, model: str) -> bool:
        """Return whether a large delta is waiting for its tokens."""
        delta = self.pacer.needs_tokens
        if delta is None:
            return False
        half_the_lag = delta.options.max_lag_ms / 1000 / 2
        seconds = min(_MAX_TOKENIZER_SECONDS, half_the_lag)
        self.emit(Tokenize(delta.content, delta.options.tokenizer, model, seconds))
        return True

    def end(self, ending: Ending, original: bytes | None) -> None:
        """`original` is the upstream's own body, if that is a completion that needed no repair."""
        if self.has_responded:
            self.emit(Finish(self.encoder.end(ending)))
        elif isinstance(ending, Failure):
            failure = self.encoder.with_partial_answer(ending)
            self.send_whole(failure.status, _JSON, self._api.error_body(failure))
        elif self.encoder.is_streamed:  # the rules have left no chunk of it
            self.respond(Respond(200, EVENT_STREAM))
            self.emit(Finish(self.encoder.end(ending)))
        else:
            self.send_whole(200, _JSON, self.encoder.whole(original))

    def send_whole(self, status: int, content_type: str, body: bytes) -> None:
        self.respond(Respond(status, content_type, len(body)))
        self.emit(Finish(body))
