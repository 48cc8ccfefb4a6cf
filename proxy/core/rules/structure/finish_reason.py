from typing import Any

from proxy.core.model.chunk import Chunk, SentWith
from proxy.core.model.failure import End, Ending, Failure
from proxy.core.model.stream_state import StreamState
from proxy.core.rules.base import Rule, RuleExample
from proxy.core.text.jsonio import Json

NO_END_MARKER = "the upstream's stream ended before the answer was finished"

# Each standard reason, and the words that servers use for it.
_SYNONYMS = {
    "stop": (
        "stop eos eos_token end end_turn endturn stop_sequence stop_word stopped complete"
        " completed finished done eos_reached end_of_text normal"
    ),
    "length": (
        "length max_tokens max_length max_new_tokens max_output_tokens max_completion_tokens"
        " token_limit limit model_length context_length model_context_window_exceeded"
    ),
    "tool_calls": "tool_calls tool_call tool_use",
    "function_call": "function_call",
    "content_filter": (
        "content_filter content_filtered safety recitation blocklist prohibited_content spii"
        " image_safety sensitive refusal guardrail_intervened"
    ),
    None: "null none finish_reason_unspecified",
}
_STANDARD_REASONS = frozenset(_SYNONYMS)
_FAILURE_WORDS = ("abort", "error", "cancel", "fail", "timeout")
_MAX_QUOTED_CHARS = 80


def _reasons_by_synonym() -> dict[str, str | None]:
    reasons = {}
    for reason, synonyms in _SYNONYMS.items():
        for synonym in synonyms.split():
            reasons[synonym] = reason
    return reasons


_REASON_BY_SYNONYM = _reasons_by_synonym()


def standard_reason(finish: Any) -> str | None:
    """A reason that is not in the table comes back as it is."""
    if not finish:
        return None
    reason = str(finish)
    word, _, _cause = reason.partition(":")
    return _REASON_BY_SYNONYM.get(word.strip().lower(), reason)


