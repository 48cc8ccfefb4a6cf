import re
from typing import Annotated, Any

import regex
from msgspec import Meta

from proxy.core.model.chunk import Chunk
from proxy.core.model.learnt import FirstToken
from proxy.core.model.stream_state import StreamState
from proxy.core.rules import base
from proxy.core.rules.base import ALWAYS, NEVER, Rule, RuleExample

_CAPITALISED_WORD = regex.compile(r"\s*(?=.*\p{Ll})[\p{Lu}\p{Lt}]\p{M}*(?:\p{L}\p{M}*){2,40}")


class EchoOptions(base.Options, frozen=True):
    learn: Annotated[
        bool, Meta(description="Drop the copy only for a model that has shown the fault.")
    ] = False


class FirstTokenEcho(Rule):
    """Drops the second of two identical opening deltas.

    Symptom: The first word is doubled ("HelloHello there"), or JSON opens with `{"{"`.

    One copy goes, and nothing is held back. Counters or logprobs that differ mark a real repeat. With the `auto`
    profile, the traffic decides for each upstream and model, and the log says what was learnt:

    - The evidence is a doubled word: the first two content deltas are one capitalised word of three letters or more.
    - A model not seen before loses that copy, and counts as faulty. A faulty model loses every doubled first token.
    - An answer that opens without a repeat makes the model healthy, and then nothing is dropped.
    - Two answers in a row that double different words make it faulty again.

    `true`, the `localai` profile and LocalAI's sign drop the copy always; `false` and any other named profile, never.
    LocalAI's fixed builds send an empty chunk after the role chunk, so there such a chunk marks a real repeat too.

    Can be wrong: If a healthy model's first answer really opens with "Tom", "Tom", it loses one, and so may a repeat
    such as "1", "1" until it gives an ordinary answer. A faulty model keeps its doubled digits and lower-case words
    until it has doubled a capitalised word, and in a script without case it keeps them all. What is learnt holds for
    all clients of the model. It is lost an hour after its latest evidence, and at a restart or reload, and replicas
    learn each for themselves. Where the copy always goes, so does a real repeat.
    """

    name = "first_token_echo"
    default = True
    Options = EchoOptions
    example = RuleExample([{"role": "assistant"}, "High", "High", " tide"])

    def __init__(self, stream: StreamState, options: EchoOptions) -> None:
        super().__init__(stream, options)
        self.retired = options.learn and not stream.request.stream
        self._learns = options.learn
        self._opening: Chunk | None = None
        self._first: Chunk | None = None
        self._is_reasoning = False  # past the reasoning's first token

    def feed(self, chunk: Chunk) -> list[Chunk]:
        if self._learns:
            return self._as_learnt(chunk)
        if self._first:
            self.retired = True
            # LocalAI reports usage on every chunk. A server that does so only on its role chunk is another one.
            stopped_counting = (
                self._opening
                and self._opening.body.get("usage")
                and not self._first.body.get("usage")
            )
            return (
                _without_text(chunk, self._first)
                if _is_echo(self._first, chunk) and not stopped_counting
                else [chunk]
            )
        if chunk.content or chunk.reasoning:
            self._first = chunk
        elif self._opening and self._opening.delta.get("role"):
            self.retired = True
        else:
            self._opening = chunk
        self.retired |= bool(chunk.delta.get("tool_calls"))
        return [chunk]

    def flush(self, finish: str | None) -> list[Chunk]:
        if self._learns and finish and self._first and self._first.content:
            self.stream.note_first_token(FirstToken(is_repeated=False))
        return []

    def trigger(self, chunk: Chunk) -> re.Pattern[str]:
        return NEVER if self._learns and not chunk.content and chunk is not self._first else ALWAYS

    def _as_learnt(self, chunk: Chunk) -> list[Chunk]:
        if not (chunk.content or (chunk.reasoning and not self._is_reasoning)):
            return [chunk]
        first = self._first
        if first is None or (chunk.content and not first.content):
            self._first = chunk
            return [chunk]
        if (
            not first.content
        ):  # the reasoning's first token is no evidence, but a faulty model doubles it too
            self._first, self._is_reasoning = None, True
            self.retired = _is_echo(first, chunk)
        elif chunk.content:
            self.retired = True
            is_word = _is_echo(first, chunk) and _CAPITALISED_WORD.fullmatch(chunk.content)
            self.stream.note_first_token(
                FirstToken(chunk.content == first.content, chunk.content.strip() if is_word else "")
            )
        is_faulty = self.stream.learnt.doubles_first_token
        return _without_text(chunk, first) if is_faulty and _is_echo(first, chunk) else [chunk]


def _is_echo(first: Chunk, second: Chunk) -> bool:
    return _essence(first) == _essence(second) and not second.finish


def _essence(chunk: Chunk) -> tuple[Any, ...]:
    """Without the strings beside the text, such as random padding, which tell nothing."""
    delta = {key: value for key, value in chunk.delta.items() if value and key != "role"}
    members = (*chunk.extras.items(), *chunk.choice_extras.items())
    return delta, {key: value for key, value in members if value and not isinstance(value, str)}


def _without_text(copy: Chunk, first: Chunk) -> list[Chunk]:
    news = {key: value for key, value in copy.extras.items() if first.body.get(key) != value}
    return [copy.with_body(copy.sibling({}).body | news)] if news else []
