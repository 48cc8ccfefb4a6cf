"""From the probes' replies to findings, with no I/O: what the rules repair, and what comparing the replies shows."""

from proxy.commands import display
from proxy.commands.doctor.findings import Diagnosis, Finding
from proxy.commands.doctor.fitting import agree, fit_rules
from proxy.commands.doctor.probes import RISKY, TOKEN_LIMIT, TOPICS, USAGE, Probe
from proxy.commands.doctor.refusals import mend_finding
from proxy.commands.doctor.rounds import Round
from proxy.core.mends.mender import Mender
from proxy.core.model.chunk import Chunk
from proxy.core.model.failure import End, Failure
from proxy.core.model.server_kind import ServerKind
from proxy.core.rules import RULES
from proxy.core.rules.selection import rules_to_config
from proxy.core.servers import recognition
from proxy.core.servers.policy import Policy
from proxy.core.text import jsonio
from proxy.core.text.jsonio import Json, as_object, as_text
from proxy.recording.exchange import NOT_RECORDED
from proxy.recording.replay import Outcome, replay
from proxy.recording.transcript import Transcript

_EVIDENCE_CHUNKS = 3
_DIFFERENCES_THAT_PROVE = 3
_UNSTREAMED = {"api": "openai-unstreamed"}
_FRAMING = "Events are framed or encoded in a way that clients choke on, or silently skip."


def diagnose(probed: Round) -> Diagnosis:
    return _Examination(probed).diagnosis


