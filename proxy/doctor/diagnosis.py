"""From the probes' replies to findings, with no I/O.

The rules that serve traffic find what one reply can show. A rule that removes repeated text is prescribed only when
it makes the streamed text equal to the unstreamed text, which proves what one stream cannot.
"""

import itertools
from collections.abc import Mapping

from proxy import display
from proxy.core import profiles
from proxy.core.chunk import Chunk
from proxy.core.jsonio import Json, as_object
from proxy.core.profiles import Policy
from proxy.core.rules import RULES
from proxy.doctor.findings import Diagnosis, Finding
from proxy.doctor.probes import RISKY, TOKEN_LIMIT, TOPICS, USAGE, Probe
from proxy.replay.engine import NOT_RECORDED, Exchange, Outcome, replay, rules_that_would_fire, with_rules
from proxy.transcript import Transcript

_NEED_PROOF = ("first_token_echo", "final_replay", "cumulative_content", "assume_finished")
_PREFERENCES = ("reasoning_field",)
_EVIDENCE_CHUNKS = 3
_UNSTREAMED = {"api": "openai-unstreamed"}
_FRAMING = "Events are framed or encoded in a way that clients choke on, or silently skip."


def diagnose(exchanges: Mapping[Probe, Exchange], crashed_by: Probe | None = None) -> Diagnosis:
    return _Examination(exchanges, crashed_by).diagnosis


