"""Cuts a text into pieces that join to it exactly, and never inside a grapheme."""

import itertools
from collections.abc import Iterable, Iterator

import regex

MAX_PIECES = 16_384  # a longer text gets longer pieces

_UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}\p{Tibetan}"
# Where a script has no spaces, two characters stand for a word.
_UNSPACED_WORD = rf"(?:(?=[{_UNSPACED}])\X){{1,2}}"
_SPACED_WORD = rf"[^\s{_UNSPACED}]+"
_WORD = regex.compile(f"{_UNSPACED_WORD}|{_SPACED_WORD}")
_LETTER_OR_DIGIT = regex.compile(r"[\p{L}\p{N}]")
_GRAPHEME = regex.compile(r"\X")
_FLAG_HALVES = regex.compile(r"\p{Regional_Indicator}{2}")

_CHARS_PER_WORD = 8  # a generous guess
_LOOKBEHIND_CHARS = 16
_SAMPLE_CHARS = 2**14


def has_words(text: str, count: int) -> bool:
    """Whether the text has `count` words or more. Only its start is read."""
    found = 0
    for word in _WORD.finditer(text, 0, _SAMPLE_CHARS):
        if _LETTER_OR_DIGIT.search(word[0]):
            found += 1
            if found == count:
                return True
    return False


def by_words(text: str) -> list[str]:
    """Each piece is a word with the space before it, as tokens are."""
    # A very long text is not read word by word: some words are skipped after each cut.
    skipped_words = len(text) // (_CHARS_PER_WORD * MAX_PIECES)
    stride = skipped_words * _CHARS_PER_WORD
    ends = []
    word = _WORD.search(text, stride)
    while word:
        ends.append(word.end())
        word = _WORD.search(text, word.end() + stride)
    return _cut_at(text, ends[:-1])  # the last word keeps whatever follows it


def by_tokens(text: str, tokens: list[bytes]) -> list[str] | None:
    """None if the tokens do not spell the text. Tokens that share a character stay together."""
    data = text.encode(errors="surrogatepass")
    spelled = b"".join(tokens)
    if spelled == data:
        start = 0
    elif spelled == b" " + data:  # SentencePiece puts a space before the first token
        start = -1
    else:
        return None
    ends = itertools.accumulate(map(len, tokens), initial=start)
    return _cut_at(text, _character_offsets(data, ends))


def _cut_at(text: str, offsets: Iterable[int]) -> list[str]:
    cuts = sorted({offset for offset in offsets if 0 < offset < len(text)})
    step = len(cuts) // MAX_PIECES + 1
    cuts = cuts[::step]
    if not text.isascii() or "\r" in text:
        cuts = [cut for cut in cuts if _is_grapheme_boundary(text, cut)]
    bounds = [0, *cuts, len(text)]
    return [text[start:end] for start, end in itertools.pairwise(bounds)]


def _is_grapheme_boundary(text: str, cut: int) -> bool:
    """Only a few characters are read, and where they leave a doubt there is no cut."""
    neighbours = text[cut - 1 : cut + 1]
    if neighbours.isascii():
        return neighbours != "\r\n"
    if _FLAG_HALVES.match(text, cut - 1):
        return False
    start = max(cut - _LOOKBEHIND_CHARS, 0)
    graphemes = _GRAPHEME.findall(text[start : cut + 1])
    if start > 0 and len(graphemes) <= 2:
        return False  # the grapheme before the cut may have begun earlier than `start`
    return len(graphemes[-1]) == 1


def _character_offsets(data: bytes, byte_offsets: Iterable[int]) -> Iterator[int]:
    """Offsets that fall inside a character are left out."""
    start = 0
    characters = 0
    for end in byte_offsets:
        if start < end < len(data) and not _is_continuation_byte(data[end]):
            characters += len(data[start:end].decode(errors="surrogatepass"))
            start = end
            yield characters


def _is_continuation_byte(byte: int) -> bool:
    return byte & 0xC0 == 0x80
