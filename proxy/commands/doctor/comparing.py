"""Finds the faults that show only when a stream is held against the unstreamed answer."""

from proxy.commands.doctor import evidence, refusals
from proxy.commands.doctor.findings import (
    ASK_UNSTREAMED,
    CURED_BY_DEFAULT,
    NO_CURE,
    Cure,
    Diagnosis,
)
from proxy.commands.doctor.fitting import FittedRound, agree
from proxy.commands.doctor.probes import USAGE_PROBE, Probe, Topic
from proxy.core.model.failure import Failure
from proxy.core.model.server_kind import ServerKind
from proxy.core.rules import RULES
from proxy.core.servers import recognition
from proxy.core.text import jsonio
from proxy.core.text.jsonio import as_text
from proxy.recording.exchange import NOT_RECORDED
from proxy.recording.transcript import Transcript

_DIFFERENCES_THAT_PROVE = 3
_REPLACEMENT_CHARACTER = "\ufffd"


class PairComparison:
    """Compares each topic's two replies, and adds what it finds to `diagnosis`."""

    def __init__(self, fitted: FittedRound, steady: set[Topic], diagnosis: Diagnosis) -> None:
        self._fitted = fitted
        self._diagnosis = diagnosis
        self._differing = _steadily_differing(fitted, steady)

    def check(self, probe: Probe) -> None:
        """`probe` is the streamed one. Only the first thing that is wrong is noted."""
        streamed = self._fitted.repaired(probe)
        unstreamed = self._fitted.repaired(probe.unstreamed)
        if unstreamed.failure:
            self._note_unanswered(probe.topic, unstreamed.failure)
        elif self._is_empty_stream(probe):
            self._note_empty_stream(probe)
        elif streamed.failure:
            self._note_failed_stream(probe, streamed.failure)
        elif _is_garbled(streamed) and not _is_garbled(unstreamed):
            self._note_garbled(probe)
        elif probe.topic in self._differing:
            self._note_other_text(probe)
        elif probe.topic is Topic.TOOL_CALL:
            self._compare_calls(probe, streamed, unstreamed)
        elif not agree(streamed, unstreamed):
            reason = "the answers differ, as a model's may, so the texts cannot be compared"
            self._diagnosis.add_unknown(probe.topic, reason)
        elif probe.topic is Topic.REASONING and not streamed.reasoning:
            self._diagnosis.add_unknown(probe.topic, "the model showed no reasoning")
        elif probe.topic is Topic.PLAIN_TEXT and _is_only_reasoning(unstreamed):
            self._note_answer_in_reasoning(probe)

    def _note_unanswered(self, topic: Topic, failure: Failure) -> None:
        reason = f"it failed with status {failure.status}: {evidence.excerpt(failure.message)}"
        # A server that lacks tools or some parameter is not unhealthy.
        is_declined = failure.status < 500 and failure.status != 429
        lacks_tools = topic is Topic.TOOL_CALL and failure.status == 500  # as llama.cpp says it
        if is_declined or lacks_tools:
            self._diagnosis.add_unknown(topic, reason)
        else:
            self._diagnosis.add_unanswered(topic, reason)

    def _is_empty_stream(self, probe: Probe) -> bool:
        outcome = self._fitted.outcomes[probe]
        if outcome.repairs["empty_stream"]:
            return True
        return not outcome.after.failure and _is_blank(outcome.after)

    def _note_empty_stream(self, probe: Probe) -> None:
        received = self._fitted.received(probe)
        has_answer = not _is_blank(self._fitted.repaired(probe.unstreamed))
        if not has_answer or not _is_blank(received) or received.finish_reason == "length":
            self._diagnosis.add_unknown(probe.topic, "the answer was empty, or began empty")
            return
        failure = self._fitted.repaired(probe).failure
        proxy_asks_again = failure is not None and failure.code == NOT_RECORDED
        if _is_from_ovai(received):
            cure = Cure({"profile": "ovai"})
        elif proxy_asks_again:
            cure = CURED_BY_DEFAULT
        else:
            cure = ASK_UNSTREAMED
        symptom = RULES["empty_stream"].paragraph("Symptom:")
        quotes = evidence.first_chunks(received.chunks)
        self._diagnosis.add("empty_stream", symptom, str(probe), quotes, cure)

    def _note_failed_stream(self, probe: Probe, failure: Failure) -> None:
        others = [other for other in self._fitted.outcomes if other.stream and other != probe]
        another_stream_works = any(self._fitted.is_answered(other) for other in others)
        may_be_busy = failure.status == 503 or failure.code == "upstream_timeout"
        if failure.status == 429 or (may_be_busy and another_stream_works):
            self._note_unanswered(probe.topic, failure)
            return

        mender = refusals.default_mender(self._fitted.exchanges[probe].request)
        if mender.mend_for(failure):
            for mend in mender.applied:
                refusals.add_mend_finding(self._diagnosis, mend, str(probe), failure)
            return

        quotes = evidence.last_chunks(self._fitted.received(probe))
        quotes.append(evidence.line(failure.message))
        if probe == USAGE_PROBE and another_stream_works and failure.status in (400, 422):
            symptom = "A request that asks for usage is refused."
            cure = Cure({"request": {"drop": ["stream_options"]}})
            self._diagnosis.add("stream_options_refused", symptom, str(probe), quotes, cure)
        else:
            symptom = "A request that works unstreamed fails when streamed."
            self._diagnosis.add("stream_fails", symptom, str(probe), quotes, ASK_UNSTREAMED)

    def _note_garbled(self, probe: Probe) -> None:
        chunks = self._fitted.received(probe).chunks
        garbled = [chunk for chunk in chunks if _REPLACEMENT_CHARACTER in chunk.content]
        symptom = (
            "Characters that take several tokens arrive as �. Their bytes are not on the wire."
        )
        quotes = evidence.first_chunks(garbled)
        self._diagnosis.add("garbled_characters", symptom, str(probe), quotes, NO_CURE)

    def _note_other_text(self, probe: Probe) -> None:
        streamed = self._fitted.received(probe)
        unstreamed = self._fitted.received(probe.unstreamed)
        symptom = "The streamed text is not the answer that the server gives each time unstreamed."
        quotes = evidence.both_texts(streamed.content, unstreamed.content)
        self._diagnosis.add("stream_differs", symptom, str(probe), quotes, ASK_UNSTREAMED)

    def _note_answer_in_reasoning(self, probe: Probe) -> None:
        symptom = "The answer is blank, and all of the text is filed as reasoning."
        quotes = evidence.last_chunks(self._fitted.received(probe), evidence.MAX_CHUNKS)
        self._diagnosis.add("answer_in_reasoning", symptom, str(probe), quotes, NO_CURE)

    def _compare_calls(self, probe: Probe, streamed: Transcript, unstreamed: Transcript) -> None:
        if not streamed.calls and not unstreamed.calls:
            self._diagnosis.add_unknown(probe.topic, "the model did not call the tool")
            return
        if not streamed.calls or not unstreamed.calls:
            self._diagnosis.add_unknown(probe.topic, "the model did not call the tool both times")
            return

        streamed_text = as_text(streamed.calls[0].get("arguments"))
        unstreamed_text = as_text(unstreamed.calls[0].get("arguments"))
        streamed_arguments = jsonio.read_object(streamed_text)
        unstreamed_arguments = jsonio.read_object(unstreamed_text)
        only_stream_is_broken = streamed_arguments is None and unstreamed_arguments is not None
        if only_stream_is_broken and streamed.finish_reason != "length":
            self._note_damaged_arguments(probe)
        elif streamed_arguments != unstreamed_arguments:
            both = "; ".join(evidence.both_texts(streamed_text, unstreamed_text))
            reason = f"the arguments differ, as a model's may: {both}"
            self._diagnosis.add_unknown(probe.topic, reason)

    def _note_damaged_arguments(self, probe: Probe) -> None:
        chunks = [chunk for chunk in self._fitted.received(probe).chunks if chunk.has_payload]
        symptom = "A tool call's arguments are JSON when unstreamed, and broken when streamed."
        quotes = evidence.first_chunks(chunks[-evidence.MAX_CHUNKS :])
        self._diagnosis.add("arguments_damaged", symptom, str(probe), quotes, ASK_UNSTREAMED)


def _steadily_differing(fitted: FittedRound, steady: set[Topic]) -> list[Topic]:
    """Topics whose stream is not the server's usual answer; none if chance may explain it."""
    differing = []
    for probe in fitted.paired:
        streamed = fitted.repaired(probe)
        unstreamed = fitted.repaired(probe.unstreamed)
        if not unstreamed.content or streamed.failure or _is_blank(streamed):
            continue
        if agree(streamed, unstreamed):
            return []
        if probe.topic in steady:
            differing.append(probe.topic)
    if len(differing) < _DIFFERENCES_THAT_PROVE:
        return []
    return differing


def _is_blank(transcript: Transcript) -> bool:
    return not any(chunk.has_payload for chunk in transcript.chunks)


def _is_garbled(transcript: Transcript) -> bool:
    return _REPLACEMENT_CHARACTER in transcript.content


def _is_only_reasoning(transcript: Transcript) -> bool:
    ended_by_itself = transcript.finish_reason == "stop"
    return bool(ended_by_itself and transcript.reasoning and not transcript.content)


def _is_from_ovai(transcript: Transcript) -> bool:
    return any(recognition.by_first_chunk(chunk) is ServerKind.OVAI for chunk in transcript.chunks)
