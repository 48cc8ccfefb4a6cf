"""Finds the rules that a server needs, by trying them on its replies.

A rule that removes repeated text is chosen only when it makes the streamed text equal to the
unstreamed text. A stream alone cannot prove that a repeat is a fault.
"""

import itertools
from collections.abc import Iterator, Mapping

from proxy.commands.doctor.probes import PROBES, Probe
from proxy.core.mends.modes import mends_from_config
from proxy.core.rules.selection import RuleSetting, RuleSettings
from proxy.core.servers.policy import Policy
from proxy.recording.exchange import Exchange
from proxy.recording.replay import replay, rules_that_would_fire
from proxy.recording.transcript import Transcript

_NEED_PROOF = ("first_token_echo", "final_replay", "cumulative_content", "assume_finished")
_PREFERENCES = ("reasoning_field",)  # these repair no fault


class FittedRound:
    """A round's replies, as they came and as the rules that fit them repair them."""

    def __init__(self, exchanges: Mapping[Probe, Exchange]) -> None:
        self.exchanges = exchanges
        streamed = [probe for probe in PROBES if probe.stream and probe in exchanges]
        # The streamed probes that have an unstreamed reply to be compared with.
        self.paired = [probe for probe in streamed if probe.unstreamed in exchanges]
        self.policy = self._fit_rules()
        self.outcomes = {probe: replay(exchanges[probe], self.policy) for probe in exchanges}

    def received(self, probe: Probe) -> Transcript:
        return self.exchanges[probe].as_received()

    def repaired(self, probe: Probe) -> Transcript:
        return self.outcomes[probe].after

    def is_answered(self, probe: Probe) -> bool:
        return probe in self.outcomes and not self.repaired(probe).failure

    def _fit_rules(self) -> Policy:
        policy = Policy(mends=mends_from_config(False))  # a mended request has no reply on record
        policy = self._with_proven_rules(policy)
        for exchange in self.exchanges.values():
            policy = _with_markup_rules(policy, exchange)
        return self._with_proven_rules(policy)  # markup may have hidden a match the first time

    def _with_proven_rules(self, policy: Policy) -> Policy:
        for probe in self.paired:
            policy = _made_to_agree(policy, self.exchanges[probe], self.exchanges[probe.unstreamed])
        return policy


def agree(streamed: Transcript, unstreamed: Transcript) -> bool:
    if streamed.failure or streamed.content.strip() != unstreamed.content.strip():
        return False
    # Some servers give reasoning on only one of their two routes.
    both_have_reasoning = streamed.reasoning and unstreamed.reasoning
    if unstreamed.content and not both_have_reasoning:
        return True
    return streamed.reasoning.strip() == unstreamed.reasoning.strip()


def _made_to_agree(policy: Policy, streamed: Exchange, unstreamed: Exchange) -> Policy:
    """`policy` with the fewest changes that make the two texts agree, or as it is if none do."""
    expected = replay(unstreamed, policy).after
    outcome = replay(streamed, policy)
    has_text = expected.content or expected.reasoning
    if expected.failure or not has_text or agree(outcome.after, expected):
        return policy
    for switched in _ways_to_switch(outcome.rules_on):
        candidate = policy.with_rules(switched)
        if agree(replay(streamed, candidate).after, expected):
            return candidate
    return policy


def _ways_to_switch(rules_on: list[str]) -> Iterator[RuleSettings]:
    """Each combination of the rules that need proof, smallest first.

    A rule that is on is tried off, since `auto` may have turned it on and removed a real repeat.
    """
    for size in range(1, len(_NEED_PROOF) + 1):
        for names in itertools.combinations(_NEED_PROOF, size):
            yield {name: RuleSetting(enabled=name not in rules_on) for name in names}


def _with_markup_rules(policy: Policy, exchange: Exchange) -> Policy:
    """Turns them on one at a time, since each changes what the others see."""
    while True:
        would_fire = rules_that_would_fire(exchange, policy, replay(exchange, policy))
        names = [name for name in would_fire if name not in _NEED_PROOF + _PREFERENCES]
        if not names:
            return policy
        first = names[0]
        policy = policy.with_rules({first: would_fire[first]})
