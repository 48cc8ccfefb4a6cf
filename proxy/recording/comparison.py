"""A recording as the inspector's page draws it. `static/types.d.ts` describes the result."""

from proxy.config.checking import ConfigError
from proxy.core.clients.base import ClientApi
from proxy.core.decode import errors
from proxy.core.mends import MENDS
from proxy.core.model.chunk import Chunk
from proxy.core.model.failure import Failure
from proxy.core.model.request import ChatRequest
from proxy.core.rules import RULES
from proxy.core.text.jsonio import Json, as_list, as_object, as_text
from proxy.recording.changes import Change
from proxy.recording.exchange import Capture
from proxy.recording.marks import Mark, RuleMarks, parts_with_text
from proxy.recording.parts import describe_chunk, shortened
from proxy.recording.reader import read_recording
from proxy.recording.replay import Outcome, replay
from proxy.recording.request_text import difference_text, request_text
from proxy.recording.transcript import Transcript
from proxy.recording.wire import RecordedAttempt, Wire

_MAX_TEXT_CHARS = 100_000  # of a delta, a call or a body; the recording has the rest
_MAX_LINE_CHARS = 2000  # of an error, or of a chunk in an example
_EXAMPLES_PER_RULE = 3
_CHUNKS_PER_EXAMPLE = 4


def compare(recording: str) -> Json:
    wire = Wire(recording)
    request = ChatRequest(wire.request or {})
    replies = [_transcript(attempt.reply, request) for attempt in wire.attempts]
    response = _transcript(wire.response, request, wire.api)
    outcome = _replayed(recording)

    # Only the last attempt has been repaired.
    reply_marks = [[Mark()] * len(reply.events) for reply in replies]
    response_marks = [Mark()] * len(response.events)
    if outcome and replies:
        marks = RuleMarks(outcome)
        received = [chunk for _, chunk in outcome.received]
        reply_marks[-1] = marks.laid_over(replies[-1].chunks, received)
        response_marks = marks.laid_over(response.chunks, outcome.after.chunks)

    attempts = []
    for position, attempt in enumerate(wire.attempts):
        reason = _reason(attempt, wire.attempts[:position], replies[:position])
        reply = _side(attempt.reply, replies[position], reply_marks[position])
        attempts.append(_attempt(attempt) | {"reason": reason, "reply": reply})
    return {
        "is_streamed": request.stream,
        "is_partial": wire.is_partial,
        "request": request_text(request.body),
        "attempts": attempts,
        "response": _side(wire.response, response, response_marks),
        "calls": _calls(response),
        "rules": _rules(outcome),
    }


def _replayed(recording: str) -> Outcome | None:
    try:
        return replay(read_recording(recording))
    except (ConfigError, Failure):  # no reply is on record
        return None


def _transcript(body: Capture, request: ChatRequest, api: ClientApi | None = None) -> Transcript:
    if body.status is None and not body.reads:
        return Transcript.of([], request, body.failure)
    if not body.is_answer:
        refusal = body.failure or errors.from_response(body.status or 502, body.body)
        return Transcript(ending=refusal)
    if api:
        return Transcript.of_bridge(body.reads, api)
    return Transcript.of(body.reads, request, body.failure)


def _side(body: Capture, transcript: Transcript, marks: list[Mark]) -> Json:
    deltas = []
    for (moment, chunk), mark in zip(transcript.events, marks, strict=True):
        deltas.append(_delta(moment, chunk, mark))
    failure = transcript.failure
    # Half an event at the end of what was read is no error of the server's.
    is_only_unread = failure is not None and failure.broke_off and body.failure is None
    error = failure.message if failure and not is_only_unread else ""
    return {
        "status": body.status,
        "deltas": deltas,
        "error": shortened(error, _MAX_LINE_CHARS),
        "bytes": shortened(body.body.decode(errors="replace"), _MAX_TEXT_CHARS),
    }


