"""From a round's replies to findings, with no I/O. `diagnose` lists the checks in their order."""

from proxy.commands import display
from proxy.commands.doctor import evidence
from proxy.commands.doctor.comparing import PairComparison
from proxy.commands.doctor.findings import (
    ASK_UNSTREAMED,
    CURED_BY_DEFAULT,
    NO_CURE,
    Cure,
    Diagnosis,
)
from proxy.commands.doctor.fitting import FittedRound
from proxy.commands.doctor.probes import (
    LIMIT_PROBE,
    LOW_MAX_TOKENS,
    PLAIN_PROBE,
    USAGE_PROBE,
    Probe,
)
from proxy.commands.doctor.rounds import Round
from proxy.core.model.chunk import Chunk, SentWith
from proxy.core.model.failure import End
from proxy.core.rules import RULES
from proxy.core.text.jsonio import as_object
from proxy.recording.replay import Outcome, replay
from proxy.recording.transcript import Transcript

_MAX_BODY_CHARS = 400
_MAX_CONTENT_TYPE_CHARS = 100
_GRANITE_SIGNS = {"tag_fragment", "split_content"}
_CURED_BY_GRANITE = (*_GRANITE_SIGNS, "think_tags", "crash", "stream_fails")


def diagnose(probed: Round) -> Diagnosis:
    fitted = FittedRound(probed.exchanges)
    diagnosis = Diagnosis()
    _check_repairs(fitted, diagnosis)
    _check_real_repeats(fitted, diagnosis)
    _check_transport(fitted, diagnosis)
    comparison = PairComparison(fitted, probed.steady, diagnosis)
    for probe in fitted.paired:
        if probe != probed.crashed_by:
            comparison.check(probe)
    _check_token_limit(fitted, diagnosis)
    _check_usage(fitted, diagnosis)
    if probed.crashed_by:
        _note_crash(probed.crashed_by, fitted, diagnosis)
    _prefer_granite_profile(fitted, diagnosis)
    return diagnosis


def _check_repairs(fitted: FittedRound, diagnosis: Diagnosis) -> None:
    """Each rule that had to repair a reply is a finding."""
    streamed_first = sorted(fitted.outcomes, key=lambda probe: not probe.stream)
    for probe in streamed_first:
        outcome = fitted.outcomes[probe]
        by_default = replay(fitted.exchanges[probe])
        for rule in outcome.repairs:
            if _is_left_to_comparison(rule, outcome):
                continue
            if rule in fitted.policy.rules:
                cure = Cure({"rules": {rule: fitted.policy.rules[rule].to_config()}})
            elif not _repairs_the_server(rule, by_default):
                continue
            elif rule in by_default.tidy_rules:
                diagnosis.routine.add(rule)
                continue
            else:
                cure = CURED_BY_DEFAULT
            quotes = _repair_evidence(rule, probe, fitted)
            diagnosis.add(rule, _symptom(rule), str(probe), quotes, cure)


def _is_left_to_comparison(rule: str, outcome: Outcome) -> bool:
    """`PairComparison` reports an empty or failed stream, so how it ended is no further fault."""
    if rule == "empty_stream":
        return True
    return outcome.after.failure is not None and rule in ("finish_reason", "usage")


def _repairs_the_server(rule: str, by_default: Outcome) -> bool:
    """False if the rule only tidies up after another rule.

    That is so for a call that was text, and for a finish that the server never sent.
    """
    if not by_default.repairs[rule]:
        return False
    taken = _taken_by(rule, by_default)
    if not taken:
        return True
    return any(chunk.sent_with is not SentWith.DONE for chunk in taken)


def _taken_by(rule: str, outcome: Outcome) -> list[Chunk]:
    taken = []
    for change in outcome.changes:
        if change.rule == rule:
            taken.extend(change.taken)
    return taken


def _symptom(rule: str) -> str:
    if rule in RULES:
        return RULES[rule].paragraph("Symptom:")
    return "Events are framed or encoded in a way that clients choke on, or silently skip."


def _repair_evidence(rule: str, probe: Probe, fitted: FittedRound) -> list[str]:
    if rule == "framing":
        body = fitted.exchanges[probe].replies[0].body.decode(errors="replace")
        return [display.shortened(body, _MAX_BODY_CHARS)]
    outcome = fitted.outcomes[probe]
    chunks = outcome.origins(_taken_by(rule, outcome))
    with_envelope = rule == "envelope"
    if not chunks:
        return evidence.last_chunks(fitted.received(probe), with_envelope=with_envelope)
    if rule == "first_token_echo":
        chunks = chunks + chunks  # the copy, and its identical original
    return evidence.first_chunks(chunks, with_envelope)


