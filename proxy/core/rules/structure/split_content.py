import re
from collections import defaultdict
from dataclasses import dataclass
from typing import Annotated

from msgspec import Meta

from proxy.core.model.chunk import Chunk
from proxy.core.model.stream_state import StreamState
from proxy.core.rules import base
from proxy.core.rules.base import NEVER, Rule, RuleExample
from proxy.core.text import jsonio, pieces

_MIN_WORDS = 4
_MIN_LENGTH = 2 * _MIN_WORDS - 1  # words of one letter, and the spaces between them
_TIMES_THE_MEAN = 8

_LONG_ENOUGH = rf"(?=.{{{_MIN_LENGTH}}})"
_ENOUGH_WORDS = rf"\s*+(?:\S++\s++){{{_MIN_WORDS - 1}}}\S"
_MAYBE_UNSPACED_SCRIPT = r"[\0-\u0dff]*+."  # the first script without spaces is Thai, at U+0E00
_MAYBE_LARGE = re.compile(
    rf"\A{_LONG_ENOUGH}(?:{_ENOUGH_WORDS}|{_MAYBE_UNSPACED_SCRIPT})", re.DOTALL
)

_TOKENIZER_HELP = (
    '`"words"`, `"upstream"` (llama.cpp\'s `/tokenize`), or a `tokenizer.json` file or Hugging Face'
    " name, which needs the `tokenizers` extra. If it fails, is slow or disagrees, words are used."
)
_MAX_LAG_HELP = "No piece is sent later than this after its large delta."
_EVERY_HELP = "Split every delta of four words or more, whatever came before."


class SplitOptions(base.Options, frozen=True):
    tokenizer: Annotated[str, Meta(min_length=1, description=_TOKENIZER_HELP)] = "words"
    max_lag_ms: Annotated[int, Meta(ge=0, le=60_000, description=_MAX_LAG_HELP)] = 500
    every: Annotated[bool, Meta(description=_EVERY_HELP)] = False


class LargeDelta(Chunk):
    """A chunk to be sent in pieces. Cutting it may take I/O, so it leaves the rules whole."""

    __slots__ = ("options", "pieces")

    def __init__(self, chunk: Chunk, options: SplitOptions) -> None:
        super().__init__(chunk.body, chunk.raw)
        self.options = options
        self.pieces: list[Chunk] = []  # those that have been sent
        if not self.content.isascii():
            self.content = jsonio.mend_surrogates(self.content)

    def split(self, tokens: list[bytes] | None = None) -> list[Chunk]:
        """Cut it into `tokens` if they spell its content, else into words."""
        texts = None
        if tokens:
            texts = pieces.by_tokens(self.content, tokens)
        if not texts:
            texts = pieces.by_words(self.content)
        chunks = [self.with_delta(content=texts[0])]
        for text in texts[1:]:
            chunks.append(self.sibling({"content": text}))
        return chunks


@dataclass(slots=True)
class _ContentSoFar:
    deltas: int = 0
    characters: int = 0


class SplitContent(Rule):
    """Splits a large delta into paced per-token deltas.

    Symptom: Nothing happens, and then the whole answer appears at once.

    A large delta has four words or more (two characters count as a word in scripts without spaces),
    and is its choice's first content or eight times the mean of the deltas before it. The pieces
    join to the large delta exactly and never cut a grapheme. They come 20 ms apart, or faster to
    keep within `max_lag_ms`. A tool call or an error sends the rest at once. Logprobs stand once,
    on the first piece.

    More content behind a large delta shows that the server is streaming. What is left of the large
    delta then goes at once and whole, and a large delta whose successor is already there leaves as
    it came; with `every`, both are split all the same. A delta with members that ssefix does not
    know is never split, since they may say what its text is.

    Can be wrong: Splitting cannot make text arrive sooner: it delays the large delta's end by up to
    `max_lag_ms`. For Granite on llama.cpp, the `granite` profile can. Tokens from a tokenizer need
    not be those that the model sampled.
    """

    name = "split_content"
    default = True
    per_choice = False
    Options = SplitOptions
    example = RuleExample(["High tide is at noon."])

    def __init__(self, stream: StreamState, options: SplitOptions) -> None:
        super().__init__(stream, options)
        self.retired = not stream.request.stream
        self._options = options
        self._by_choice: defaultdict[int, _ContentSoFar] = defaultdict(_ContentSoFar)

    def feed(self, chunk: Chunk) -> list[Chunk]:
        text = chunk.content
        if not text:
            return [chunk]
        length = len(text)
        so_far = self._by_choice[chunk.index]
        # Compared with the mean without dividing, so that a choice's first content stands out too.
        stands_out = length * so_far.deltas >= _TIMES_THE_MEAN * so_far.characters
        so_far.deltas += chunk.weight
        so_far.characters += length

        if not stands_out and not self._options.every:
            return [chunk]
        is_one_long_delta = length >= _MIN_LENGTH and chunk.weight == 1 and not chunk.finish
        if is_one_long_delta and _is_only_text(chunk) and pieces.has_words(text, _MIN_WORDS):
            return [LargeDelta(chunk, self._options)]
        return [chunk]

    def trigger(self, chunk: Chunk) -> re.Pattern[str]:
        if chunk.content:
            return _MAYBE_LARGE
        return NEVER


def _is_only_text(chunk: Chunk) -> bool:
    for key, value in chunk.delta.items():
        is_empty = value in (None, "", [], {})
        if key not in ("role", "content") and not is_empty:
            return False
    return True
