"""Cuts a lump of text into pieces that join to it exactly, and never inside a grapheme."""

import itertools
from collections.abc import Iterable, Iterator

import regex

MAX_PIECES = 16_384  # a longer lump gets longer pieces

_UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}\p{Tibetan}"
# Where a script has no spaces, two characters stand for a word.
_WORD = regex.compile(rf"(?:(?=[{_UNSPACED}])\X){{1,2}}|[^\s{_UNSPACED}]+")
_HAS_LETTER = regex.compile(r"[\p{L}\p{N}]")
_GRAPHEME = regex.compile(r"\X")


def has_words(text: str, count: int) -> bool:
    words = (word for word in _WORD.finditer(text) if _HAS_LETTER.search(word[0]))
    return next(itertools.islice(words, count - 1, None), None) is not None


def by_words(text: str) -> list[str]:
    """Each piece is a word with the space before it, as tokens are."""
    ends = [word.end() for word in _WORD.finditer(text)]
    return at_offsets(text, ends[:-1])


def by_tokens(text: str, tokens: list[bytes]) -> list[str] | None:
    """None if the tokens do not spell the text. Tokens that hold parts of one character stay together."""
    data = text.encode(errors="surrogatepass")
    spelled = b"".join(tokens)
    added_space = spelled == b" " + data  # SentencePiece opens with one
    if spelled != data and not added_space:
        return None
    ends = itertools.accumulate(map(len, tokens), initial=-added_space)
    return at_offsets(text, _character_offsets(data, ends))


def at_offsets(text: str, offsets: Iterable[int]) -> list[str]:
    cuts = sorted({offset for offset in offsets if 0 < offset < len(text)})
    cuts = cuts[:: len(cuts) // MAX_PIECES + 1]
    if not text.isascii() or "\r" in text:
        boundaries = set(itertools.accumulate(map(len, _GRAPHEME.findall(text))))
        cuts = [cut for cut in cuts if cut in boundaries]
    return [text[start:end] for start, end in itertools.pairwise([0, *cuts, len(text)])]


def _character_offsets(data: bytes, byte_offsets: Iterable[int]) -> Iterator[int]:
    start = characters = 0
    for end in byte_offsets:
        if start < end < len(data) and data[end] & 0xC0 != 0x80:
            characters += len(data[start:end].decode(errors="surrogatepass"))
            start = end
            yield characters
