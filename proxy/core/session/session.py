"""One request's state machine. What the upstream says and the time go in; what to do comes out.

Call `start`, and carry out the events that each call returns, until the state is DONE. In between,
wait for what the state expects, but no later than `deadline`, and then call `tick`. An input that
the state does not expect raises `IllegalMove`.
"""

import logging
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from msgspec import Struct

from proxy.core.clients.base import ClientRequest
from proxy.core.decode import errors
from proxy.core.model.failure import End, Ending, Failure, internal_error
from proxy.core.model.upstream_call import Purpose
from proxy.core.servers.target import Target
from proxy.core.session import passing, wrap_up
from proxy.core.session.attempts import Attempt, BufferedReply, ChatAttempt, Progress, Result
from proxy.core.session.cost import HEAVY, cost_of_json
from proxy.core.session.events import Ask, BreakOff, Event, Finish, Respond
from proxy.core.session.memory import Memory
from proxy.core.session.observer import Observer
from proxy.core.session.outbox import NO_HEARTBEATS, Heartbeats, Outbox, Shortcut
from proxy.core.session.pacing import TIMER_RESOLUTION
from proxy.core.session.planner import Planner
from proxy.core.session.repairer import Repairer
from proxy.core.session.report import Report
from proxy.core.session.states import (
    AFTER_THE_REPLY,
    AWAITING_UPSTREAM,
    OPEN,
    READING,
    IllegalMove,
    SessionState,
    check_move,
)

MAX_ERROR_BYTES = 2**20
MAX_PAGE_BYTES = 2**16  # of a lookup, or of a reply that is screened and is no error
SHORT_BODY_SECONDS = 2.0  # to wait for a body that should come at once

_log = logging.getLogger("ssefix")


class Skipped(Struct, gc=False):
    """What the fast path has made of a read. A `NamedTuple` would slow every token down."""

    output: bytes  # to be sent
    rest: bytes  # for `receive_body`


def open_session(
    request: ClientRequest,
    targets: Sequence[Target],
    memory: Memory,
    report: Report,
    observers: Sequence[Observer] = (),
    heartbeats: Heartbeats = NO_HEARTBEATS,
) -> "Session":
    """`targets` are the upstream that the request's model routes to, and then its fallbacks."""
    planner = Planner(request, targets, memory)
    outbox = Outbox(request.api, report, observers, heartbeats)
    return Session(request, planner, outbox, memory, report, observers)


