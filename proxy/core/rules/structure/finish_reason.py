from typing import Any

from proxy.core.model.chunk import Chunk
from proxy.core.model.failure import End, Ending, Failure
from proxy.core.model.stream_state import StreamState
from proxy.core.rules.base import Rule, RuleExample

NO_END_MARKER = "the upstream's stream ended before the answer was finished"

_SYNONYMS = {
    "stop": "stop eos eos_token end end_turn endturn stop_sequence stop_word stopped complete completed finished done"
    " eos_reached end_of_text normal",
    "length": "length max_tokens max_length max_new_tokens max_output_tokens max_completion_tokens token_limit limit"
    " model_length context_length model_context_window_exceeded",
    "tool_calls": "tool_calls tool_call tool_use",
    "function_call": "function_call",
    "content_filter": "content_filter content_filtered safety recitation blocklist prohibited_content spii image_safety"
    " sensitive refusal guardrail_intervened",
    None: "null none finish_reason_unspecified",
}
_FAILURES = ("abort", "error", "cancel", "fail", "timeout")
_STANDARD = {
    synonym: reason for reason, synonyms in _SYNONYMS.items() for synonym in synonyms.split()
}


def standard_reason(finish: Any) -> str | None:
    """A reason that is not in the table comes back as it is."""
    return (
        _STANDARD.get(str(finish).partition(":")[0].strip().lower(), str(finish))
        if finish
        else None
    )


