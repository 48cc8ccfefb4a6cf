"""Drives a session as the relay does, with recorded bytes and times for sockets and a clock."""

import io
import math
from collections import deque

from proxy.core.model.failure import Failure
from proxy.core.model.upstream_call import Purpose
from proxy.core.session.attempts import ChatAttempt
from proxy.core.session.events import Event, Finish, Send, Tokenize
from proxy.core.session.session import Session
from proxy.core.session.states import READING, SessionState
from proxy.recording.exchange import NOT_RECORDED, Capture, Exchange

# /apply-template's reply is never recorded.
_STAND_IN_PROMPT = Capture(200, reads=[(0, b'{"prompt":""}')])


class Player:
    """Plays an exchange's replies to a session, and keeps what the client would get."""

    def __init__(self, session: Session, exchange: Exchange) -> None:
        self.body = bytearray()  # of the client's response
        self._session = session
        self._replies = deque(exchange.replies)
        self._token_lengths = iter(exchange.token_lengths)
        self._now = 0.0

    @property
    def attempt(self) -> ChatAttempt:
        """Only chat attempts are recorded."""
        assert isinstance(self._session.attempt, ChatAttempt)
        return self._session.attempt

    def play(self) -> None:
        session = self._session
        session.start(self._now)
        while session.state is SessionState.ASKING:
            reply = self._next_reply()
            if reply:
                self._play_reply(reply)
            else:
                self._carry_out(session.abort(self._not_on_record(), self._now))
        self._wait_until(math.inf)

    def _next_reply(self) -> Capture | None:
        # Of a call for the prompt only a failure is on record, and that has no status.
        is_failure_next = self._replies and self._replies[0].status is None
        if self.attempt.call.purpose is Purpose.PROMPT and not is_failure_next:
            return _STAND_IN_PROMPT
        return self._replies.popleft() if self._replies else None

    def _not_on_record(self) -> Failure:
        how = f'api = "{self.attempt.settings.api}"'
        if self.attempt.mends:
            how = f"the mends {', '.join(self.attempt.mends)}"
        message = f"ssefix would now ask again with {how}; that reply is not on record"
        return Failure(message, NOT_RECORDED)

    def _play_reply(self, reply: Capture) -> None:
        session = self._session
        if not reply.is_answer:
            self._now += reply.seconds
            self._carry_out(session.receive_end(reply.failure, self._now))
            return
        session.receive_head(200, {"server": reply.server}, self._now)
        for moment, data in reply.reads:
            self._wait_until(moment)
            if session.state in READING:
                self._now = max(moment, self._now)
                self._carry_out(session.receive_body(data, self._now))
        if session.state in READING:
            self._carry_out(session.receive_end(reply.failure, self._now))

    def _wait_until(self, moment: float) -> None:
        session = self._session
        while session.state is not SessionState.ASKING and session.deadline < moment:
            self._now = max(session.deadline, self._now)
            self._carry_out(session.tick(self._now))

    def _carry_out(self, events: list[Event]) -> None:
        pending = deque(events)
        while pending:
            match pending.popleft():
                case Send(data) | Finish(data):
                    self.body += data
                case Tokenize(text):
                    pending.extend(self._session.receive_tokens(self._tokens(text), self._now))

    def _tokens(self, text: str) -> list[bytes] | None:
        source = io.BytesIO(text.encode(errors="replace"))
        tokens = [source.read(length) for length in next(self._token_lengths, ())]
        return tokens or None
