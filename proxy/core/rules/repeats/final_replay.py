import re
from typing import Annotated, Any

from msgspec import Meta

from proxy.core.model.chunk import REASONING_KEYS, Chunk, SentWith
from proxy.core.model.stream_state import StreamState
from proxy.core.rules import base
from proxy.core.rules.base import ALWAYS, NEVER, Rule, RuleExample
from proxy.core.text.jsonio import Json, as_object

_TEXT_KEYS = ("content", *REASONING_KEYS)
# A shorter text, or one that came in a single delta, may repeat itself by chance.
_MIN_CHARACTERS = 8
_MIN_DELTAS = 2
_MAX_BLANK_PIECES = 8

_LEFTOVERS_HELP = (
    "Also drop what only restates the delta before: its text, or its calls. On with `ovai`."
)


class ReplayOptions(base.Options, frozen=True):
    leftovers: Annotated[bool, Meta(description=_LEFTOVERS_HELP)] = False


class FinalReplay(Rule):
    """Drops text on a finish or tool call chunk that restates all the text so far. On with the
    `localai` profile.

    Symptom: The answer, or the sentence before a tool call, appears twice.

    On a finish chunk, the earlier text must have come in two or more deltas and have eight
    characters or more. Beside a tool call, either is enough. A `message` member that only restates
    the text goes too. The chunk on which an all-zero `usage` turns into real counts is taken for a
    finish chunk, since LocalAI's vLLM backend restates there.

    Can be wrong: A model that is asked to say something twice, if the server sends all of the
    repeat as its last delta. With `leftovers`, an answer whose last two deltas, or two calls in a
    row, really are the same.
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
        self._drops_leftovers = options.leftovers
        # The text so far, by delta key. The fast path joins many deltas into one piece.
        self._pieces: dict[str, list[str]] = {key: [] for key in _TEXT_KEYS}
        self._delta_counts = dict.fromkeys(_TEXT_KEYS, 0)
        self._characters = 0
        self._previous_calls: list[Any] = []
        self._had_zero_usage = False

    def feed(self, chunk: Chunk) -> list[Chunk]:
        replayed_keys = self._replayed_text_keys(chunk)

        calls = chunk.delta.get("tool_calls")
        if self._drops_leftovers and calls and isinstance(calls, list):
            new_calls = [call for call in calls if call not in self._previous_calls]
            self._previous_calls = calls
            if not new_calls:
                replayed_keys.append("tool_calls")
            elif len(new_calls) < len(calls):
                chunk = chunk.with_delta(tool_calls=new_calls)

        if self._characters > self.stream.limits.max_held_chars:
            self.retired = True
            self._pieces = {}
        elif chunk.finish and self._only_restates(as_object(chunk.choice_extras.get("message"))):
            chunk = _without_message(chunk)

        if replayed_keys:
            return chunk.without(*replayed_keys).unless_blank()
        return [chunk]

    def trigger(self, chunk: Chunk) -> re.Pattern[str]:
        has_text = any(map(chunk.delta.get, _TEXT_KEYS))
        is_beside_call = has_text and chunk.delta.get("tool_calls")
        if is_beside_call or self._drops_leftovers:
            return ALWAYS
        return NEVER

    def _replayed_text_keys(self, chunk: Chunk) -> list[str]:
        """Return the keys whose text is a replay, and remember the other texts."""
        is_beside_call = chunk.sent_with is SentWith.CALL or bool(chunk.delta.get("tool_calls"))
        is_closing = is_beside_call or chunk.sent_with is SentWith.FINISH or bool(chunk.finish)
        usage = as_object(chunk.body.get("usage"))
        if usage:
            has_real_counts = bool(usage.get("completion_tokens"))
            if has_real_counts and self._had_zero_usage:
                is_closing = True
            self._had_zero_usage = not has_real_counts

        replayed_keys = []
        for key in _TEXT_KEYS:
            text = chunk.delta.get(key)
            if not text or not isinstance(text, str):
                continue
            if is_closing and self._is_replay(key, text, is_beside_call):
                replayed_keys.append(key)
            else:
                self._pieces[key].append(text)
                self._delta_counts[key] += chunk.weight
                self._characters += len(text)
        return replayed_keys

    def _is_replay(self, key: str, text: str, is_beside_call: bool) -> bool:
        pieces = self._pieces[key]
        if self._drops_leftovers and pieces and pieces[-1] == text:
            return True
        if not text.strip():
            return False
        came_in_pieces = self._delta_counts[key] >= _MIN_DELTAS
        is_long = len(text.strip()) >= _MIN_CHARACTERS
        if is_beside_call:
            is_beyond_chance = came_in_pieces or is_long
        else:
            is_beyond_chance = came_in_pieces and is_long
        return is_beyond_chance and _is_joined_from(text, pieces)

    def _only_restates(self, message: Json) -> bool:
        members = {key: value for key, value in message.items() if value and key != "role"}
        if not members:
            return False
        for key, value in members.items():
            pieces = self._pieces.get(key, [])
            if not _is_joined_from(str(value), pieces):
                return False
        return True


def _is_joined_from(text: str, pieces: list[str]) -> bool:
    """Whether the pieces make up the text, apart from whitespace at either end."""
    # Every piece but the blank ones has a character, so a short text is ruled out without joining.
    if len(pieces) > len(text) + _MAX_BLANK_PIECES:
        return False
    return "".join(pieces).strip() == text.strip()


def _without_message(chunk: Chunk) -> Chunk:
    choice = dict(chunk.choice or {})
    del choice["message"]
    return chunk.with_body({**chunk.body, "choices": [choice]})
