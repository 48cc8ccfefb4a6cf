"""One request's state machine. What the upstream says and what time it is go in; what to do about it comes out.

Call `start`, and carry out the events that each call returns, until one is `Done`. In between, wait for what the
state expects, but no later than `deadline`, and then call `tick`. An input that the state does not expect raises.
"""

import enum
import logging
import math
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

from msgspec import Struct

from proxy.core.clients.chat.encoder import Encoder
from proxy.core.decode import errors
from proxy.core.model.chunk import Chunk
from proxy.core.model.failure import End, Ending, Failure, internal_error
from proxy.core.model.upstream_call import Purpose, UpstreamCall
from proxy.core.rules.structure.split_content import LargeDelta
from proxy.core.session.cost import HEAVY, cost_of_json
from proxy.core.session.observe import Observer, Report
from proxy.core.session.pacing import TIMER_RESOLUTION, Pacer
from proxy.core.session.repair import Repair
from proxy.core.session.retry import Progress, Retry

MAX_ERROR_BYTES = 2**20
ERROR_BODY_SECONDS = 2.0

_log = logging.getLogger("ssefix")


class SessionState(enum.Enum):
    NEW = enum.auto()
    ASKING = enum.auto()  # a call is out, and its status has not come
    BUFFERING = enum.auto()  # the reply is read whole: it is an error, or what the next call needs
    REPAIRING = enum.auto()  # the reply passes the rules
    PASSING = enum.auto()  # the reply goes to the client as it is
    PACING = enum.auto()  # the reply is over, and pieces of a lump still wait for their turn
    ENDING = enum.auto()  # all has been sent but the end, which goes over the whole answer
    DONE = enum.auto()


_READING = (SessionState.BUFFERING, SessionState.REPAIRING, SessionState.PASSING)
AFTER_THE_REPLY = (SessionState.PACING, SessionState.ENDING)
_OPEN = (SessionState.ASKING, *_READING, *AFTER_THE_REPLY)
_MOVES = {
    SessionState.NEW: {SessionState.ASKING, SessionState.DONE},
    SessionState.ASKING: {SessionState.ASKING, *_READING, SessionState.PACING, SessionState.DONE},
    SessionState.BUFFERING: {SessionState.ASKING, SessionState.PACING, SessionState.DONE},
    SessionState.REPAIRING: {SessionState.ASKING, SessionState.PACING, SessionState.DONE},
    SessionState.PASSING: {SessionState.DONE},
    SessionState.PACING: {SessionState.ENDING, SessionState.DONE},
    SessionState.ENDING: {SessionState.DONE},
    SessionState.DONE: set(),
}


class IllegalMove(RuntimeError):
    pass


class Ask(NamedTuple):
    """Drop the present reply, and make this call."""

    upstream: str
    call: UpstreamCall


class Tokenize(NamedTuple):
    """Answer with `receive_tokens`."""

    lump: LargeDelta
    model: str


class Respond(NamedTuple):
    """Send the response's head. Without a content type, the body is the upstream's, and keeps its labels."""

    status: int
    content_type: str | None
    length: int | None = None


class Done(NamedTuple):
    """Send the last bytes. With `None`, break the connection, so that the client sees the cut too."""

    data: bytes | None


Event: TypeAlias = bytes | Ask | Tokenize | Respond | Done


class Skipped(Struct, gc=False):
    """What the fast path has made of a read. A `NamedTuple` would take microseconds of every token."""

    output: bytes  # to be sent
    rest: bytes  # for `receive_body`


class Heartbeats(NamedTuple):
    first: float = (
        math.inf
    )  # while no upstream has accepted the request, since a heartbeat commits to status 200
    later: float = math.inf