class FinishReason(Rule):
    """Ends each choice with one standard `finish_reason`, on a chunk of its own, and a cut stream
    with an error.

    Symptom: Half an answer is shown as a whole one, the last token is missing, or the SDK finds no
    finish reason.

    Servers repeat the finish or send it early, so it is held until the upstream ends or another
    choice speaks, and later text voids it. Once all choices have finished, five seconds of silence
    also end the stream. `[DONE]` without a finish counts as `stop`, or as `length` if usage has
    reached `max_tokens`. A reason that is not a known synonym of a standard one, such as `abort`,
    becomes an error that names it. An unstreamed reply keeps such a reason, unless it reads as a
    failure.

    Can be wrong: What comes more than five seconds after the finish is not read, be it usage or
    more text. With several choices, once a finish has been sent, more text for that choice is an
    error and its other fields are dropped.
    """

    name = "finish_reason"
    default = True
    tidies = True
    per_choice = False
    reads_text = False
    example = RuleExample(
        [{"choices": [{"delta": {"content": "No"}, "finish_reason": "stop"}]}, "on"],
        finish="MAX_TOKENS",
    )

    def __init__(self, stream: StreamState, options: Any) -> None:
        super().__init__(stream, options)
        self._latest: dict[int, Chunk] = {}  # the latest chunk of each choice
        self._held: dict[int, Chunk] = {}  # the finish chunks that wait, by choice
        self._sent: set[int] = set()  # the choices whose finish has been sent
        self._saw_false_finish = False

    def feed(self, chunk: Chunk) -> list[Chunk]:
        if chunk.choice is None:
            return [chunk]
        self._latest[chunk.index] = chunk
        if chunk.finish is None and not self._held and not self._sent:
            return [chunk]

        chunk = _with_standard_reason(chunk)
        if chunk.index in self._sent:
            output = _after_sent_finish(chunk)
        elif chunk.has_payload:
            output = self._pass_on(chunk)
        elif chunk.index in self._held:
            output = self._merge_into_held_finish(chunk)
        elif chunk.finish:
            self._held[chunk.index] = chunk
            output = []
        else:
            output = self._pass_on(chunk)

        finished = len(self._held) + len(self._sent)
        expected = max(len(self._latest), self.stream.request.choice_count)
        self.stream.all_finished = finished >= expected and not self._saw_false_finish
        return output

    def judge(self, ending: Ending) -> Ending:
        if isinstance(ending, Failure):
            is_harmless = ending.broke_off and self.stream.all_finished
            if not is_harmless:
                return ending
        for chunk in self._held.values():
            if self._is_abnormal(chunk.finish):
                reason = chunk.finish[:_MAX_QUOTED_CHARS]
                message = f"the upstream ended the answer with finish_reason {reason!r}"
                return Failure(message, "abnormal_finish", quotes=True)

        has_gap = max(self._latest, default=-1) >= len(self._latest)
        if has_gap and self.stream.request.choice_count > 1:
            return Failure("the upstream left out one of the choices", "missing_choice")
        finished = len(self._held) + len(self._sent)
        if ending is End.CLOSED and finished < len(self._latest):
            return Failure(NO_END_MARKER, "stream_cut")
        if ending is End.EMPTY:
            return ending
        return End.DONE

    def flush(self, finish: str | None) -> list[Chunk]:
        held = self._held
        self._held = {}
        if finish is None or not self._latest:
            output = []
            for chunk in held.values():
                output += _without_finish(chunk)
            return output
        self._sent.update(held)
        return [*held.values(), *self._assume_missing_finishes()]

    def _assume_missing_finishes(self) -> list[Chunk]:
        any_chunk = next(iter(self._latest.values()))
        reason = "length" if self.stream.out_of_budget else "stop"
        finishes = []
        for index in range(max(self._latest) + 1):
            if index not in self._sent:
                chunk = any_chunk.sibling({}, reason, index)
                chunk.sent_with = SentWith.DONE
                finishes.append(chunk)
                self._sent.add(index)
        return finishes

    def _is_abnormal(self, reason: str) -> bool:
        if reason in _STANDARD_REASONS:
            return False
        if self.stream.request.stream:
            return True
        # Clients of a whole reply take any reason, and an error would cost them the answer.
        return any(word in reason.lower() for word in _FAILURE_WORDS)

    def _pass_on(self, chunk: Chunk) -> list[Chunk]:
        """The choice goes on, which voids its own held finish and releases those of the others."""
        output = []
        false_finish = self._held.pop(chunk.index, None)
        if false_finish is not None:
            self._saw_false_finish = True
            output += _without_finish(false_finish)
        if not self._saw_false_finish:
            output += self._release_trusted_finishes()
        if chunk.finish:
            chunk, finish = _split_payload_from_finish(chunk)
            self._held[chunk.index] = finish
        output.append(chunk)
        return output

    def _release_trusted_finishes(self) -> list[Chunk]:
        released = []
        for chunk in list(self._held.values()):
            # A finish that came with text is the kind that turns out false, so it waits.
            if not chunk.sent_with and chunk.finish in _STANDARD_REASONS:
                del self._held[chunk.index]
                self._sent.add(chunk.index)
                released.append(chunk)
        return released

    def _merge_into_held_finish(self, late: Chunk) -> list[Chunk]:
        """`late` has no payload. Returns what the held finish has no room for."""
        held = self._held[late.index]
        late_members = {
            key: value for key, value in late.choice_extras.items() if value is not None
        }

        # Unknown delta members may add up, so they go ahead of the finish. So do the values of the
        # finish that the late chunk replaces.
        ahead = late.sibling(late.without("role").delta)
        ahead = ahead.with_choice(**_replaced(held.choice_extras, late_members))
        replaced_extras = _replaced(held.extras, late.extras)
        ahead = ahead.with_body(ahead.body | replaced_extras)
        ahead.changed_envelope_keys = tuple(replaced_extras)

        reason = held.finish
        is_verdict = late.finish == "content_filter" or late.finish not in _STANDARD_REASONS
        if late.finish and (held.finish == "stop" or is_verdict):
            reason = late.finish
        if late.extras or late_members or reason != held.finish:
            merged = held.with_body(held.body | late.extras)
            merged = merged.with_choice(**late_members, finish_reason=reason)
            merged.changed_envelope_keys = held.changed_envelope_keys + late.changed_envelope_keys
            self._held[late.index] = merged
        return ahead.unless_blank()


def _with_standard_reason(chunk: Chunk) -> Chunk:
    reason = standard_reason(chunk.finish)
    if reason == chunk.finish:
        return chunk
    names_cause = ":" in str(chunk.finish)
    if names_cause and not chunk.choice_extras.get("native_finish_reason"):
        return chunk.with_choice(finish_reason=reason, native_finish_reason=chunk.finish)
    return chunk.with_choice(finish_reason=reason)


def _without_finish(chunk: Chunk) -> list[Chunk]:
    return chunk.with_choice(finish_reason=None).unless_blank()


def _after_sent_finish(chunk: Chunk) -> list[Chunk]:
    """The choice is closed, so only top-level members such as usage can still be sent."""
    if chunk.has_payload:
        message = f"the upstream went on with choice {chunk.index} after its finish"
        raise Failure(message, "late_text")
    if not chunk.extras:
        return []
    return [chunk.with_body({**chunk.envelope(), "choices": [], **chunk.extras})]


def _replaced(earlier: Json, later: Json) -> Json:
    """The members of `earlier` for which `later` has another value."""
    return {key: value for key, value in earlier.items() if later.get(key, value) != value}


def _split_payload_from_finish(chunk: Chunk) -> tuple[Chunk, Chunk]:
    payload = chunk.sibling(chunk.delta)
    finish = chunk.with_choice(delta={})
    logprobs = chunk.choice_extras.get("logprobs")
    if logprobs:
        payload = payload.with_choice(logprobs=logprobs)
        finish = finish.with_choice(logprobs=None)
    payload.sent_with = SentWith.FINISH
    finish.sent_with = SentWith.FINISH
    return payload, finish
