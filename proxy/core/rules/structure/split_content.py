import re
from collections import defaultdict
from typing import Annotated

from msgspec import Meta

from proxy.core.model.chunk import Chunk
from proxy.core.model.stream_state import StreamState
from proxy.core.rules import base
from proxy.core.rules.base import NEVER, Rule, RuleExample
from proxy.core.text import jsonio, pieces

_MIN_WORDS = 4
_MIN_LENGTH = 2 * _MIN_WORDS - 1
_TIMES_THE_MEAN = 8
# Long enough, and with three gaps or a script that has none.
_MAYBE_A_LUMP = re.compile(r"\A(?=.{7})(?:\s*+(?:\S++\s++){3}\S|[\0-\u0dff]*+.)", re.DOTALL)


class SplitOptions(base.Options, frozen=True):
    tokenizer: Annotated[
        str,
        Meta(
            min_length=1,
            description='`"words"`, `"upstream"` (llama.cpp\'s `/tokenize`), or a `tokenizer.json` file or Hugging Face'
            " name, which needs the `tokenizers` extra. If it fails, is slow or disagrees, words are used.",
        ),
    ] = "words"
    max_lag_ms: Annotated[
        int, Meta(ge=0, le=60_000, description="No piece is sent later than this after its lump.")
    ] = 500
    every: Annotated[
        bool, Meta(description="Split every delta of four words or more, whatever came before.")
    ] = False


class LargeDelta(Chunk):
    """A chunk that should be sent in pieces. Cutting it may take I/O, so it leaves the core whole."""

    __slots__ = ("options", "pieces")

    def __init__(self, chunk: Chunk, options: SplitOptions) -> None:
        super().__init__(chunk.body, chunk.raw)
        self.options = options
        self.pieces: list[Chunk] = []  # those that have been sent
        if not self.content.isascii():
            self.content = jsonio.mend_surrogates(self.content)

    def split(self, tokens: list[bytes] | None = None) -> list[Chunk]:
        texts = (tokens and pieces.by_tokens(self.content, tokens)) or pieces.by_words(self.content)
        return [
            self.with_delta(content=texts[0]),
            *(self.sibling({"content": text}) for text in texts[1:]),
        ]


class SplitContent(Rule):
    """Splits a lump of content into paced per-token deltas.

    Symptom: Nothing happens, and then the whole answer appears at once.

    A lump has four words or more (two characters count as a word in scripts without spaces), and is its choice's first
    content or eight times the mean of the deltas before it. The pieces join to the lump exactly and never cut a
    grapheme. They come 20 ms apart, or faster to keep within `max_lag_ms`. A tool call or an error sends the rest at
    once. Logprobs stand once, on the first piece.

    More content behind a lump shows that the server is streaming. What is left of the lump then goes at once and
    whole, and a lump whose successor is already there leaves as it came; with `every`, both are split all the same. A
    delta with members that ssefix does not know is never split, since they may say what its text is.

    Can be wrong: Splitting cannot make text arrive sooner: it delays the lump's end by up to `max_lag_ms`. For Granite
    on llama.cpp, the `granite` profile can. Tokens from a tokenizer need not be those that the model sampled.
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
        self._seen: defaultdict[int, tuple[int, int]] = defaultdict(
            lambda: (0, 0)
        )  # deltas and characters, by choice

    def feed(self, chunk: Chunk) -> list[Chunk]:
        if not (text := chunk.content):
            return [chunk]
        deltas, characters = self._seen[chunk.index]
        self._seen[chunk.index] = deltas + chunk.weight, characters + len(text)
        stands_out = len(text) * deltas >= _TIMES_THE_MEAN * characters or self._options.every
        is_one_long_delta = len(text) >= _MIN_LENGTH and chunk.weight == 1 and not chunk.finish
        is_lump = (
            stands_out
            and is_one_long_delta
            and _is_only_text(chunk)
            and pieces.has_words(text, _MIN_WORDS)
        )
        return [LargeDelta(chunk, self._options) if is_lump else chunk]

    def trigger(self, chunk: Chunk) -> re.Pattern[str]:
        return _MAYBE_A_LUMP if chunk.content else NEVER


def _is_only_text(chunk: Chunk) -> bool:
    return all(
        key in ("role", "content") or value in (None, "", [], {})
        for key, value in chunk.delta.items()
    )