class Session:
    def __init__(
        self,
        retry: Retry,
        encoder: Encoder,
        report: Report,
        observers: Sequence[Observer] = (),
        heartbeats: Heartbeats = Heartbeats(),  # noqa: B008
    ) -> None:
        self.state = SessionState.NEW
        self.deadline = math.inf  # may be early, since a token on the fast path does not move it
        self.has_responded = False
        self._retry, self._encoder, self._report, self._observers = (
            retry,
            encoder,
            report,
            observers,
        )
        self._heartbeats, self._heartbeat_seconds = heartbeats, heartbeats.first
        self._repair: Repair
        self._body_observers = [
            each for each in observers if type(each).received is not Observer.received
        ]
        self._fast_path: Callable[[bytes], tuple[bytes, int]] | None = (
            None  # what to send, and how much that takes
        )
        self._pacer = Pacer()
        self._events: list[Event] = []
        self._now = self._heard_at = self._sent_at = 0.0
        self._status, self._content_type = 0, ""
        self._body = (
            bytearray()
        )  # of a reply that is buffered, or that an unstreamed request may get as it came
        self._backlog = 0  # bytes of the reply since the client last got all that there was
        self._ending: Ending = End.DONE

    @property
    def load(self) -> int:
        """Of the work that the next input may set off, beside reading that input. See load.py."""
        if self.state is SessionState.NEW:
            return cost_of_json(self._retry.request.size)
        if self.state in (SessionState.PASSING, SessionState.DONE):
            return 0
        load = cost_of_json(self._backlog + self._encoder.kept_size)
        if self.state is SessionState.ENDING:
            return load + max(cost_of_json(self._retry.request.size), self._repair.kept_size)
        return load + self._repair.load

    def start(self, now: float) -> list[Event]:
        self._sent_at = now
        return self._step((SessionState.NEW,), now, self._ask)

    def receive_head(self, status: int, headers: Mapping[str, str], now: float) -> list[Event]:
        return self._step((SessionState.ASKING,), now, self._head, status, headers)

    def skip_rules(self, data: bytes, now: float) -> Skipped:
        """Take the events at the start of a read that fit the fast path. That is quick, whatever the load."""
        if not self._fast_path:
            return Skipped(b"", data)
        output, end = self._fast_path(data)
        self._heard_at = now
        if end and self._body_observers:
            self._note_read(data[:end], now)
        if output:
            self._sent_at = now
        return Skipped(output, data[end:])

    def receive_body(self, data: bytes, now: float) -> bytes | list[Event]:
        """Mere bytes are to be sent, and leave the state as it was."""
        skipped = self.skip_rules(data, now)
        if skipped.output and not skipped.rest:
            return skipped.output
        self._note_read(skipped.rest, now)
        self._now = now
        self._send(skipped.output)
        return self._step(_READING, now, self._read, skipped.rest)

    def receive_end(self, failure: Failure | None, now: float) -> list[Event]:
        """The reply is over, or never began."""
        return self._step((SessionState.ASKING, *_READING), now, self._end_reply, failure)

    def receive_tokens(self, tokens: list[bytes] | None, now: float) -> list[Event]:
        for observer in self._observers:
            observer.tokenized(tokens, now)
        return self._step(
            (SessionState.REPAIRING, SessionState.PACING), now, self._pacer.split, tokens, now
        )

    def tick(self, now: float) -> list[Event]:
        return self._step(_OPEN, now, self._check_silence)

    def abort(self, failure: Failure, now: float) -> list[Event]:
        """End now, with no further attempt. Held text is released before the error."""
        return self._step(_OPEN, now, self._abort, failure)

    def cancel(self, now: float) -> None:
        """The client has left."""
        if self.state is not SessionState.DONE:
            self._now = now
            self._repair.close(internal_error())  # the rules let go of what they hold
            self._finish(None)

    def note_upload(self, now: float) -> None:
        """The upstream is still taking the request's body, so its silence means nothing."""
        self._heard_at = now

    def _note_read(self, data: bytes, now: float) -> None:
        self._heard_at = now
        for observer in self._body_observers:
            observer.received(data, now)

    def _step(
        self,
        expected: tuple[SessionState, ...],
        now: float,
        action: Callable[..., None],
        *given: Any,
    ) -> list[Event]:
        if self.state not in expected:
            raise IllegalMove(f"this input is not expected while {self.state.name}")
        self._now = now
        try:
            action(*given)
            self._deliver()
        except IllegalMove:
            raise
        except Exception as error:
            self._fail(error)
        self.deadline = min(
            self._pacer.next_time, self._heartbeat_time(), self._heard_at + self._read_timeout()
        )
        if self.state is SessionState.ENDING:
            self.deadline = now
        self._fast_path = self._find_fast_path()
        events, self._events = self._events, []
        return events

    def _find_fast_path(self) -> Callable[[bytes], tuple[bytes, int]] | None:
        if self.state is SessionState.PASSING:
            secrets = self._retry.attempt.target.secrets
            mask = secrets.mask if self._status >= 300 else secrets.mask_errors
            return lambda data: (mask(data), len(data))
        if self.state is not SessionState.REPAIRING or not self._repair.fast_path:
            return None
        run, encoder = self._repair.fast_path.run, self._encoder

        def recoded(data: bytes) -> tuple[bytes, int]:
            events, end = (b"", 0) if encoder.is_full else run(data)
            return encoder.recode(events), end

        return run if encoder.passes_chat_events else recoded

    def _move(self, state: SessionState) -> None:
        if state not in _MOVES[self.state]:
            raise IllegalMove(f"from {self.state.name} to {state.name}")
        self.state = state

    # The upstream's side

    def _ask(self) -> None:
        attempt = self._retry.next_attempt(self._now)
        if self.state is SessionState.NEW or attempt.stream is not self._repair.stream:
            self._repair = Repair(attempt.stream, self._retry, self._observers)
            self._report.upstream = attempt.target.name
            for observer in self._observers:
                observer.routed(attempt, self._now)
        for observer in self._observers:
            observer.asked(attempt, self._now)
        self._move(SessionState.ASKING)
        self._heard_at, self._body = self._now, bytearray()
        self._repair.begin()
        self._events.append(Ask(attempt.target.name, attempt.call))

    def _head(self, status: int, headers: Mapping[str, str]) -> None:
        for observer in self._observers:
            observer.replied(status, headers, self._now)
        attempt = self._retry.attempt
        self._heard_at, self._status, self._content_type = (
            self._now,
            status,
            headers.get("content-type", "text/plain"),
        )
        if (
            status in errors.UNAVAILABLE
            and self._retry.has_fallback
            and self._repair.progress is Progress.NONE
        ):
            self._end_reply(errors.from_response(status, b""))
        elif (
            self._is_verbatim
            and not self._repair.needs_chunks
            and not self._must_read_error(status)
        ):
            self._move(SessionState.PASSING)
            self._report.is_unrepaired |= bool(self._retry.request.body) and status < 300
            self._respond(Respond(status, None))
        elif 300 <= status < 400:
            self._end_reply(attempt.target.redirected(headers))
        elif status >= 400 or (attempt.call.purpose is Purpose.PROMPT):
            self._move(SessionState.BUFFERING)
        else:
            self._move(SessionState.REPAIRING)
            self._repair.server = headers.get("server", "")
        if status < 300:
            self._heartbeat_seconds = self._heartbeats.later

    def _must_read_error(self, status: int) -> bool:
        has_keys = bool(self._retry.attempt.target.secrets)
        return status >= 300 and (self.has_responded or (status >= 400 and has_keys))

    @property
    def _is_verbatim(self) -> bool:
        return self._retry.attempt.policy.repairs_nothing and self._encoder.passes_chat_events

    def _read(self, data: bytes) -> None:
        attempt = self._retry.attempt
        self._backlog += len(data)
        limit = MAX_ERROR_BYTES if self._status >= 400 else attempt.stream.limits.max_event_bytes
        if len(self._body) <= limit and (
            self.state is SessionState.BUFFERING or not self._encoder.is_streamed
        ):
            self._body += data
        if self.state is SessionState.REPAIRING:
            self._repair.feed(data, may_skip=self._encoder.is_streamed and self._pacer.is_idle)
            self._conclude()
        elif len(self._body) > limit:
            self._end_reply(None)

    def _end_reply(self, failure: Failure | None) -> None:
        attempt = self._retry.attempt
        if self.state is SessionState.BUFFERING and self._status >= 400:
            failure = attempt.target.refused(attempt.call.path, self._status, bytes(self._body))
        elif self.state is SessionState.BUFFERING and failure is None:
            try:
                self._retry.after_preparation(bytes(self._body))
            except Failure as error:
                failure = error.detached()
            else:
                self._ask()
                return
        failure = failure and failure.masked(attempt.target.secrets)
        for observer in self._observers:
            observer.reply_ended(failure, self._now)
        if self.state is SessionState.PASSING:
            self._finish(failure or End.DONE, None if failure else b"")
            self._report.outcome = (
                "upstream_error" if self._status >= 400 and not failure else self._report.outcome
            )
        else:
            self._repair.end(failure)
            self._conclude()

    def _conclude(self) -> None:
        """If the reply is over: ask again, or settle how the answer ends."""
        if self._retry.has_next:
            self._ask()
        elif ending := self._repair.ending:
            failed = self._retry.attempt.target
            if final := self._retry.after_ending(
                ending, self._repair.opening, self._repair.progress
            ):
                self._close(final)
                return
            if isinstance(ending, Failure) and self._retry.target is not failed:
                self._report.failed_upstreams += (failed.name,)
                for observer in self._observers:
                    observer.fell_back(failed, self._retry.target, ending.masked(failed.secrets))
            self._ask()

    def _close(self, ending: Ending) -> None:
        self._ending = self._repair.close(ending)
        self._move(SessionState.PACING)

    def _abort(self, failure: Failure) -> None:
        self._retry.give_up()
        if self.state not in AFTER_THE_REPLY:
            self._status, self._body = (
                0,
                bytearray(),
            )  # the abort is the cause, whatever was being read
            self._end_reply(failure)
        self._pacer.stop_pacing()

    def _fail(self, error: Exception) -> None:
        if not isinstance(error, Failure):
            _log.error("a request failed inside the proxy", exc_info=error)
        failure = error.detached() if isinstance(error, Failure) else internal_error()
        if self.state in (SessionState.NEW, SessionState.PASSING, *AFTER_THE_REPLY):
            self._end(failure)
        else:
            self._close(failure)
            self._events = self._step((SessionState.PACING,), self._now, self._pacer.stop_pacing)

    def _read_timeout(self) -> float:
        if self.state not in _READING and self.state is not SessionState.ASKING:
            return math.inf
        idle = self._retry.attempt.target.idle_timeout_seconds
        if self.state is SessionState.BUFFERING and self._status >= 400:
            return min(idle, ERROR_BODY_SECONDS)
        return (self.state is SessionState.REPAIRING and self._repair.read_timeout) or idle

    def _check_silence(self) -> None:
        if self._is_due(self._heard_at + self._read_timeout()):
            self._end_reply(self._retry.attempt.target.silent())

    # The client's side

    def _deliver(self) -> None:
        if self.state is SessionState.DONE:
            return
        if self.state is SessionState.ENDING:
            self._end(self._ending)
            return
        for item in self._repair.take():
            if isinstance(item, Chunk):
                self._report.note_chunk(item, self._now)
            self._pacer.add(item, self._now)
        if isinstance(self._ending, Failure):
            self._pacer.stop_pacing()
        if due := self._pacer.due(self._now):
            for observer in self._observers:
                observer.sent(due, self._now)
            self._send(self._encoder.encode(due))
        if self._pacer.is_idle and self.state is SessionState.PACING:
            self._move(SessionState.ENDING)
            if (
                self.load < HEAVY
            ):  # else it is a step of its own, which the caller knows to be heavy
                self._end(self._ending)
        elif lump := self._pacer.needs_tokens:
            self._events.append(Tokenize(lump, self._repair.stream.request.model))
        elif self._is_due(self._heartbeat_time()):
            self._send(self._encoder.heartbeat())
        elif due and self._pacer.is_idle and self._encoder.is_streamed:
            self._backlog = 0

    def _heartbeat_time(self) -> float:
        if not self._encoder.is_streamed or self.state in (SessionState.PASSING, SessionState.DONE):
            return math.inf
        if not self.has_responded and self._is_verbatim:
            return math.inf  # the status and the headers are the upstream's to give
        return self._sent_at + self._heartbeat_seconds

    def _is_due(self, moment: float) -> bool:
        return moment <= self._now + TIMER_RESOLUTION

    def _respond(self, head: Respond) -> None:
        if not self.has_responded:
            self.has_responded, self._heartbeat_seconds = True, self._heartbeats.later
            self._events.append(head)

    def _send(self, data: bytes) -> None:
        if data:
            self._respond(Respond(200, self._encoder.content_type))
            self._sent_at = self._now
            if self._events and isinstance(self._events[-1], bytes):
                data = self._events.pop() + data  # type: ignore[operator]
            self._events.append(data)

    def _end(self, ending: Ending) -> None:
        if isinstance(ending, Failure) and self.state is not SessionState.NEW:
            ending = ending.masked(self._retry.attempt.target.secrets)
        if self.has_responded:
            self._finish(
                ending, None if self.state is SessionState.PASSING else self._encoder.end(ending)
            )
            return
        content_type = "application/json"
        if not isinstance(ending, Failure):
            body = self._encoder.whole(bytes(self._body) if self._repair.is_untouched else None)
        elif self._body and self._is_verbatim:
            body, content_type = (
                self._retry.attempt.target.secrets.mask(bytes(self._body)),
                self._content_type,
            )
        else:
            body = self._encoder.error(ending)
        self._respond(
            Respond(ending.status if isinstance(ending, Failure) else 200, content_type, len(body))
        )
        self._finish(ending, body)

    def _finish(self, ending: Ending | None, data: bytes | None = None) -> None:
        if self.state is not SessionState.NEW:
            self._report.repairs = self._repair.repairs
            self._report.hints = self._repair.hints(self._report.finish, ending) if ending else ()
            if self._pacer.spared:
                self._report.repairs -= Counter(split_content=self._pacer.spared)
            for advice in self._retry.finish(self._report, self._now):
                for observer in self._observers:
                    observer.advised(advice)
        if ending:
            self._report.note_ending(ending)
        self._move(SessionState.DONE)
        self._fast_path = None
        self._events.append(Done(data))