def _delta(moment: float, chunk: Chunk, mark: Mark) -> Json:
    parts = []
    for part in parts_with_text(chunk):
        parts.append({"kind": part.kind.value, "text": shortened(part.text, _MAX_TEXT_CHARS)})
    return {
        "time": moment,
        "choice": max(chunk.index, 0),
        "parts": parts,
        "edited": sorted(mark.edited),
        "tidied": sorted(mark.tidied),
    }


def _attempt(attempt: RecordedAttempt) -> Json:
    mends = []
    for name, source in attempt.mends.items():
        mends.append({"name": name, "source": source, "summary": MENDS[name].summary()})
    difference = None
    if mends and attempt.request and attempt.unmended:
        difference = {
            "before": difference_text(attempt.unmended, attempt.request),
            "after": difference_text(attempt.request, attempt.unmended),
        }
    return {
        "upstream": attempt.upstream,
        "path": attempt.path,
        "time": attempt.time,
        "mends": mends,
        "difference": difference,
        "request": request_text(attempt.request) if attempt.request else "",
    }


def _reason(
    attempt: RecordedAttempt, earlier: list[RecordedAttempt], replies: list[Transcript]
) -> str:
    """Why it was made."""
    from_memory = ""
    if attempt.has_learnt_route:
        from_memory = " Its route is from memory: earlier requests have needed it."
    if not earlier:
        return f"The first try.{from_memory}"
    before = earlier[-1]
    if attempt.upstream != before.upstream:
        return (
            f"Upstream {before.upstream} was not available, so its fallback was asked.{from_memory}"
        )
    if before.unmended is None:
        return f"The server's own route did not serve it, so it was asked as chat.{from_memory}"
    has_new_details = attempt.mends and attempt.path == before.path and _has_failed(replies[-1])
    if attempt.mends != before.mends or has_new_details:
        return "The request was refused, so it was mended."
    if _has_failed(replies[-1]):
        return "That failed, so the server was asked in another way."
    if any(chunk.has_payload for chunk in replies[-1].chunks):
        return (
            "That reply showed a server that loses text or calls, so it was asked in another way."
        )
    return "That reply had only empty deltas, so the server was asked in another way."


def _has_failed(reply: Transcript) -> bool:
    return reply.failure is not None and not reply.failure.broke_off


def _calls(response: Transcript) -> list[Json]:
    calls = []
    for choice in response.completion["choices"]:
        message = choice["message"]
        entries = as_list(message.get("tool_calls"))
        functions = [as_object(entry).get("function") for entry in entries]
        for function in map(as_object, [*functions, message.get("function_call")]):
            name = as_text(function.get("name"))
            arguments = shortened(as_text(function.get("arguments")), _MAX_TEXT_CHARS)
            if name or arguments:
                calls.append({"choice": choice["index"], "name": name, "arguments": arguments})
    return calls


def _rules(outcome: Outcome | None) -> Json:
    """For each that may be named: what it does, and its first changes."""
    rules: Json = {"framing": {"summary": "Mends how events are framed.", "examples": []}}
    for name, rule in RULES.items():
        rules[name] = {"summary": rule.summary(), "examples": []}
    for change in outcome.changes if outcome else ():
        examples = rules[change.rule]["examples"]
        if len(examples) < _EXAMPLES_PER_RULE:
            examples.append(_example(change))
    return rules


def _example(change: Change) -> Json:
    return {
        "before": _chunk_lines(change.rule, change.taken),
        "after": _chunk_lines(change.rule, change.made),
    }


def _chunk_lines(rule: str, chunks: list[Chunk]) -> str:
    lines = []
    for chunk in chunks[:_CHUNKS_PER_EXAMPLE]:
        line = describe_chunk(chunk, with_envelope=rule == "envelope")
        lines.append(shortened(line, _MAX_LINE_CHARS))
    if len(chunks) > _CHUNKS_PER_EXAMPLE:
        lines.append(f"…and {len(chunks) - _CHUNKS_PER_EXAMPLE} more")
    return "\n".join(lines)
