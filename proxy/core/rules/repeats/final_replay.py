import re
from typing import Annotated, Any

from msgspec import Meta

from proxy.core.model.chunk import REASONING_KEYS, Chunk
from proxy.core.model.stream_state import StreamState
from proxy.core.rules import base
from proxy.core.rules.base import ALWAYS, NEVER, Rule, RuleExample
from proxy.core.text.jsonio import as_list, as_object, as_text

_KEYS = ("content", *REASONING_KEYS)
_TINY = 8  # characters; shorter text repeats itself by chance


class ReplayOptions(base.Options, frozen=True):
    leftovers: Annotated[
        bool,
        Meta(
            description="Also drop what only restates the delta before: its text, or its calls. On with `ovai`."
        ),
    ] = False


class FinalReplay(Rule):
    """Drops text on a finish or tool call chunk that restates all the text so far. On with the `localai` profile.

    Symptom: The answer, or the sentence before a tool call, appears twice.

    On a finish chunk, the earlier text must have come in two or more deltas and have eight characters or more. Beside a
    tool call, either is enough. A `message` member that only restates the text goes too. The chunk on which an
    all-zero `usage` turns into real counts is taken for a finish chunk, since LocalAI's vLLM backend restates there.

    Can be wrong: A model that is asked to say something twice, if the server sends all of the repeat as its last delta.
    With `leftovers`, an answer whose last two deltas, or two calls in a row, really are the same.
    """

    name = "final_replay"
    default = False
    Options = ReplayOptions
    example = RuleExample(
        [
            "High",
            " tide.",
            {"choices": [{"delta": {"content": "High tide."}, "finish_reason": "stop"}]},
        ]
    )

    def __init__(self, stream: StreamState, options: ReplayOptions) -> None:
        super().__init__(stream, options)
        self._said: dict[str, list[str]] = {key: [] for key in _KEYS}
        self._deltas = dict.fromkeys(_KEYS, 0)
        self._size = 0
        self._drops_leftovers = options.leftovers
        self._last_calls: list[Any] = []
        self._had_zero_usage = False

    def feed(self, chunk: Chunk) -> list[Chunk]:
        beside_call = chunk.split_from == "call" or bool(chunk.delta.get("tool_calls"))
        closing = beside_call or chunk.split_from == "finish" or bool(chunk.finish)
        if usage := as_object(chunk.body.get("usage")):
            closing |= self._had_zero_usage and bool(usage.get("completion_tokens"))
            self._had_zero_usage = not usage.get("completion_tokens")
        replayed = []
        if self._drops_leftovers and (calls := as_list(chunk.delta.get("tool_calls"))):
            new, self._last_calls = [call for call in calls if call not in self._last_calls], calls
            replayed = [] if new else ["tool_calls"]
            chunk = chunk.with_delta(tool_calls=new) if 0 < len(new) < len(calls) else chunk
        for key in _KEYS:
            if not (text := as_text(chunk.delta.get(key))):
                continue
            is_leftover = self._drops_leftovers and self._said[key][-1:] == [text]
            if closing and (is_leftover or self._is_replay(key, text, beside_call)):
                replayed.append(key)
            else:
                self._said[key].append(text)
                self._deltas[key] += chunk.weight
                self._size += len(text)
        if self._size > self.stream.limits.max_held_chars:
            self.retired, self._said = True, {}
        elif chunk.finish and self._restates(as_object(chunk.choice_extras.get("message"))):
            choice = {key: value for key, value in (chunk.choice or {}).items() if key != "message"}
            chunk = chunk.with_body({**chunk.body, "choices": [choice]})
        return chunk.without(*replayed).unless_blank() if replayed else [chunk]

    def trigger(self, chunk: Chunk) -> re.Pattern[str]:
        is_beside_call = chunk.delta.get("tool_calls") and any(map(chunk.delta.get, _KEYS))
        return ALWAYS if is_beside_call or self._drops_leftovers else NEVER

    def _is_replay(self, key: str, text: str, beside_call: bool) -> bool:
        signs = (self._deltas[key] >= 2, len(text.strip()) >= _TINY)
        return (
            (any(signs) if beside_call else all(signs))
            and bool(text.strip())
            and _same(self._said[key], text)
        )

    def _restates(self, message: dict[str, Any]) -> bool:
        members = {key: value for key, value in message.items() if value and key != "role"}
        return bool(members) and all(
            _same(self._said.get(key, []), str(value)) for key, value in members.items()
        )


def _same(said: list[str], text: str) -> bool:
    # Every piece but blank ones has a character, so a short text is ruled out without joining them.
    return len(said) <= len(text) + _TINY and "".join(said).strip() == text.strip()
