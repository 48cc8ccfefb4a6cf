"""Reads text that arrives in pieces as if it were all there. Every rule that looks for markers shares it.

A parser is a plain generator that does `yield from scanner.step(...)`. A step pauses only while the text so far is
ambiguous, so the result does not depend on where the text was cut. After `close`, no step pauses.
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
        return re.compile("|".join(map(re.escape, self.all)) or "(?!)")

    @functools.cached_property
    def beginning(self) -> re.Pattern[str]:
        """Found wherever a marker begins, whole or cut by the end of the text, and in few other places."""
        seconds: dict[str, str] = {}
        for start in sorted({marker[:2] for marker in self.all}):
            seconds[start[0]] = seconds.get(start[0], r"\Z") + "|" + re.escape(start[1:])
        return re.compile(
            "|".join(f"{re.escape(first)}(?={rest})" for first, rest in seconds.items()) or "(?!)"
        )

    def could_grow(self, text: str) -> bool:
        """Whether a longer marker begins with this text."""
        following = bisect.bisect_right(self._alphabetical, text)
        return following < len(self._alphabetical) and self._alphabetical[following].startswith(
            text
        )

    def longest_at(self, text: str, start: int) -> str | None:
        for length in self._lengths:
            if (found := text[start : start + length]) in self._set:
                return found
        return None

    def unfinished_from(self, text: str, start: int) -> int:
        """Where an unfinished marker begins at the end of `text`; the text's length if none does."""
        for found in self.beginning.finditer(text, max(start, len(text) - self.longest + 1)):
            if self.could_grow(text[found.start() :]):
                return found.start()
        return len(text)


@functools.lru_cache(maxsize=256)
def markers(words: tuple[str, ...]) -> Markers:
    return Markers(words)


class Scanner:
    def __init__(self) -> None:
        self.closed = False
        self.searching: tuple[Markers, Sink] | None = (
            None  # while `until` is paused, and holds nothing back
        )
        self._text = ""
        self._at = 0
        self._marks: list[int] = []  # counted from the start of all text
        self._start = 0  # of `_text`, counted likewise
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
        self._text, self._at = self._text[self._at :] + text, 0

    def close(self) -> None:
        self.closed = True

    def until(self, markers: Markers, sink: Sink) -> Step[str | None]:
        """Pass text to `sink` up to the next marker, and return that marker; None at the end of the text."""
        while True:
            found = markers.pattern.search(self._text, self._at)
            safe = len(self._text) if self.closed else markers.unfinished_from(self._text, self._at)
            if found and found.start() < safe:
                self._give(found.start(), sink)
                self._at = found.end()
                return found[0]
            self._give(safe, sink)
            if self.closed:
                return None
            self.searching = (
                (markers, sink) if safe == len(self._text) and not self._marks else None
            )
            yield
            self.searching = None

    def accept(self, markers: Markers) -> Step[str | None]:
        """Take a marker that stands right here."""
        while not self.closed and markers.could_grow(
            self._text[self._at : self._at + markers.longest]
        ):
            yield
        marker = markers.longest_at(self._text, self._at)
        self._at += len(marker or "")
        return marker

    def span(self, characters: re.Pattern[str] = SPACE) -> Step[str]:
        """Take a run of characters. The pattern has the form `[...]*`."""
        pieces: list[str] = []
        while True:
            found = characters.match(self._text, self._at)
            self._give(found.end() if found else self._at, pieces.append)
            if self._at < len(self._text) or self.closed:
                return "".join(pieces)
            yield

    def peek(self) -> Step[str]:
        """The next character, or "" at the end of the text."""
        while self._at == len(self._text) and not self.closed:
            yield
        return self._text[self._at : self._at + 1]

    def json(self) -> Step[str | None]:
        """Take the text of the object or array that starts right here; None if none starts or it never ends."""
        if (yield from self.peek()) not in ("{", "["):
            return None
        pieces: list[str] = []
        return "".join(pieces) if (yield from self.copy_json(pieces.append)) else None

    def copy_json(self, *sinks: Sink) -> Step[bool]:
        """Pass on the object, array or string that starts right here, and return whether it has ended."""
        brackets = Brackets()
        while True:
            end = brackets.feed(self._text, self._at)
            piece = self.take(None if end is None else end - self._at)
            for sink in sinks:
                sink(piece)
            if end is not None or self.closed:
                return end is not None
            yield

    def take(self, count: int | None = None) -> str:
        """Take text that has already arrived: all of it, unless `count` is given."""
        start, self._at = self._at, len(self._text) if count is None else self._at + count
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
        mark, here = self._marks[-1], self._start + self._at
        restored = []
        while self._start > mark:
            restored.append(self._earlier.pop())
            self._start -= len(restored[-1])
        if restored:
            self._text = "".join(reversed(restored)) + self._text
        self._at = mark - self._start
        self.unmark()
        return here - mark

    def _give(self, end: int, sink: Sink) -> None:
        if end > self._at:
            text, self._at = self._text[self._at : end], end
            sink(text)