class _Examination:
    def __init__(self, probed: Round) -> None:
        self.diagnosis = Diagnosis()
        self._exchanges = exchanges = probed.exchanges
        self._crashed_by = probed.crashed_by
        self._pairs = [
            topic
            for topic in TOPICS
            if {Probe(topic, True), Probe(topic, False)} <= exchanges.keys()
        ]
        self._policy = fit_rules(exchanges, self._pairs)
        self._outcomes = {
            probe: replay(exchange, self._policy) for probe, exchange in exchanges.items()
        }
        self._note_repairs()
        self._note_transport()
        self._differing = self._steadily_differing(probed.steady)
        for topic in self._pairs:
            self._compare(topic)
        self._check_limit_and_usage()
        self._note_crash()
        self._prefer_granite_profile()

    def _note_repairs(self) -> None:
        for probe, outcome in sorted(self._outcomes.items(), key=lambda item: not item[0].stream):
            by_default = replay(self._exchanges[probe])
            for name in outcome.repairs:
                if name == "empty_stream" or (
                    outcome.after.failure and name in ("finish_reason", "usage")
                ):
                    continue
                if name not in self._policy.rules and not _repairs_the_server(name, by_default):
                    continue
                settings = (
                    {"rules": {name: self._policy.rules[name].to_config()}}
                    if name in self._policy.rules
                    else {}
                )
                symptom = RULES[name].paragraph("Symptom:") if name in RULES else _FRAMING
                self._add(name, symptom, probe, self._evidence(name, probe, outcome), settings)
        for name, choice in rules_to_config(self._policy.rules).items():
            if choice is False:
                symptom = "The server looks like a faulty LocalAI, but its repeats are real and must not be removed."
                self._add(name, symptom, Probe(TOPICS[0], True), [], {"rules": {name: False}})

    def _note_transport(self) -> None:
        for probe, exchange in self._exchanges.items():
            reply, received = exchange.replies[0], exchange.as_received()
            if not probe.stream or self._outcomes[probe].after.failure:
                continue
            if "text/event-stream" not in reply.content_type.lower():
                symptom = "The reply to a streamed request is not an event stream, or is not labelled as one."
                self._add(
                    "not_an_event_stream",
                    symptom,
                    probe,
                    [f"content-type: {reply.content_type[:100]!r}"],
                    {},
                )
            elif received.ending is End.CLOSED and received.choice.get("finish_reason"):
                symptom = "The stream has no [DONE], so strict clients fail or wait."
                self._add("done_missing", symptom, probe, _shown(received.chunks[-2:]), {})

    def _steadily_differing(self, steady: set[str]) -> list[str]:
        """Topics whose stream is not the server's usual answer; none if chance may explain it."""
        answers = {
            topic: [self._outcomes[Probe(topic, way)].after for way in (True, False)]
            for topic in self._pairs
        }
        agrees = {
            topic: agree(streamed, whole)
            for topic, (streamed, whole) in answers.items()
            if whole.content and not (streamed.failure or _is_blank(streamed))
        }
        differing = [topic for topic in agrees if topic in steady]
        return (
            differing
            if len(differing) >= _DIFFERENCES_THAT_PROVE and not any(agrees.values())
            else []
        )

    def _compare(self, topic: str) -> None:
        probe = Probe(topic, True)
        outcome, whole = self._outcomes[probe], self._outcomes[Probe(topic, False)].after
        streamed, received = outcome.after, self._exchanges[probe].as_received()
        if probe == self._crashed_by:
            return
        if whole.failure:
            self._note_unanswered(topic, whole.failure)
        elif outcome.repairs["empty_stream"] or (not streamed.failure and _is_blank(streamed)):
            self._note_empty(probe, outcome, received, whole)
        elif streamed.failure:
            self._note_failed_stream(probe, streamed.failure, received)
        elif "\ufffd" in streamed.content and "\ufffd" not in whole.content:
            garbled = [chunk for chunk in received.chunks if "\ufffd" in chunk.content]
            symptom = (
                "Characters that take several tokens arrive as �. Their bytes are not on the wire."
            )
            self._add("garbled_characters", symptom, probe, _shown(garbled), None)
        elif topic in self._differing:
            symptom = (
                "The streamed text is not the answer that the server gives each time unstreamed."
            )
            self._add(
                "stream_differs",
                symptom,
                probe,
                _both(received.content, self._received(topic, False).content),
                _UNSTREAMED,
            )
        elif topic == RISKY.topic:
            self._compare_calls(probe, streamed, whole)
        elif not agree(streamed, whole):
            self._unknown(
                topic, "the answers differ, as a model's may, so the texts cannot be compared"
            )
        elif topic == "reasoning" and not streamed.reasoning:
            self._unknown(topic, "the model showed no reasoning")
        elif (
            topic == TOPICS[0] and whole.reasoning and not whole.content and _ended_by_itself(whole)
        ):
            symptom = "The answer is blank, and all of the text is filed as reasoning."
            self._add("answer_in_reasoning", symptom, probe, _shown(received.chunks[-3:]), None)

    def _compare_calls(self, probe: Probe, streamed: Transcript, whole: Transcript) -> None:
        if not (streamed.calls and whole.calls):
            self._unknown(
                probe.topic,
                "the model did not call the tool"
                + " both times" * bool(streamed.calls + whole.calls),
            )
            return
        texts = [as_text(each.calls[0].get("arguments")) for each in (streamed, whole)]
        from_stream, from_whole = map(jsonio.read_object, texts)
        if (
            from_stream is None
            and from_whole is not None
            and streamed.choice.get("finish_reason") != "length"
        ):
            symptom = "A tool call's arguments are JSON when unstreamed, and broken when streamed."
            sent = [
                chunk for chunk in self._received(probe.topic, True).chunks if chunk.has_payload
            ]
            self._add(
                "arguments_damaged", symptom, probe, _shown(sent[-_EVIDENCE_CHUNKS:]), _UNSTREAMED
            )
        elif from_stream != from_whole:
            self._unknown(
                probe.topic, f"the arguments differ, as a model's may: {'; '.join(_both(*texts))}"
            )

    def _note_unanswered(self, topic: str, failure: Failure) -> None:
        self._unknown(
            topic,
            f"it failed with status {failure.status}: {display.shortened(failure.message, 200)}",
        )
        # A server without tools, or without some parameter, is not unhealthy. llama.cpp says the former with a 500.
        declined = (failure.status < 500 and failure.status != 429) or (
            topic == RISKY.topic and failure.status == 500
        )
        if not declined:
            self.diagnosis.unanswered.append(self.diagnosis.could_not_tell[-1])

    def _note_failed_stream(self, probe: Probe, failure: Failure, received: Transcript) -> None:
        others = [
            each.after for other, each in self._outcomes.items() if other.stream and other != probe
        ]
        some_stream_works = any(not other.failure for other in others)
        evidence = [*_shown(received.chunks[-2:]), display.shortened(failure.message, 300)]
        is_passing = failure.status in (429, 503) or failure.code == "upstream_timeout"
        if is_passing and (some_stream_works or failure.status == 429):
            self._note_unanswered(probe.topic, failure)
        elif (
            mender := Mender(self._exchanges[probe].request, Policy().allowed_mends, {})
        ).mend_for(failure):
            for name in mender.applied:
                self.diagnosis.add(mend_finding(name, str(probe), failure))
        elif probe == USAGE and some_stream_works and failure.status in (400, 422):
            symptom = "A request that asks for usage is refused."
            self._add(
                "stream_options_refused",
                symptom,
                probe,
                evidence,
                {"request": {"drop": ["stream_options"]}},
            )
        else:
            symptom = "A request that works unstreamed fails when streamed."
            self._add("stream_fails", symptom, probe, evidence, _UNSTREAMED)

    def _note_empty(
        self, probe: Probe, outcome: Outcome, received: Transcript, whole: Transcript
    ) -> None:
        if (
            _is_blank(whole)
            or not _is_blank(received)
            or received.choice.get("finish_reason") == "length"
        ):
            self._unknown(probe.topic, "the answer was empty, or began empty")
            return
        asks_again = (
            outcome.after.failure is not None and outcome.after.failure.code == NOT_RECORDED
        )
        on_gemini = any(
            recognition.by_first_chunk(chunk) is ServerKind.OVAI for chunk in received.chunks
        )
        settings = {"profile": "ovai"} if on_gemini else {} if asks_again else _UNSTREAMED
        self._add(
            "empty_stream",
            RULES["empty_stream"].paragraph("Symptom:"),
            probe,
            _shown(received.chunks),
            settings,
        )

    def _check_limit_and_usage(self) -> None:
        def answer(probe: Probe) -> Transcript | None:
            outcome = self._outcomes.get(probe)
            return outcome.after if outcome and not outcome.after.failure else None

        limited = Probe("token limit", True)
        cut, plain = answer(limited), answer(Probe("plain text", True))
        if (
            cut
            and plain
            and _ended_by_itself(cut)
            and _ended_by_itself(self._exchanges[limited].as_received())
        ):
            spent = as_object(cut.completion.get("usage")).get("completion_tokens", TOKEN_LIMIT)
            if (
                cut.content
                and len(cut.content) < len(plain.content)
                and plain.content.startswith(cut.content)
                and spent >= TOKEN_LIMIT
            ):
                symptom = "An answer that max_tokens cut short ends in `stop`, so it looks whole."
                self._add(
                    "stop_at_token_limit",
                    symptom,
                    limited,
                    _shown(self._received(limited.topic, True).chunks[-2:]),
                    None,
                )
            else:
                self._unknown(limited.topic, "the answer did not end at max_tokens")
        streamed, whole = answer(USAGE), answer(USAGE._replace(stream=False))
        if streamed and whole and _tokens(whole) and not _tokens(streamed):
            symptom = "A stream has no token counts, though the request set include_usage."
            self._add(
                "usage_missing", symptom, USAGE, _shown(self._received(*USAGE).chunks[-2:]), None
            )

    def _note_crash(self) -> None:
        if probe := self._crashed_by:
            received = self._exchanges[probe].as_received()
            evidence = [
                *_shown(received.chunks[-2:]),
                *([received.failure.message] if received.failure else []),
            ]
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
        taken = outcome.origins(chunk for change in changes for chunk in change.taken)
        if rule == "first_token_echo":
            taken *= 2  # the copy, and its identical original
        if rule == "framing":
            return [
                display.shortened(
                    self._exchanges[probe].replies[0].body.decode(errors="replace"), 400
                )
            ]
        return _shown(
            taken or self._exchanges[probe].as_received().chunks[-2:],
            with_envelope=rule == "envelope",
        )

    def _received(self, topic: str, stream: bool) -> Transcript:
        return self._exchanges[Probe(topic, stream)].as_received()

    def _add(
        self, fault: str, symptom: str, probe: Probe, evidence: list[str], settings: Json | None
    ) -> None:
        self.diagnosis.add(Finding(fault, symptom.replace("`", ""), str(probe), evidence, settings))

    def _unknown(self, topic: str, reason: str) -> None:
        self.diagnosis.could_not_tell.append(f"{topic}: {reason}")


def _repairs_the_server(rule: str, by_default: Outcome) -> bool:
    """As against tidying up after another rule: a call that was text, or a finish that the server never sent."""
    taken = [
        chunk for change in by_default.changes if change.rule == rule for chunk in change.taken
    ]
    return bool(by_default.repairs[rule]) and not (
        taken and all(chunk.split_from == "done" for chunk in taken)
    )


def _ended_by_itself(transcript: Transcript) -> bool:
    return transcript.choice.get("finish_reason") == "stop"


def _both(streamed: str, whole: str) -> list[str]:
    return [
        f"streamed:   {display.shortened(streamed, 200)}",
        f"unstreamed: {display.shortened(whole, 200)}",
    ]


def _is_blank(transcript: Transcript) -> bool:
    return not any(chunk.has_payload for chunk in transcript.chunks)


def _tokens(transcript: Transcript) -> object:
    return as_object(transcript.completion.get("usage")).get("completion_tokens")


def _shown(chunks: list[Chunk], with_envelope: bool = False) -> list[str]:
    return [
        display.shortened(display.essence(chunk, with_envelope), 300)
        for chunk in chunks[:_EVIDENCE_CHUNKS]
    ]