def _check_real_repeats(fitted: FittedRound, diagnosis: Diagnosis) -> None:
    """Each rule that had to be turned off is a finding."""
    symptom = (
        "The server looks like a faulty LocalAI, but its repeats are real and must not be removed."
    )
    for rule, setting in fitted.policy.rules.items():
        if not setting.enabled:
            diagnosis.add(rule, symptom, str(PLAIN_PROBE), [], Cure({"rules": {rule: False}}))


def _check_transport(fitted: FittedRound, diagnosis: Diagnosis) -> None:
    for probe, exchange in fitted.exchanges.items():
        if not probe.stream or not fitted.is_answered(probe):
            continue
        content_type = exchange.replies[0].content_type
        received = fitted.received(probe)
        if "text/event-stream" not in content_type.lower():
            symptom = (
                "The reply to a streamed request is not an event stream, or is not labelled as one."
            )
            quotes = [f"content-type: {content_type[:_MAX_CONTENT_TYPE_CHARS]!r}"]
            diagnosis.add("not_an_event_stream", symptom, str(probe), quotes, CURED_BY_DEFAULT)
        elif received.ending is End.CLOSED and received.finish_reason:
            symptom = "The stream has no [DONE], so strict clients fail or wait."
            quotes = evidence.last_chunks(received)
            diagnosis.add("done_missing", symptom, str(probe), quotes, CURED_BY_DEFAULT)


def _check_token_limit(fitted: FittedRound, diagnosis: Diagnosis) -> None:
    if not fitted.is_answered(LIMIT_PROBE) or not fitted.is_answered(PLAIN_PROBE):
        return
    limited = fitted.repaired(LIMIT_PROBE)
    received = fitted.received(LIMIT_PROBE)
    if limited.finish_reason != "stop" or received.finish_reason != "stop":
        return
    if not _was_cut_short(limited, fitted.repaired(PLAIN_PROBE)):
        diagnosis.add_unknown(LIMIT_PROBE.topic, "the answer did not end at max_tokens")
        return
    symptom = "An answer that max_tokens cut short ends in `stop`, so it looks whole."
    quotes = evidence.last_chunks(received)
    diagnosis.add("stop_at_token_limit", symptom, str(LIMIT_PROBE), quotes, NO_CURE)


def _was_cut_short(limited: Transcript, full: Transcript) -> bool:
    if not limited.content or limited.content == full.content:
        return False
    tokens: int = as_object(limited.usage).get("completion_tokens", LOW_MAX_TOKENS)
    return full.content.startswith(limited.content) and tokens >= LOW_MAX_TOKENS


def _check_usage(fitted: FittedRound, diagnosis: Diagnosis) -> None:
    if not fitted.is_answered(USAGE_PROBE) or not fitted.is_answered(USAGE_PROBE.unstreamed):
        return
    streamed = fitted.repaired(USAGE_PROBE)
    unstreamed = fitted.repaired(USAGE_PROBE.unstreamed)
    if _counts_tokens(unstreamed) and not _counts_tokens(streamed):
        symptom = "A stream has no token counts, though the request set include_usage."
        quotes = evidence.last_chunks(fitted.received(USAGE_PROBE))
        diagnosis.add("usage_missing", symptom, str(USAGE_PROBE), quotes, NO_CURE)


def _counts_tokens(transcript: Transcript) -> bool:
    return bool(as_object(transcript.usage).get("completion_tokens"))


def _note_crash(probe: Probe, fitted: FittedRound, diagnosis: Diagnosis) -> None:
    received = fitted.received(probe)
    quotes = evidence.last_chunks(received)
    if received.failure:
        quotes.append(display.shortened(received.failure.message))
    symptom = f"The server went down on this probe ({probe}), and has to be restarted."
    cure = ASK_UNSTREAMED if probe.stream else NO_CURE
    diagnosis.add("crash", symptom, str(probe), quotes, cure)


def _prefer_granite_profile(fitted: FittedRound, diagnosis: Diagnosis) -> None:
    """One profile cures all the faults of llama.cpp's Granite parser."""
    on_llamacpp = any(outcome.profile == "llamacpp" for outcome in fitted.outcomes.values())
    if not on_llamacpp or not _GRANITE_SIGNS.issubset(diagnosis.findings):
        return
    for fault, finding in diagnosis.findings.items():
        if fault in _CURED_BY_GRANITE and finding.cure.is_possible:
            finding.cure = Cure({"profile": "granite"})
