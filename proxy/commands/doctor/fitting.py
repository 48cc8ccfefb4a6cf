"""Finds the rules that a server needs, by trying them on its replies.

A rule that removes repeated text is chosen only when it makes the streamed text equal to the unstreamed text, which
proves what one stream cannot.
"""

import itertools
from collections.abc import Mapping

from proxy.commands.doctor.probes import Probe
from proxy.core.mends.modes import mends_from_config
from proxy.core.rules.selection import rules_from_config
from proxy.core.servers.policy import Policy
from proxy.recording.exchange import Exchange
from proxy.recording.replay import replay, rules_that_would_fire
from proxy.recording.transcript import Transcript

_NEED_PROOF = ("first_token_echo", "final_replay", "cumulative_content", "assume_finished")
_PREFERENCES = ("reasoning_field",)


def fit_rules(exchanges: Mapping[Probe, Exchange], topics: list[str]) -> Policy:
    """Each of `topics` was asked both ways."""
    pairs = [(exchanges[Probe(topic, True)], exchanges[Probe(topic, False)]) for topic in topics]
    policy = Policy(mends=mends_from_config(False))  # no second reply is on record
    for streamed, whole in pairs:
        policy = _with_proven_repeats(policy, streamed, whole)
    for exchange in exchanges.values():
        policy = _with_markup_rules(policy, exchange)
    for streamed, whole in pairs:  # markup may have hidden a match
        policy = _with_proven_repeats(policy, streamed, whole)
    return policy


def agree(streamed: Transcript, whole: Transcript) -> bool:
    # Some servers give reasoning on only one of their two routes.
    one_has_none = bool(whole.content) and not (streamed.reasoning and whole.reasoning)
    same_reasoning = one_has_none or streamed.reasoning.strip() == whole.reasoning.strip()
    return (
        not streamed.failure
        and streamed.content.strip() == whole.content.strip()
        and same_reasoning
    )


def _with_proven_repeats(policy: Policy, streamed: Exchange, whole: Exchange) -> Policy:
    truth, now = replay(whole, policy).after, replay(streamed, policy)
    if truth.failure or not (truth.content or truth.reasoning) or agree(now.after, truth):
        return policy
    # Each is tried the other way round: a rule that `auto` turned on may have removed a real repeat.
    flips = [(name, name not in now.rules_on) for name in _NEED_PROOF]
    choices = (
        each for size in range(1, len(flips) + 1) for each in itertools.combinations(flips, size)
    )
    candidates = (policy.with_rules(rules_from_config(dict(chosen))) for chosen in choices)
    return next((each for each in candidates if agree(replay(streamed, each).after, truth)), policy)


def _with_markup_rules(policy: Policy, exchange: Exchange) -> Policy:
    while True:
        found = rules_that_would_fire(exchange, policy, replay(exchange, policy))
        name = next((name for name in found if name not in (*_NEED_PROOF, *_PREFERENCES)), None)
        if name is None:
            return policy
        policy = policy.with_rules({name: found[name]})
