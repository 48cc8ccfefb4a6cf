"""Drives the core as the relay does, with recorded bytes and times in place of sockets and a clock."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field, replace

from proxy.asking import Capture
from proxy.core import wire
from proxy.core.chunk import Chunk
from proxy.core.failure import Failure
from proxy.core.framing import Comment
from proxy.core.jsonio import Json
from proxy.core.limits import Limits
from proxy.core.pacing import Pacer
from proxy.core.profiles import Policy, select_rules
from proxy.core.repair import Detour, Repair
from proxy.core.request import ChatRequest
from proxy.core.rules import RULES
from proxy.core.rules.split_content import Lump
from proxy.core.stream import Stream
from proxy.transcript import Transcript

NOT_RECORDED = "not_recorded"


@dataclass
class Exchange:
    request: ChatRequest
    replies: list[Capture]  # more than one if the upstream was asked again
    policy: Policy = field(default_factory=Policy)
    detour: Detour | None = None
    limits: Limits = field(default_factory=Limits)
    seed: str = "replay"
    created: int = 0
    has_times: bool = True

    def as_received(self, position: int = 0) -> Transcript:
        reply = self.replies[position]
        return Transcript.of(reply.reads, self.request, reply.failure)


@dataclass
class Change:
    rule: str
    taken: list[Chunk]
    made: list[Chunk]


@dataclass
class Outcome:
    after: Transcript
    output: list[Chunk | Comment]
    changes: list[Change]
    repairs: Counter[str]
    profile: str
    rules_on: list[str]

    @property
    def stream_bytes(self) -> bytes:
        return wire.encode(self.output) + wire.encode_ending(self.after.ending)

    @property
    def meaning(self) -> tuple[object, ...]:
        """What a client ends up with, however it was cut into deltas."""
        messages = [{k: v for k, v in choice["message"].items() if v} for choice in self.after.completion["choices"]]
        for message in messages:
            message["tool_calls"] = [call.get("function") for call in message.get("tool_calls", ())]
        return messages, self.after.failure is None


def replay(exchange: Exchange, policy: Policy | None = None) -> Outcome:
    """Raises a `Failure` if the policy's API cannot express the request."""
    stream = Stream(exchange.request, exchange.limits, exchange.seed, exchange.created)
    changes = _Changes()
    repair = Repair(stream, policy or exchange.policy, exchange.detour, changes.observe)
    clock = _Clock()
    for reply in exchange.replies:
        if repair.ending is not None:
            break
        if reply.is_answer:
            repair.begin(reply.server)
            for moment, data in reply.reads:
                if repair.reading:
                    repair.feed(data)
                    clock.deliver(repair.take(), moment)
        if repair.reading or not reply.is_answer:
            repair.end(reply.failure)
    if repair.ending is None:
        message = f'ssefix would now ask again with api = "{repair.attempt.settings.api}"; that reply is not on record'
        repair.abort(Failure(message, NOT_RECORDED))
    assert repair.ending is not None
    sent = clock.finish(repair.take(), failed=isinstance(repair.ending, Failure))
    after = Transcript([(moment, item) for moment, item in sent if isinstance(item, Chunk)], repair.ending)
    profile = repair.recognised or (policy or exchange.policy).profile
    rules_on = list(select_rules(repair.attempt.settings.rules))
    return Outcome(after, [item for _, item in sent], changes.of(repair.repairs), repair.repairs, profile, rules_on)


def with_rules(policy: Policy, rules: dict[str, bool | Json]) -> Policy:
    return replace(policy, rules={**policy.rules, **rules})


def rules_that_would_fire(exchange: Exchange, policy: Policy, outcome: Outcome) -> dict[str, bool | Json]:
    """Rules that are off, and would change what the client gets. Each is tried alone."""
    found: dict[str, bool | Json] = {}
    for name, rule in RULES.items():
        if name in outcome.rules_on:
            continue
        closes_unopened_block = "</think>" in outcome.after.content and "<think>" not in outcome.after.content
        choice: bool | Json = {"starts_inside": True} if name == "think_tags" and closes_unopened_block else True
        tried = replay(exchange, with_rules(policy, {name: choice}))
        if tried.repairs[name] and (rule.default or tried.meaning != outcome.meaning):
            found[name] = choice
    return found


class _Clock:
    def __init__(self) -> None:
        self._pacer = Pacer()
        self._now = 0.0
        self._sent: list[tuple[float, Chunk | Comment]] = []

    def deliver(self, output: list[Chunk | Comment], now: float) -> None:
        self._advance(now)
        self._now = now
        for item in output:
            self._pacer.add(item, None, now, now)
            self._sent += [(now, each) for each in self._pacer.due(now)]

    def finish(self, output: list[Chunk | Comment], failed: bool) -> list[tuple[float, Chunk | Comment]]:
        self.deliver(output, self._now)
        if failed:
            self._pacer.hurry()
            self._sent += [(self._now, each) for each in self._pacer.due(self._now)]
        self._advance(float("inf"))
        return self._sent

    def _advance(self, until: float) -> None:
        while (moment := self._pacer.next_time) is not None and moment <= until:
            self._sent += [(moment, each) for each in self._pacer.due(moment)]


class _Changes:
    """Pairs the chunks that a rule took with those that it made. One that it only held for a while is no change."""

    def __init__(self) -> None:
        self._steps: list[tuple[str, Chunk | None, list[Chunk]]] = []
        self._released: set[tuple[str, Chunk]] = set()

    def observe(self, rule: str, fed: Chunk | None, result: list[Chunk]) -> None:
        self._steps.append((rule, fed, [chunk for chunk in result if chunk.made_by is None]))
        self._released.update((rule, chunk) for chunk in result if chunk.made_by is not None)

    def of(self, repairs: Counter[str]) -> list[Change]:
        changes: list[Change] = []
        still_open: defaultdict[str, Change | None] = defaultdict(lambda: None)
        for rule, fed, made in self._steps:
            taken = [fed] if fed and (rule, fed) not in self._released else []
            if not repairs[rule] or not (taken or made):
                continue
            if (change := still_open[rule]) is None:
                changes.append(change := Change(rule, [], []))
            change.taken += taken
            change.made += [
                piece for chunk in made for piece in (chunk.split() if isinstance(chunk, Lump) else [chunk])
            ]
            still_open[rule] = None if made else change
        return changes