class Session:
    """Make one with `open_session`. Only one thread may use it at a time."""

    def __init__(
        self,
        request: ClientRequest,
        planner: Planner,
        outbox: Outbox,
        memory: Memory,
        report: Report,
        observers: Sequence[Observer],
    ) -> None:
        self.state = SessionState.NEW
        self.deadline = math.inf  # may be early, since a token on the fast path does not move it
        self.attempt: Attempt  # the latest, from `start` on
        self._request = request
        self._planner = planner
        self._outbox = outbox
        self._memory = memory
        self._report = report
        self._observers = observers
        self._body_observers = [each for each in observers if _hears_bodies(each)]
        self._needs_chunks = any(observer.needs_chunks for observer in observers)

        self._reply = BufferedReply()
        self._repairer: Repairer | None = None  # from the first chat attempt on
        self._shortcut: Shortcut | None = None
        self._now = 0.0
        self._asked_at = 0.0
        self._replied_at = 0.0
        self._heard_at = 0.0
        self._backlog = 0  # bytes of the reply since the client last got all that there was
        self._ending: Ending = End.DONE  # settled on the move to PACING

    @property
    def has_responded(self) -> bool:
        return self._outbox.has_responded

    @property
    def cost(self) -> int:
        """Of the work that the next input may set off, beside reading it. See cost.py."""
        if self.state in (SessionState.PASSING, SessionState.DONE):
            return 0
        kept = cost_of_json(self._backlog + self._outbox.encoder.kept_size)
        if self._repairer is None:
            return kept + self._planner.cost
        if self.state is SessionState.ENDING:
            return kept + max(self._planner.cost, self._repairer.answer.size)
        return kept + self._repairer.cost

    @property
    def cost_of_cancel(self) -> int:
        if self.state is SessionState.DONE:
            return 0
        return self.cost + self._planner.cost

    # Inputs

    def start(self, now: float) -> list[Event]:
        self._outbox.sent_at = now
        return self._step([SessionState.NEW], now, self._start)

    def receive_head(self, status: int, headers: Mapping[str, str], now: float) -> list[Event]:
        """If the state is PASSING after this, the body is to keep its content encoding."""
        reply = BufferedReply(status, headers)
        return self._step([SessionState.ASKING], now, self._receive_head, reply)

    def skip_rules(self, data: bytes, now: float) -> Skipped:
        """Take the events at the start of a read that fit the fast path. That is always quick."""
        if not self._shortcut:
            return Skipped(b"", data)
        output, end = self._shortcut(data)
        self._heard_at = now
        if end and self._body_observers:
            self._note_read(data[:end], now)
        if output:
            self._outbox.sent_at = now
        return Skipped(output, data[end:])

    def receive_body(self, data: bytes, now: float) -> list[Event]:
        skipped = self.skip_rules(data, now)
        self._outbox.send(skipped.output, now)
        if skipped.output and not skipped.rest:
            return self._outbox.take_events()
        return self._step(READING, now, self._receive_body, skipped.rest)

    def receive_end(self, failure: Failure | None, now: float) -> list[Event]:
        """The reply is over, or never began."""
        return self._step(AWAITING_UPSTREAM, now, self._end_reply, failure)

    def receive_tokens(self, tokens: list[bytes] | None, now: float) -> list[Event]:
        for observer in self._observers:
            observer.tokenized(tokens, now)
        expected = (SessionState.REPAIRING, SessionState.PACING)
        return self._step(expected, now, self._outbox.pacer.split, tokens, now)

    def tick(self, now: float) -> list[Event]:
        return self._step(OPEN, now, self._check_silence)

    def abort(self, failure: Failure, now: float) -> list[Event]:
        """End now, with no further attempt. Held text is released before the error."""
        return self._step(OPEN, now, self._abort, failure)

    def cancel(self, now: float) -> None:
        """The client has left."""
        if self.state is SessionState.DONE:
            return
        self._now = now
        if self._repairer:
            self._repairer.close(internal_error())  # the rules let go of what they hold
        self._finish(None)

    def note_upload(self, now: float) -> None:
        """The upstream is still taking the request's body, so its silence means nothing."""
        self._heard_at = now

    # One step

    def _step(
        self,
        expected: Sequence[SessionState],
        now: float,
        action: Callable[..., None],
        *arguments: Any,
    ) -> list[Event]:
        if self.state not in expected:
            raise IllegalMove(f"this input is not expected while {self.state.name}")
        self._now = now
        self._run(action, *arguments)
        self.deadline = self._next_deadline()
        self._shortcut = self._find_shortcut()
        return self._outbox.take_events()

    def _run(self, action: Callable[..., None], *arguments: Any) -> None:
        try:
            action(*arguments)
            self._deliver()
        except IllegalMove:
            raise
        except Failure as failure:
            self._fail(failure.detached())
        except Exception as error:
            _log.error("a request failed inside the proxy", exc_info=error)
            self._fail(internal_error())

    def _move(self, state: SessionState) -> None:
        check_move(self.state, state)
        self.state = state

    def _find_shortcut(self) -> Shortcut | None:
        if self.state is SessionState.PASSING:
            mask = passing.mask_for(self._reply, self.attempt.target.secrets)
            return lambda data: (mask(data), len(data))
        if self.state is SessionState.REPAIRING and self._repairer and self._repairer.fast_path:
            return self._outbox.encoding(self._repairer.fast_path.run)
        return None

    # Attempts

    def _start(self) -> None:
        self._ask(self._planner.first_attempt(self._now))

    def _ask(self, attempt: Attempt) -> None:
        self._move(SessionState.ASKING)
        self.attempt = attempt
        self._reply = BufferedReply()
        self._asked_at = self._now
        self._heard_at = self._now
        if attempt.call.purpose is not Purpose.LOOKUP:
            self._report.upstream = attempt.target.name
        if isinstance(attempt, ChatAttempt):
            self._prepare_repair(attempt)
        elif attempt.call.purpose is Purpose.FORWARD:
            for observer in self._observers:
                observer.forwarded(attempt, self._now)
        self._outbox.emit(Ask(attempt.target.name, attempt.call))

    def _prepare_repair(self, attempt: ChatAttempt) -> None:
        is_new_upstream = self._repairer is None or self._repairer.stream is not attempt.stream
        if self._repairer is None or is_new_upstream:
            self._repairer = Repairer(attempt.stream, self._observers)
        self._repairer.begin_reply(attempt.selection)
        self._outbox.encoder = attempt.translation.encoder
        for observer in self._observers:
            if is_new_upstream:
                observer.routed(attempt, self._now)
            observer.asked(attempt, self._now)

    def _ask_again_or_close(self, ending: Ending) -> None:
        first_chunk = self._repairer.first_chunk if self._repairer else None
        result = Result(ending, first_chunk, self._progress, self._now - self._asked_at)
        attempt = self._planner.after_ending(result, self._now)
        if attempt is None:
            self._close(self._planner.final_ending(result))
            return
        failed = self.attempt.target
        if attempt.target is not failed and isinstance(ending, Failure):
            self._report.failed_upstreams += (failed.name,)
            for observer in self._observers:
                observer.fell_back(failed, attempt.target, ending.masked(failed.secrets))
        self._ask(attempt)

    @property
    def _progress(self) -> Progress:
        return self._repairer.progress if self._repairer else Progress.NONE

    # Replies

    def _receive_head(self, reply: BufferedReply) -> None:
        for observer in self._observers:
            observer.replied(reply.status, reply.headers, self._now)
        self._reply = reply
        self._replied_at = self._now
        self._heard_at = self._now
        purpose = self.attempt.call.purpose
        if purpose is Purpose.LOOKUP:
            self._move(SessionState.BUFFERING)
            return
        if reply.status < 300:
            self._outbox.note_accepted()

        if self._calls_for_fallback:
            self._move(SessionState.BUFFERING)  # its words tell the operator why
        elif self._can_pass_on():
            self._begin_passing()
        elif 300 <= reply.status < 400:
            self._end_reply(self.attempt.target.redirected(reply.headers))
        elif reply.is_error or purpose is Purpose.PROMPT:
            self._move(SessionState.BUFFERING)
        else:
            self._move(SessionState.REPAIRING)

    @property
    def _calls_for_fallback(self) -> bool:
        """By the reply's status alone, whatever its words may say."""
        may_fall_back = self._planner.has_fallback and self._progress is Progress.NONE
        return may_fall_back and self._reply.status in errors.UNAVAILABLE

    def _note_read(self, data: bytes, now: float) -> None:
        self._heard_at = now
        for observer in self._body_observers:
            observer.received(data, now)

    def _receive_body(self, data: bytes) -> None:
        self._note_read(data, self._now)
        self._backlog += len(data)
        if self.state is SessionState.REPAIRING:
            self._repair(data)
        elif self.state is SessionState.SCREENING:
            self._reply.body += data
            if len(self._reply.body) > self._body_limit() or not passing.may_be_error(self._reply):
                self._screen()
        elif self.state is SessionState.BUFFERING:
            self._reply.body += data
            if len(self._reply.body) > self._body_limit():
                self._end_reply(None)

    def _body_limit(self) -> int:
        if self._reply.is_error:
            return MAX_ERROR_BYTES
        if self.state is SessionState.SCREENING or self.attempt.call.purpose is Purpose.LOOKUP:
            return MAX_PAGE_BYTES
        return self._request.limits.max_event_bytes

    def _end_reply(self, failure: Failure | None) -> None:
        reply = self._reply
        call = self.attempt.call
        if call.purpose is Purpose.LOOKUP:
            self._ask(self._planner.after_lookup(None if failure else reply, self._now))
        elif self.state is SessionState.SCREENING and (reply.has_begun or failure is None):
            if self._screen():
                self._end_passing(failure)
        elif self.state is SessionState.PASSING:
            self._end_passing(failure)
        elif self.state is SessionState.BUFFERING and reply.is_error:
            refusal = self.attempt.target.refused(call.path, reply.status, bytes(reply.body))
            if self._calls_for_fallback:
                refusal.unavailable = True
            self._end_attempt(refusal)
        elif self.state is SessionState.BUFFERING and failure is None:
            self._ask_with_prompt()
        else:
            self._end_attempt(failure)

    def _ask_with_prompt(self) -> None:
        try:
            attempt = self._planner.chat.after_prompt(bytes(self._reply.body))
        except Failure as failure:
            self._end_attempt(failure.detached())
        else:
            self._ask(attempt)

    def _end_attempt(self, failure: Failure | None) -> None:
        failure = self._note_reply_end(failure)
        if self._repairer is None:
            self._ask_again_or_close(failure or End.CLOSED)
            return
        self._repairer.end_reply(failure)
        self._follow(self._repairer)

    def _note_reply_end(self, failure: Failure | None) -> Failure | None:
        """Returns the failure without the upstream's keys."""
        if failure:
            failure = failure.masked(self.attempt.target.secrets)
        for observer in self._observers:
            observer.reply_ended(failure, self._now)
        return failure

    # A reply that is repaired

    def _repair(self, data: bytes) -> None:
        assert self._repairer is not None
        is_streamed = self._outbox.encoder.is_streamed
        # An unstreamed request gets the reply's own bytes, if they need no repair.
        if not is_streamed and len(self._reply.body) <= self._body_limit():
            self._reply.body += data
        may_skip = is_streamed and self._outbox.pacer.is_idle and not self._needs_chunks
        self._repairer.server_header = self._reply.server_header
        self._repairer.feed(data, may_skip)
        self._follow(self._repairer)

    def _follow(self, repairer: Repairer) -> None:
        """Ask the planner wherever the repairer has stopped."""
        while repairer.paused_at:
            attempt = self._planner.after_first_chunk(repairer.paused_at)
            if attempt:
                self._ask(attempt)
                return
            self.attempt = self._planner.chat.attempt  # it may have other rules by now
            repairer.resume(self.attempt.selection)
        if repairer.ending:
            self._ask_again_or_close(repairer.ending)

    # A reply that is passed on as it is

    @property
    def _is_verbatim(self) -> bool:
        """Whether the present attempt's reply is not to be repaired."""
        if not isinstance(self.attempt, ChatAttempt):
            return True
        repairs_nothing = self.attempt.target.policy.repairs_nothing
        return repairs_nothing and self._outbox.encoder.passes_chat_events

    def _can_pass_on(self) -> bool:
        if not self._is_verbatim or self._needs_chunks:
            return False
        # After a heartbeat, an error can only be told as an event.
        return self._reply.status < 300 or not self.has_responded

    def _begin_passing(self) -> None:
        may_quote_key = passing.may_quote_key(self._reply, self.attempt.target.secrets)
        if may_quote_key or self._planner.needs_screening(self._reply):
            self._move(SessionState.SCREENING)
        else:
            self._pass_on(Respond(self._reply.status))

    def _screen(self) -> bool:
        """Ask again, or pass on what has come. Return whether the rest is to be passed on too."""
        reply = self._reply
        attempt = self._planner.after_screening(reply, self._now)
        if attempt:
            self._ask(attempt)
            return False
        secrets = self.attempt.target.secrets
        body = passing.mask_for(reply, secrets)(bytes(reply.body))
        if passing.may_quote_key(reply, secrets):
            self._note_reply_end(None)
            self._outbox.send_whole(reply.status, reply.content_type, body)
            self._finish(errors.from_response(reply.status, body))
            return False
        self._pass_on(passing.head_after_screening(reply))
        self._outbox.send(body, self._now)
        return True

    def _pass_on(self, head: Respond) -> None:
        self._move(SessionState.PASSING)
        self._report.is_unrepaired = self._request.api.generates and head.status < 300
        self._outbox.respond(head)

    def _end_passing(self, failure: Failure | None) -> None:
        failure = self._note_reply_end(failure)
        self._outbox.emit(BreakOff() if failure else Finish(b""))
        self._finish(failure or End.DONE)

    # Time

    def _next_deadline(self) -> float:
        if self.state is SessionState.ENDING:
            return self._now
        if self.state is SessionState.DONE:
            return math.inf
        return min(self._read_deadline(), self._outbox.pacer.next_time, self._heartbeat_time())

    def _read_deadline(self) -> float:
        if self.state not in AWAITING_UPSTREAM:
            return math.inf
        silence_ends = self._heard_at + self._read_timeout()
        if self.attempt.call.purpose is Purpose.LOOKUP:
            return min(silence_ends, self._planner.lookups.deadline)
        if self.state is SessionState.BUFFERING and self._calls_for_fallback:
            # The client waits, and these words are only for the operator.
            return min(silence_ends, self._replied_at + SHORT_BODY_SECONDS)
        return silence_ends

    def _read_timeout(self) -> float:
        idle = self.attempt.target.idle_timeout_seconds
        if self.state is SessionState.BUFFERING and self._reply.is_error:
            return min(idle, SHORT_BODY_SECONDS)
        if self.state is SessionState.SCREENING and self._reply.has_begun:
            return min(idle, SHORT_BODY_SECONDS)
        if self.state is SessionState.REPAIRING and self._repairer:
            return self._repairer.read_timeout or idle
        return idle

    def _heartbeat_time(self) -> float:
        if self.state is SessionState.PASSING:
            return math.inf
        if not self.has_responded and self._is_verbatim:
            return math.inf  # the status and the headers are the upstream's to give
        return self._outbox.heartbeat_time

    def _check_silence(self) -> None:
        if not self._is_due(self._read_deadline()):
            return
        if self.state is SessionState.SCREENING and self._reply.has_begun:
            self._screen()
        else:
            self._end_reply(self.attempt.target.silent())

    def _is_due(self, moment: float) -> bool:
        return moment <= self._now + TIMER_RESOLUTION

    # The answer and its end

    def _deliver(self) -> None:
        """Send what the step has made due."""
        if self.state is SessionState.DONE:
            return
        if self.state is SessionState.ENDING:
            self._end(self._ending)
            return
        outbox = self._outbox
        if self._repairer:
            outbox.queue(self._repairer.take(), self._now)
        if isinstance(self._ending, Failure):
            outbox.pacer.stop_pacing()
        has_sent = outbox.send_due(self._now)

        if outbox.pacer.is_idle and self.state is SessionState.PACING:
            self._move(SessionState.ENDING)
            if self.cost < HEAVY:  # else it is a step of its own, which the driver knows is heavy
                self._end(self._ending)
        elif self._repairer and outbox.ask_for_tokens(self._repairer.stream.request.model):
            return
        elif self._is_due(self._heartbeat_time()):
            outbox.send_heartbeat(self._now)
        elif has_sent and outbox.pacer.is_idle and outbox.encoder.is_streamed:
            self._backlog = 0

    def _close(self, ending: Ending) -> None:
        if self._repairer:
            ending = self._repairer.close(ending)
        self._ending = ending
        self._move(SessionState.PACING)

    def _abort(self, failure: Failure) -> None:
        if self.state is SessionState.PASSING:
            self._end_passing(failure)
            return
        if self.state not in AFTER_THE_REPLY:
            self._note_reply_end(failure)
            self._close(self._read_to_the_end(failure))
        self._outbox.pacer.stop_pacing()

    def _read_to_the_end(self, failure: Failure) -> Ending:
        """The answer may be whole all the same."""
        if self._repairer is None:
            return failure
        self._repairer.end_reply(failure)
        while self._repairer.paused_at:
            self._repairer.resume(self._planner.chat.attempt.selection)
        return self._repairer.ending or failure

    def _fail(self, failure: Failure) -> None:
        if self.state is SessionState.PASSING:
            self._end_passing(failure)
        elif self.state in AWAITING_UPSTREAM:
            self._run(self._close, failure)
        else:
            self._end(failure)

    def _end(self, ending: Ending) -> None:
        if isinstance(ending, Failure):
            ending = ending.masked(self._planner.target.secrets)
        original = None
        if self._repairer and self._repairer.is_untouched:
            original = bytes(self._reply.body)
        self._outbox.end(ending, original)
        self._finish(ending)

    def _finish(self, ending: Ending | None) -> None:
        """`ending` is None if the client has left."""
        self._move(SessionState.DONE)
        self._shortcut = None
        self._report.ending = ending
        self._outbox.encoder.close(self._now)

        summary = self._planner.summary()
        if summary.chat and self._repairer:
            unsplit = self._outbox.pacer.unsplit_count
            wrap_up.report_repairs(self._report, summary.chat, self._repairer, unsplit)
        wrap_up.learn_and_advise(summary, self._report, self._memory, self._observers, self._now)


def _hears_bodies(observer: Observer) -> bool:
    """Calling the others would only slow every token down."""
    return type(observer).received is not Observer.received
