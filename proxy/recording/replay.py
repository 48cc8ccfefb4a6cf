"""Runs a session as the relay does, with recorded bytes and times in place of sockets and a clock."""

import io
import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

from proxy.core.clients.chat.encoder import ChatStream, Output, chat_encoder
from proxy.core.clients.responses.encoder import ResponsesEncoder
from proxy.core.model.chunk import Chunk
from proxy.core.model.failure import Failure
from proxy.core.model.request import ChatRequest
from proxy.core.model.upstream_call import Purpose
from proxy.core.rules import RULES
from proxy.core.rules.selection import OFF, ON, RuleSetting
from proxy.core.rules.structure.split_content import LargeDelta
from proxy.core.servers.policy import Policy
from proxy.core.servers.target import Target
from proxy.core.session.memory import Memory
from proxy.core.session.observe import Observer, Report
from proxy.core.session.retry import Retry
from proxy.core.session.session import Done, Event, Session, SessionState, Tokenize
from proxy.recording.exchange import NOT_RECORDED, Capture, Exchange
from proxy.recording.transcript import Transcript

_STAND_IN_PROMPT = Capture(
    200, reads=[(0, b'{"prompt":""}')]
)  # /apply-template's reply is never recorded


@dataclass
class Change:
    rule: str
    taken: list[Chunk]
    made: list[Chunk]


@dataclass
class Outcome:
    after: Transcript
    output: list[Output]
    changes: list[Change]
    repairs: Counter[str]
    profile: str
    rules_on: list[str]
    mends: tuple[str, ...]
    body: bytes  # of the client's response
    request: ChatRequest  # as it was last sent
    received: list[tuple[float, Chunk]]  # the very chunks that `changes` took

    def origins(self, chunks: Iterable[Chunk]) -> list[Chunk]:
        """The upstream's own chunks that these are, or were made from."""
        found = (each for chunk in chunks for each in self._origins.get(chunk, (chunk,)))
        return list(dict.fromkeys(found))

    @cached_property
    def _origins(self) -> dict[Chunk, tuple[Chunk, ...]]:
        origins: dict[Chunk, tuple[Chunk, ...]] = {}
        for change in self.changes:
            sources = tuple(
                dict.fromkeys(
                    each for chunk in change.taken for each in origins.get(chunk, (chunk,))
                )
            )
            origins |= dict.fromkeys(change.made, sources)
        return origins

    @property
    def stream_bytes(self) -> bytes:
        return ChatStream().encode(self.output) + ChatStream().end(self.after.ending)

    @property
    def meaning(self) -> tuple[object, ...]:
        """What a client ends up with, however it was cut into deltas."""
        messages = [
            {k: v for k, v in choice["message"].items() if v}
            for choice in self.after.completion["choices"]
        ]
        for message in messages:
            message["tool_calls"] = [call.get("function") for call in message.get("tool_calls", ())]
        return messages, self.after.failure is None


def replay(exchange: Exchange, policy: Policy | None = None) -> Outcome:
    """Raises a `Failure` if the policy's API cannot express the request."""
    policy, request, memory = policy or exchange.policy, exchange.request, Memory()
    memory.note("replay", request.model, math.inf, **vars(exchange.learnt))
    retry = Retry(
        request,
        [Target("replay", "recorded", policy)],
        memory,
        exchange.limits,
        exchange.seed,
        exchange.created,
    )
    report, listener = Report(), _Listener()
    encoder = chat_encoder(request.stream, exchange.limits)
    if exchange.bridged:
        encoder = ResponsesEncoder(
            exchange.bridged, exchange.limits, exchange.seed, exchange.created
        )
    (player := _Player(Session(retry, encoder, report, [listener]), retry)).play(exchange)
    assert report.ending is not None
    if isinstance(report.ending, Failure) and not report.upstream:
        raise report.ending
    after = Transcript(
        [(moment, item) for moment, item in listener.output if isinstance(item, Chunk)],
        report.ending,
    )
    output, changes = [item for _, item in listener.output], listener.changes(report.repairs)
    # A rule that is guarded, or only acts on what it has learnt, may do more when it is turned on.
    selection = retry.attempt.settings.selection.items()
    rules_on = [
        name
        for name, each in selection
        if not (getattr(each, "learn", 0) or getattr(each, "guarded", 0))
    ]
    return Outcome(
        after,
        output,
        changes,
        report.repairs,
        report.profile,
        rules_on,
        report.mends,
        b"".join(player.sent),
        retry.attempt.request,
        listener.chunks,
    )


