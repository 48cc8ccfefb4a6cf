"""Runs a recorded exchange through a session, offline."""

import math
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

from proxy.core.clients.base import ClientRequest, Translation
from proxy.core.clients.chat.api import ChatApi
from proxy.core.clients.chat.encoder import ChatStreamEncoder, chat_encoder
from proxy.core.clients.encoder import Output
from proxy.core.mends.mended import MendSources
from proxy.core.model.chunk import Chunk
from proxy.core.model.failure import Failure
from proxy.core.model.request import ChatRequest
from proxy.core.model.upstream_call import CHAT_PATH
from proxy.core.rules import RULES
from proxy.core.rules.selection import OFF, RuleSetting, Selection, select_rules
from proxy.core.servers.policy import Policy
from proxy.core.servers.target import Target
from proxy.core.session import hints
from proxy.core.session.memory import Memory
from proxy.core.session.report import Report
from proxy.core.session.session import open_session
from proxy.core.text import jsonio
from proxy.recording.changes import Change, ChangeListener
from proxy.recording.exchange import Exchange
from proxy.recording.player import Player
from proxy.recording.transcript import Transcript


@dataclass
class Outcome:
    """What a replay has made of an exchange."""

    after: Transcript
    output: list[Output]
    changes: list[Change]
    repairs: Counter[str]
    tidy_rules: set[str]  # those of `repairs` that only tidied
    profile: str
    rules_on: list[str]
    mends: MendSources
    body: bytes  # of the client's response
    request: ChatRequest  # as it was last sent
    received: list[tuple[float, Chunk]]  # the last attempt's very chunks, which `changes` took

    def origins(self, chunks: Iterable[Chunk]) -> list[Chunk]:
        """The upstream's own chunks that these are, or were made from."""
        return _origins_of(chunks, self._origins)

    @cached_property
    def _origins(self) -> dict[Chunk, list[Chunk]]:
        origins: dict[Chunk, list[Chunk]] = {}
        for change in self.changes:
            origins.update(dict.fromkeys(change.made, _origins_of(change.taken, origins)))
        return origins

    @property
    def stream_bytes(self) -> bytes:
        encoder = ChatStreamEncoder()
        return encoder.encode(self.output) + encoder.end(self.after.ending)

    @property
    def meaning(self) -> object:
        """What a client ends up with, however it was cut into deltas. Only for comparing."""
        messages = []
        for choice in self.after.completion["choices"]:
            message = {key: value for key, value in choice["message"].items() if value}
            message["tool_calls"] = [call.get("function") for call in message.get("tool_calls", ())]
            messages.append(message)
        return messages, self.after.failure is None


def replay(exchange: Exchange, policy: Policy | None = None) -> Outcome:
    """Raises a `Failure` if the policy's API cannot express the request."""
    target = Target("replay", "recorded", policy or exchange.policy)
    memory = Memory()
    memory.note(target.name, exchange.request.model, math.inf, **vars(exchange.learnt))
    report = Report()
    listener = ChangeListener()
    session = open_session(_client_request(exchange), [target], memory, report, [listener])
    player = Player(session, exchange)
    player.play()

    assert report.ending is not None
    if isinstance(report.ending, Failure) and not report.upstream:
        raise report.ending
    chunks = [(moment, item) for moment, item in listener.output if isinstance(item, Chunk)]
    return Outcome(
        after=Transcript(chunks, report.ending),
        output=[item for _, item in listener.output],
        changes=listener.changes(report.repairs),
        repairs=report.repairs,
        tidy_rules=report.tidy_rules,
        profile=report.profile,
        rules_on=_fully_on(player.attempt.selection),
        mends=report.mends,
        body=bytes(player.body),
        request=player.attempt.request,
        received=listener.chunks,
    )


def rules_that_would_fire(
    exchange: Exchange, policy: Policy, outcome: Outcome
) -> dict[str, RuleSetting]:
    """Rules that are off, and would change what the client gets. Each is tried alone."""
    found = {}
    for name, rule in RULES.items():
        if name in outcome.rules_on:
            continue
        setting = hints.setting_to_try(name, outcome.after.content, bool(outcome.after.reasoning))
        tried = replay(exchange, policy.with_rules({name: setting}))
        was_turned_off = rule.default and (policy.rules.get(name) == OFF or policy.profile == "off")
        if tried.repairs[name] and (was_turned_off or tried.meaning != outcome.meaning):
            found[name] = setting
    return found


def _client_request(exchange: Exchange) -> ClientRequest:
    """Its chat request is the recorded one, which another release may have translated."""
    chat = exchange.request
    request = ClientRequest(
        ChatApi(), CHAT_PATH, b"", exchange.limits, exchange.seed, exchange.created
    )
    encoder = chat_encoder(chat.stream, exchange.limits)
    if exchange.bridged:
        request.api = exchange.bridged.api
        request.body = jsonio.write(exchange.bridged.body)
        encoder = request.api.translate(request, now=0).encoder
    request.translation = Translation(chat, encoder)
    return request


def _fully_on(selection: Selection) -> list[str]:
    """A rule with its cautious defaults, or that waits to learn, may do more when turned on."""
    by_default = select_rules({})
    names = []
    for name, options in selection.items():
        is_cautious = RULES[name].default_options and options == by_default[name]
        if not is_cautious and not getattr(options, "learn", False):
            names.append(name)
    return names


def _origins_of(chunks: Iterable[Chunk], origins: dict[Chunk, list[Chunk]]) -> list[Chunk]:
    found = []
    for chunk in chunks:
        found.extend(origins.get(chunk, [chunk]))
    return list(dict.fromkeys(found))
