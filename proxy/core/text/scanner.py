"""Reads text that arrives in pieces as if it were all there, for rules that look for markers.

A parser is a plain generator that does `yield from scanner.step(...)`. A step pauses only while
the text so far is ambiguous, so the result does not depend on where the text was cut. After
`close`, no step pauses.
"""

import bisect
import functools
import re
from collections.abc import Callable, Generator, Iterable
from typing import TypeAlias, TypeVar

from proxy.core.text.brackets import Brackets

T = TypeVar("T")
Step: TypeAlias = Generator[None, None, T]
Sink: TypeAlias = Callable[[str], None]

SPACE = re.compile(r"\s*")
NEWLINES = re.compile(r"[\r\n]*")
_MATCHES_NOTHING = re.compile("(?!)")


class Markers:
    """Strings to look for. The earliest one wins, and of those the longest."""

    def __init__(self, markers: Iterable[str]) -> None:
        self.all = sorted(set(markers) - {""}, key=lambda marker: (-len(marker), marker))
        self.longest = len(self.all[0]) if self.all else 0
        # A request may have thousands of tools, so no look-up goes over them all.
        self._set = frozenset(self.all)
        self._alphabetical = sorted(self.all)
        self._lengths = sorted({len(marker) for marker in self.all}, reverse=True)

    @functools.cached_property
    def pattern(self) -> re.Pattern[str]:
        return _any_of([re.escape(marker) for marker in self.all])

    @functools.cached_property
    def beginning(self) -> re.Pattern[str]:
        """Matches a marker's first character, if its second follows or the text ends there."""
        followers: dict[str, list[str]] = {}
        for start in sorted({marker[:2] for marker in self.all}):
            followers.setdefault(start[0], []).append(re.escape(start[1:]))
        branches = []
        for first, seconds in followers.items():
            lookahead = "|".join([r"\Z", *seconds])
            branches.append(f"{re.escape(first)}(?={lookahead})")
        return _any_of(branches)

    def could_grow(self, text: str) -> bool:
        """Whether a longer marker begins with this text."""
        following = bisect.bisect_right(self._alphabetical, text)
        if following == len(self._alphabetical):
            return False
        return self._alphabetical[following].startswith(text)

    def longest_at(self, text: str, start: int) -> str | None:
        for length in self._lengths:
            candidate = text[start : start + length]
            if candidate in self._set:
                return candidate
        return None

    def unfinished_from(self, text: str, start: int) -> int:
        """Where an unfinished marker begins at the end of `text`, or else the text's length."""
        if self.longest < 2:
            return len(text)
        earliest = max(start, len(text) - self.longest + 1)
        for found in self.beginning.finditer(text, earliest):
            if self.could_grow(text[found.start() :]):
                return found.start()
        return len(text)


def _any_of(branches: list[str]) -> re.Pattern[str]:
    if not branches:
        return _MATCHES_NOTHING
    return re.compile("|".join(branches))


@functools.lru_cache(maxsize=256)
def markers(words: tuple[str, ...]) -> Markers:
    """A shared instance, so that its patterns are not compiled again for each request."""
    return Markers(words)


class Scanner:
    """A cursor in a growing text. What it has passed is dropped, unless a mark may return to it."""

    def __init__(self) -> None:
        self.closed = False
        # The arguments of `until`, while it is paused and holds nothing back.
        self.searching: tuple[Markers, Sink] | None = None
        self._text = ""
        self._at = 0  # in `_text`
        self._start = 0  # of `_text`, counted from the start of all text
        self._marks: list[int] = []  # counted from the start of all text
        self._earlier: list[str] = []  # what came just before `_text`, while a mark may need it

    @classmethod
    def of(cls, text: str) -> "Scanner":
        scanner = cls()
        scanner.push(text)
        scanner.close()
        return scanner

    def push(self, text: str) -> None:
        if self._marks:
            self._earlier.append(self._text[: self._at])
        self._start += self._at
        self._text = self._text[self._at :] + text
        self._at = 0

    def close(self) -> None:
        self.closed = True

    def until(self, markers: Markers, sink: Sink) -> Step[str | None]:
        """Pass text to `sink` up to the next marker, and return it; None at the end of the text."""
        while True:
            found = markers.pattern.search(self._text, self._at)
            if self.closed:
                certain_end = len(self._text)
            else:
                certain_end = markers.unfinished_from(self._text, self._at)
            if found and found.start() < certain_end:
                self._pass_on(found.start(), sink)
                self._at = found.end()
                return found[0]
            self._pass_on(certain_end, sink)
            if self.closed:
                return None
            if certain_end == len(self._text) and not self._marks:
                self.searching = (markers, sink)
            else:
                self.searching = None
            yield
            self.searching = None

    def accept(self, markers: Markers) -> Step[str | None]:
        """Take a marker that stands right here."""
        while not self.closed:
            ahead = self._text[self._at : self._at + markers.longest]
            if not markers.could_grow(ahead):
                break
            yield
        marker = markers.longest_at(self._text, self._at)
        if marker:
            self._at += len(marker)
        return marker

    def span(self, characters: re.Pattern[str] = SPACE) -> Step[str]:
        """Take a run of characters. The pattern has the form `[...]*`."""
        pieces: list[str] = []
        while True:
            found = characters.match(self._text, self._at)
            if found:
                self._pass_on(found.end(), pieces.append)
            if self._at < len(self._text) or self.closed:
                return "".join(pieces)
            yield

    def peek(self) -> Step[str]:
        """The next character, or "" at the end of the text."""
        while self._at == len(self._text) and not self.closed:
            yield
        return self._text[self._at : self._at + 1]

    def json(self) -> Step[str | None]:
        """Take the object or array that starts right here; None if none does or it never ends."""
        first = yield from self.peek()
        if first not in ("{", "["):
            return None
        pieces: list[str] = []
        has_ended = yield from self.copy_json(pieces.append)
        if not has_ended:
            return None
        return "".join(pieces)

    def copy_json(self, *sinks: Sink) -> Step[bool]:
        """Pass on the object, array or string that starts right here. Return whether it ended."""
        brackets = Brackets()
        while True:
            end = brackets.feed(self._text, self._at)
            if end is None:
                piece = self.take()
            else:
                piece = self.take(end - self._at)
            for sink in sinks:
                sink(piece)
            if end is not None:
                return True
            if self.closed:
                return False
            yield

    def take(self, count: int | None = None) -> str:
        """Take text that has already arrived: all of it, unless `count` is given."""
        start = self._at
        if count is None:
            self._at = len(self._text)
        else:
            self._at += count
        return self._text[start : self._at]

    def unread(self, marker: str) -> None:
        """Put back the marker that the last step took."""
        self._at -= len(marker)

    def mark(self) -> None:
        """Remember this place, until `unmark` or `rewind`. Marks nest."""
        self._marks.append(self._start + self._at)

    def unmark(self) -> None:
        self._marks.pop()
        if not self._marks:
            self._earlier = []

    def rewind(self) -> int:
        """Go back to the latest mark, and return how many characters that was."""
        mark = self._marks[-1]
        here = self._start + self._at
        restored = []
        while self._start > mark:
            piece = self._earlier.pop()
            restored.append(piece)
            self._start -= len(piece)
        if restored:
            self._text = "".join(reversed(restored)) + self._text
        self._at = mark - self._start
        self.unmark()
        return here - mark

    def _pass_on(self, end: int, sink: Sink) -> None:
        if end > self._at:
            text = self._text[self._at : end]
            self._at = end
            sink(text)
