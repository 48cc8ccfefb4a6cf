import re
from typing import Annotated

import regex
from msgspec import Meta

from proxy.core.model.chunk import Chunk
from proxy.core.model.learnt import FirstToken
from proxy.core.model.stream_state import StreamState
from proxy.core.rules import base
from proxy.core.rules.base import ALWAYS, NEVER, Rule, RuleExample
from proxy.core.text.jsonio import Json

_CAPITALISED_WORD = regex.compile(
    r"\s*"
    r"(?=.*\p{Ll})"  # it is not all capitals
    r"[\p{Lu}\p{Lt}]\p{M}*"  # a capital, with its combining marks
    r"(?:\p{L}\p{M}*){2,40}"  # and at least two more letters
)

_LEARN_HELP = "Drop the copy only for a model that has shown the fault."


class EchoOptions(base.Options, frozen=True):
    learn: Annotated[bool, Meta(description=_LEARN_HELP)] = False


class FirstTokenEcho(Rule):
    """Drops the second of two identical opening deltas.

    Symptom: The first word is doubled ("HelloHello there"), or JSON opens with `{"{"`.

    One copy goes, and nothing is held back. Counters or logprobs that differ mark a real repeat.
    With the `auto` profile, the traffic decides for each upstream and model, and the log says what
    was learnt:

    - The evidence is a doubled word: the first two content deltas are one capitalised word of three
      letters or more.
    - A model not seen before loses that copy, and counts as faulty. A faulty model loses every
      doubled first token.
    - An answer that opens without a repeat makes the model healthy, and then nothing is dropped.
    - Two answers in a row that double different words make it faulty again.

    `true`, the `localai` profile and a recognised LocalAI drop the copy always; `false` and any
    other named profile, never. LocalAI's fixed builds send an empty chunk after the role chunk, so
    there such a chunk marks a real repeat too.

    Can be wrong: If a healthy model's first answer really opens with "Tom", "Tom", it loses one,
    and so may a repeat such as "1", "1" until it gives an ordinary answer. A faulty model keeps its
    doubled digits and lower-case words until it has doubled a capitalised word, and in a script
    without case it keeps them all. What is learnt holds for all clients of the model. It is lost an
    hour after its latest evidence, and at a restart or reload, and replicas learn each for
    themselves. Where the copy always goes, so does a real repeat.
    """

    name = "first_token_echo"
    default = True
    Options = EchoOptions
    example = RuleExample([{"role": "assistant"}, "High", "High", " tide"])

    def __init__(self, stream: StreamState, options: EchoOptions) -> None:
        super().__init__(stream, options)
        self.retired = options.learn and not stream.request.stream
        self._learns = options.learn
        self._before_text: Chunk | None = None  # the latest chunk before any text
        self._first: Chunk | None = None  # the chunk with the first token
        self._is_past_first_reasoning = False

    def feed(self, chunk: Chunk) -> list[Chunk]:
        if self._learns:
            return self._drop_copy_if_faulty(chunk)
        return self._drop_copy_always(chunk)

    def flush(self, finish: str | None) -> list[Chunk]:
        has_one_token = self._first is not None and self._first.content
        if self._learns and finish and has_one_token:
            self.stream.note_first_token(FirstToken(is_repeated=False))
        return []

    def trigger(self, chunk: Chunk) -> re.Pattern[str]:
        if self._learns and not chunk.content and chunk is not self._first:
            return NEVER
        return ALWAYS

    def _drop_copy_always(self, chunk: Chunk) -> list[Chunk]:
        first = self._first
        if first is not None:
            self.retired = True
            if _is_echo(first, chunk) and not self._stopped_reporting_usage(first):
                return _without_text(chunk, first)
            return [chunk]

        if chunk.content or chunk.reasoning:
            self._first = chunk
        elif self._before_text is not None and self._before_text.delta.get("role"):
            self.retired = True  # an empty chunk after the role chunk marks a fixed LocalAI
        else:
            self._before_text = chunk
        if chunk.delta.get("tool_calls"):
            self.retired = True
        return [chunk]

    def _stopped_reporting_usage(self, first: Chunk) -> bool:
        """LocalAI reports it on every chunk. A server that stops after the role is another one."""
        if self._before_text is None or not self._before_text.body.get("usage"):
            return False
        return not first.body.get("usage")

    def _drop_copy_if_faulty(self, chunk: Chunk) -> list[Chunk]:
        if not chunk.content and (not chunk.reasoning or self._is_past_first_reasoning):
            return [chunk]
        first = self._first
        if first is None or (chunk.content and not first.content):
            self._first = chunk
            return [chunk]

        is_echo = _is_echo(first, chunk)
        if not first.content:
            # The reasoning's first token is no evidence, but a faulty model doubles it too.
            self._first = None
            self._is_past_first_reasoning = True
            self.retired = is_echo
        elif chunk.content:
            self.retired = True
            word = ""
            if is_echo and _CAPITALISED_WORD.fullmatch(chunk.content):
                word = chunk.content.strip()
            is_repeated = chunk.content == first.content
            self.stream.note_first_token(FirstToken(is_repeated, word))

        if is_echo and self.stream.learnt.doubles_first_token:
            return _without_text(chunk, first)
        return [chunk]


def _is_echo(first: Chunk, second: Chunk) -> bool:
    if second.finish or _delta_values(first) != _delta_values(second):
        return False
    return _counters(first) == _counters(second)


def _delta_values(chunk: Chunk) -> Json:
    return {key: value for key, value in chunk.delta.items() if value and key != "role"}


def _counters(chunk: Chunk) -> Json:
    """Usage, logprobs and the like. Strings, such as random padding, tell nothing."""
    members = (*chunk.extras.items(), *chunk.choice_extras.items())
    return {key: value for key, value in members if value and not isinstance(value, str)}


def _without_text(copy: Chunk, first: Chunk) -> list[Chunk]:
    """Drop the copy, except for the top-level members in which it differs from the first."""
    changed = {key: value for key, value in copy.extras.items() if first.body.get(key) != value}
    if not changed:
        return []
    return [copy.with_body(copy.sibling({}).body | changed)]
