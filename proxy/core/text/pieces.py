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
_FLAG_HALVES = regex.compile(r"\p{Regional_Indicator}{2}")
_CONTEXT = 16
_WORDS_WITHIN = 2**14


def has_words(text: str, count: int) -> bool:
    """Among the first few thousand characters, which is where a lump shows."""
    words = (word for word in _WORD.finditer(text, 0, _WORDS_WITHIN) if _HAS_LETTER.search(word[0]))
    return next(itertools.islice(words, count - 1, None), None) is not None


def by_words(text: str) -> list[str]:
    """Each piece is a word with the space before it, as tokens are."""
    ends, stride = (
        [0],
        len(text) // (8 * MAX_PIECES) * 8,
    )  # a very long text is not read word by word
    while word := _WORD.search(text, ends[-1] + stride):
        ends.append(word.end())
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
        cuts = [cut for cut in cuts if _is_boundary(text, cut)]
    return [text[start:end] for start, end in itertools.pairwise([0, *cuts, len(text)])]


def _is_boundary(text: str, cut: int) -> bool:
    """Only a few characters are read, and where they leave a doubt there is no cut."""
    if text[cut - 1 : cut + 1].isascii():
        return text[cut - 1 : cut + 1] != "\r\n"
    graphemes = _GRAPHEME.findall(text[max(cut - _CONTEXT, 0) : cut + 1])
    is_certain = (cut <= _CONTEXT or len(graphemes) > 2) and not _FLAG_HALVES.match(text, cut - 1)
    return is_certain and len(graphemes[-1]) == 1


def _character_offsets(data: bytes, byte_offsets: Iterable[int]) -> Iterator[int]:
    start = characters = 0
    for end in byte_offsets:
        if start < end < len(data) and data[end] & 0xC0 != 0x80:
            characters += len(data[start:end].decode(errors="surrogatepass"))
            start = end
            yield characters