class FinishReason(Rule):
    """Ends each choice with one standard `finish_reason`, on a chunk of its own, and a cut stream with an error.

    Symptom: Half an answer is shown as a whole one, the last token is missing, or the SDK finds no finish reason.

    Servers repeat the finish or send it early, so it is held until the upstream ends or another choice speaks, and
    later text voids it. Once all choices have finished, five seconds of silence also end the stream. `[DONE]` without
    a finish counts as `stop`, or as `length` if usage has reached `max_tokens`. A reason that is not a known synonym
    of a standard one, such as `abort`, becomes an error that names it. An unstreamed reply keeps such a reason, unless
    it reads as a failure.

    Can be wrong: What comes more than five seconds after the finish is not read, be it usage or more text. With several
    choices, once a finish has been sent, more text for that choice is an error and its other fields are dropped.
    """

    name = "finish_reason"
    default = True
    per_choice = False
    reads_text = False
    example = RuleExample(
        [{"choices": [{"delta": {"content": "No"}, "finish_reason": "stop"}]}, "on"],
        finish="MAX_TOKENS",
    )

    def __init__(self, stream: StreamState, options: Any) -> None:
        super().__init__(stream, options)
        self._latest: dict[int, Chunk] = {}  # of each choice
        self._held: dict[int, Chunk] = {}
        self._sent: set[int] = set()
        self._unreliable = False  # a finish has turned out to be false

    def feed(self, chunk: Chunk) -> list[Chunk]:
        if chunk.choice is None:
            return [chunk]
        self._latest[chunk.index] = chunk
        if chunk.finish is None and not self._held and not self._sent:
            return [chunk]
        reason = standard_reason(chunk.finish)
        if reason != chunk.finish:
            has_cause = ":" in str(chunk.finish) and not chunk.choice.get("native_finish_reason")
            chunk = chunk.with_choice(
                finish_reason=reason, **{"native_finish_reason": chunk.finish} if has_cause else {}
            )
        output = self._route(chunk)
        finished = len(self._held) + len(self._sent)
        self.stream.all_finished = (
            finished >= max(len(self._latest), self.stream.request.choices) and not self._unreliable
        )
        return output

    def judge(self, ending: Ending) -> Ending:
        if isinstance(ending, Failure) and not (ending.broke_off and self.stream.all_finished):
            return ending
        for chunk in self._held.values():
            if self._is_abnormal(chunk.finish):
                message = f"the upstream ended the answer with finish_reason {chunk.finish[:80]!r}"
                return Failure(message, "abnormal_finish", quotes=True)
        if self.stream.request.choices > 1 and max(self._latest, default=-1) >= len(self._latest):
            return Failure("the upstream left out one of the choices", "missing_choice")
        if ending is End.CLOSED and len(self._held) + len(self._sent) < len(self._latest):
            return Failure(NO_END_MARKER, "stream_cut")
        return ending if ending is End.EMPTY else End.DONE

    def flush(self, finish: str | None) -> list[Chunk]:
        held, self._held = self._held, {}
        if finish is None or not self._latest:
            return [
                rest
                for chunk in held.values()
                for rest in chunk.with_choice(finish_reason=None).unless_blank()
            ]
        any_chunk = next(iter(self._latest.values()))
        reason = "length" if self.stream.out_of_budget else "stop"
        unfinished = [
            index
            for index in range(max(self._latest) + 1)
            if index not in held and index not in self._sent
        ]
        assumed = [any_chunk.sibling({}, reason, index) for index in unfinished]
        for chunk in assumed:
            chunk.split_from = "done"
        self._sent.update(held, unfinished)
        return [*held.values(), *assumed]

    def _is_abnormal(self, reason: str) -> bool:
        # Clients of a whole reply take any reason, and an error would cost them the answer.
        return reason not in _SYNONYMS and (
            self.stream.request.stream or any(w in reason.lower() for w in _FAILURES)
        )

    def _route(self, chunk: Chunk) -> list[Chunk]:
        index, speaks = chunk.index, chunk.has_payload
        if index in self._sent:
            if speaks:
                raise Failure(
                    f"the upstream went on with choice {index} after its finish", "late_text"
                )
            return self._after_sent_finish(chunk)
        if not speaks and index in self._held:
            return self._after_held_finish(chunk)
        if not speaks and chunk.finish:
            self._held[index] = chunk
            return []

        output = []
        if voided := self._held.pop(index, None):
            self._unreliable = True
            output += voided.with_choice(finish_reason=None).unless_blank()
        if not self._unreliable:
            # A finish that rode on text is the kind that turns out false, so it waits for the end.
            for other in [
                other
                for other in self._held.values()
                if not other.split_from and other.finish in _SYNONYMS
            ]:
                self._sent.add(other.index)
                output.append(self._held.pop(other.index))
        if chunk.finish:
            chunk, self._held[index] = _part_payload_from_finish(chunk)
        return [*output, chunk]

    def _after_held_finish(self, chunk: Chunk) -> list[Chunk]:
        held = self._held[chunk.index]
        # Ahead of the finish go unknown delta fields, which may add up, and the choice's fields that these replace.
        late = {key: value for key, value in chunk.choice_extras.items() if value is not None}
        replaced = {
            key: value for key, value in held.choice_extras.items() if late.get(key, value) != value
        }
        ahead = chunk.sibling(chunk.without("role").delta).with_choice(**replaced)
        displaced = {
            key: value
            for key, value in held.extras.items()
            if chunk.extras.get(key, value) != value
        }
        ahead = ahead.with_body(ahead.body | displaced)
        ahead.changed_envelope_keys = tuple(displaced)
        reason = (
            chunk.finish
            if chunk.finish and (held.finish == "stop" or chunk.finish not in _SYNONYMS)
            else held.finish
        )
        if chunk.extras or late or reason != held.finish:
            merged = held.with_body(held.body | chunk.extras).with_choice(
                **late, finish_reason=reason
            )
            merged.changed_envelope_keys, self._held[chunk.index] = (
                held.changed_envelope_keys + chunk.changed_envelope_keys,
                merged,
            )
        return ahead.unless_blank()

    def _after_sent_finish(self, chunk: Chunk) -> list[Chunk]:
        return (
            [chunk.with_body({**chunk.envelope(), "choices": [], **chunk.extras})]
            if chunk.extras
            else []
        )


def _part_payload_from_finish(chunk: Chunk) -> tuple[Chunk, Chunk]:
    payload, finish = chunk.sibling(chunk.delta), chunk.with_choice(delta={})
    if logprobs := chunk.choice_extras.get("logprobs"):
        payload, finish = payload.with_choice(logprobs=logprobs), finish.with_choice(logprobs=None)
    payload.split_from = finish.split_from = "finish"
    return payload, finish