def rules_that_would_fire(
    exchange: Exchange, policy: Policy, outcome: Outcome
) -> dict[str, RuleSetting]:
    """Rules that are off, and would change what the client gets. Each is tried alone."""
    found = {}
    for name, rule in RULES.items():
        if name in outcome.rules_on:
            continue
        closes_unopened_block = (
            "</think>" in outcome.after.content and "<think>" not in outcome.after.content
        )
        setting = ON
        if name == "think_tags" and closes_unopened_block:
            setting = RuleSetting(options={"starts_inside": True})
        tried = replay(exchange, policy.with_rules({name: setting}))
        was_turned_off = rule.default and (policy.rules.get(name) == OFF or policy.profile == "off")
        if tried.repairs[name] and (was_turned_off or tried.meaning != outcome.meaning):
            found[name] = setting
    return found


class _Player:
    def __init__(self, session: Session, retry: Retry) -> None:
        self._session, self._retry = session, retry
        self._now = 0.0
        self.sent: list[bytes] = []
        self._token_lengths: Iterator[list[int]] = iter(())

    def play(self, exchange: Exchange) -> None:
        session, replies = self._session, list(exchange.replies)
        self._token_lengths = iter(exchange.token_lengths)
        session.start(self._now)
        while session.state is SessionState.ASKING:
            attempt = self._retry.attempt
            # Of a preparation only the failure is on record, which has no status.
            if (attempt.call.purpose is Purpose.PROMPT) and not (
                replies and replies[0].status is None
            ):
                self._play_reply(_STAND_IN_PROMPT)
            elif replies:
                self._play_reply(replies.pop(0))
            else:
                how = (
                    f"the mends {', '.join(attempt.mends)}"
                    if attempt.mends
                    else f'api = "{attempt.settings.api}"'
                )
                message = f"ssefix would now ask again with {how}; that reply is not on record"
                self._carry_out(session.abort(Failure(message, NOT_RECORDED), self._now))
        self._wait_until(math.inf)

    def _play_reply(self, reply: Capture) -> None:
        session, reading = self._session, (SessionState.REPAIRING, SessionState.BUFFERING)
        if not reply.is_answer:
            self._carry_out(session.receive_end(reply.failure, self._now))
            return
        session.receive_head(200, {"server": reply.server}, self._now)
        for moment, data in reply.reads:
            self._wait_until(moment)
            if session.state in reading:
                self._now = max(moment, self._now)
                self._carry_out(session.receive_body(data, self._now))
        if session.state in reading:
            self._carry_out(session.receive_end(reply.failure, self._now))

    def _wait_until(self, moment: float) -> None:
        while (
            self._session.state not in (SessionState.ASKING, SessionState.DONE)
            and self._session.deadline < moment
        ):
            self._now = max(self._session.deadline, self._now)
            self._carry_out(self._session.tick(self._now))

    def _carry_out(self, events: bytes | list[Event]) -> None:
        queue: list[Event] = [events] if isinstance(events, bytes) else events
        for event in queue:
            if isinstance(event, Tokenize):
                text = io.BytesIO(event.lump.content.encode(errors="replace"))
                tokens = list(map(text.read, next(self._token_lengths, ())))
                queue += self._session.receive_tokens(tokens or None, self._now)
            elif isinstance(data := event.data if isinstance(event, Done) else event, bytes):
                self.sent.append(data)


class _Listener(Observer):
    """Pairs the chunks that a rule took with those that it made. One that it only held for a while is no change."""

    needs_chunks = True

    def __init__(self) -> None:
        self.output: list[tuple[float, Output]] = []
        self.chunks: list[tuple[float, Chunk]] = []
        self._now = 0.0
        self._steps: list[tuple[str, Chunk | None, list[Chunk]]] = []
        self._released: set[tuple[str, Chunk]] = set()

    def received(self, data: bytes, now: float) -> None:
        self._now = now

    def decoded(self, chunk: Chunk) -> None:
        self.chunks.append((self._now, chunk))

    def sent(self, output: Sequence[Output], now: float) -> None:
        self.output += [(now, item) for item in output]

    def changed(self, rule: str, fed: Chunk | None, result: list[Chunk]) -> None:
        self._steps.append((rule, fed, [chunk for chunk in result if chunk.made_by is None]))
        self._released.update((rule, chunk) for chunk in result if chunk.made_by is not None)

    def changes(self, repairs: Counter[str]) -> list[Change]:
        """In the order in which they were completed, so that what one makes, only a later one takes."""
        changes: list[Change] = []
        still_open: defaultdict[str, Change | None] = defaultdict(lambda: None)
        for rule, fed, made in self._steps:
            taken = [fed] if fed and (rule, fed) not in self._released else []
            is_spared = any(isinstance(chunk, LargeDelta) and not chunk.pieces for chunk in made)
            if not repairs[rule] or not (taken or made) or is_spared:
                continue
            if (change := still_open[rule]) is None:
                change = Change(rule, [], [])
            change.taken += taken
            change.made += [
                piece
                for chunk in made
                for piece in (chunk.pieces if isinstance(chunk, LargeDelta) else [chunk])
            ]
            still_open[rule] = None if made else change
            changes += [change] if made else []
        return changes + [change for change in still_open.values() if change]