class _Examination:
    def __init__(self, exchanges: Mapping[Probe, Exchange], crashed_by: Probe | None) -> None:
        self.diagnosis = Diagnosis()
        self._exchanges = exchanges
        self._crashed_by = crashed_by
        self._policy = Policy()
        self._pairs = [topic for topic in TOPICS if {Probe(topic, True), Probe(topic, False)} <= exchanges.keys()]
        self._prove_repeats()
        self._find_markup()
        self._prove_repeats()  # markup may have hidden a match
        self._outcomes = {probe: replay(exchange, self._policy) for probe, exchange in exchanges.items()}
        self._note_repairs()
        for topic in self._pairs:
            self._compare(topic)
        self._check_limit_and_usage()
        self._note_crash()
        self._prefer_granite_profile()

    def _prove_repeats(self) -> None:
        for topic in self._pairs:
            streamed, whole = self._exchanges[Probe(topic, True)], self._exchanges[Probe(topic, False)]
            truth, now = replay(whole, self._policy).after, replay(streamed, self._policy)
            if truth.failure or not (truth.content or truth.reasoning) or _agree(now.after, truth):
                continue
            # Each is tried the other way round: a rule that `auto` turned on may have removed a real repeat.
            flips = [(name, name not in now.rules_on) for name in _NEED_PROOF]
            for chosen in (each for size in range(1, len(flips) + 1) for each in itertools.combinations(flips, size)):
                policy = with_rules(self._policy, dict(chosen))
                if _agree(replay(streamed, policy).after, truth):
                    self._policy = policy
                    break

    def _find_markup(self) -> None:
        for exchange in self._exchanges.values():
            while True:
                found = rules_that_would_fire(exchange, self._policy, replay(exchange, self._policy))
                name = next((name for name in found if name not in (*_NEED_PROOF, *_PREFERENCES)), None)
                if name is None:
                    break
                self._policy = with_rules(self._policy, {name: found[name]})

    def _note_repairs(self) -> None:
        for probe, outcome in sorted(self._outcomes.items(), key=lambda item: not item[0].stream):
            for name in outcome.repairs:
                if name == "empty_stream" or (outcome.after.failure and name in ("finish_reason", "usage")):
                    continue
                settings = {"rules": {name: self._policy.rules[name]}} if name in self._policy.rules else {}
                symptom = RULES[name].paragraph("Symptom:") if name in RULES else _FRAMING
                self._add(name, symptom, probe, self._evidence(name, probe, outcome), settings)
        for name, choice in self._policy.rules.items():
            if choice is False:
                symptom = "The server looks like a faulty LocalAI, but its repeats are real and must not be removed."
                self._add(name, symptom, Probe(TOPICS[0], True), [], {"rules": {name: False}})

    def _compare(self, topic: str) -> None:
        probe = Probe(topic, True)
        outcome, whole = self._outcomes[probe], self._outcomes[Probe(topic, False)].after
        streamed, received = outcome.after, self._exchanges[probe].as_received()
        if probe == self._crashed_by:
            return
        if whole.failure and streamed.failure:
            self._unknown(topic, f"the server refused it: {display.shortened(whole.failure.message, 200)}")
        elif whole.failure:
            self._unknown(topic, f"it failed unstreamed: {display.shortened(whole.failure.message, 200)}")
        elif outcome.repairs["empty_stream"] or (not streamed.failure and _is_blank(streamed)):
            self._note_empty(probe, outcome, received, whole)
        elif streamed.failure and (streamed.failure.code == "upstream_timeout" or streamed.failure.status == 429):
            self._unknown(topic, display.shortened(streamed.failure.message, 200))
        elif streamed.failure:
            evidence = [*_shown(received.chunks[-2:]), display.shortened(streamed.failure.message, 300)]
            self._add(
                "stream_fails", "A request that works unstreamed fails when streamed.", probe, evidence, _UNSTREAMED
            )
        elif "\ufffd" in streamed.content and "\ufffd" not in whole.content:
            garbled = [chunk for chunk in received.chunks if "\ufffd" in chunk.content]
            symptom = "Characters that take several tokens arrive as �. Their bytes are not on the wire."
            self._add("garbled_characters", symptom, probe, _shown(garbled), None)
        elif topic == RISKY.topic and not (streamed.calls and whole.calls):
            self._unknown(
                topic, "the model did not call the tool" + (" both times" if streamed.calls or whole.calls else "")
            )
        elif not _agree(streamed, whole):
            self._unknown(topic, "the model answered differently each time, so the texts cannot be compared")
        elif topic == "reasoning" and not streamed.reasoning:
            self._unknown(topic, "the model showed no reasoning")

    def _note_empty(self, probe: Probe, outcome: Outcome, received: Transcript, whole: Transcript) -> None:
        if _is_blank(whole) or not _is_blank(received) or received.choice.get("finish_reason") == "length":
            self._unknown(probe.topic, "the answer was empty, or began empty")
            return
        asks_again = outcome.after.failure is not None and outcome.after.failure.code == NOT_RECORDED
        on_gemini = any(map(profiles.is_gemini, received.chunks))
        settings = {"profile": "ovai"} if on_gemini else {} if asks_again else _UNSTREAMED
        self._add("empty_stream", RULES["empty_stream"].paragraph("Symptom:"), probe, _shown(received.chunks), settings)

    def _check_limit_and_usage(self) -> None:
        def answer(probe: Probe) -> Transcript | None:
            outcome = self._outcomes.get(probe)
            return outcome.after if outcome and not outcome.after.failure else None

        limited = Probe("token limit", True)
        cut, plain = answer(limited), answer(Probe("plain text", True))
        if cut and plain and cut.choice.get("finish_reason") == "stop":
            spent = as_object(cut.completion.get("usage")).get("completion_tokens", TOKEN_LIMIT)
            if (
                cut.content
                and len(cut.content) < len(plain.content)
                and plain.content.startswith(cut.content)
                and spent >= TOKEN_LIMIT
            ):
                symptom = "An answer that max_tokens cut short ends in `stop`, so it looks whole."
                self._add("stop_at_token_limit", symptom, limited, _shown(cut.chunks[-2:]), None)
            else:
                self._unknown(limited.topic, "the answer did not end at max_tokens")
        streamed, whole = answer(USAGE), answer(USAGE._replace(stream=False))
        if streamed and whole and _tokens(whole) and not _tokens(streamed):
            symptom = "A stream has no token counts, though the request set include_usage."
            self._add("usage_missing", symptom, USAGE, _shown(streamed.chunks[-2:]), None)

    def _note_crash(self) -> None:
        if probe := self._crashed_by:
            received = self._exchanges[probe].as_received()
            evidence = [*_shown(received.chunks[-2:]), *([received.failure.message] if received.failure else [])]
            symptom = f"The server went down on this probe ({probe}), and has to be restarted."
            self._add("crash", symptom, probe, evidence, _UNSTREAMED if probe.stream else None)

    def _prefer_granite_profile(self) -> None:
        findings = self.diagnosis.findings
        on_llamacpp = any(outcome.profile == "llamacpp" for outcome in self._outcomes.values())
        if on_llamacpp and {"tag_fragment", "split_content"} <= findings.keys():
            for fault in ("tag_fragment", "split_content", "think_tags", "crash", "stream_fails"):
                if fault in findings and findings[fault].settings is not None:
                    findings[fault].settings = {"profile": "granite"}

    def _evidence(self, rule: str, probe: Probe, outcome: Outcome) -> list[str]:
        changes = [change for change in outcome.changes if change.rule == rule]
        taken = [chunk for change in changes for chunk in change.taken]
        if rule == "first_token_echo":
            taken *= 2  # the copy, and its identical original
        if rule == "framing":
            return [display.shortened(self._exchanges[probe].replies[0].body.decode(errors="replace"), 400)]
        return _shown(taken or self._exchanges[probe].as_received().chunks[-2:], with_envelope=rule == "envelope")

    def _add(self, fault: str, symptom: str, probe: Probe, evidence: list[str], settings: Json | None) -> None:
        self.diagnosis.add(Finding(fault, symptom.replace("`", ""), str(probe), evidence, settings))

    def _unknown(self, topic: str, reason: str) -> None:
        self.diagnosis.could_not_tell.append(f"{topic}: {reason}")


def _agree(streamed: Transcript, whole: Transcript) -> bool:
    # Some servers give reasoning on only one of their two routes.
    one_has_none = bool(whole.content) and not (streamed.reasoning and whole.reasoning)
    same_reasoning = one_has_none or streamed.reasoning.strip() == whole.reasoning.strip()
    return not streamed.failure and streamed.content.strip() == whole.content.strip() and same_reasoning


def _is_blank(transcript: Transcript) -> bool:
    return not any(chunk.has_payload for chunk in transcript.chunks)


def _tokens(transcript: Transcript) -> object:
    return as_object(transcript.completion.get("usage")).get("completion_tokens")


def _shown(chunks: list[Chunk], with_envelope: bool = False) -> list[str]:
    return [display.shortened(display.essence(chunk, with_envelope), 300) for chunk in chunks[:_EVIDENCE_CHUNKS]]
