"""The arguments of one tool call: passed on as they arrive, less what cannot belong to them."""

import re
from collections import deque

from proxy.core.rules.structure.surrogates import SurrogateJoiner
from proxy.core.text import jsonio
from proxy.core.text.brackets import Brackets

_NO_SPACE = dict.fromkeys(b" \t\r\n")
_PLACEHOLDER = re.compile(r"\s*\{\}\s*(?=\{)")


class Budget:
    """What the calls of a choice may keep of their arguments, for telling a repeat. The oldest call forgets first."""

    def __init__(self, characters: int) -> None:
        self._left = characters
        self._kept: deque[list[str]] = deque()

    def new_list(self) -> list[str]:
        self._kept.append([])
        return self._kept[-1]

    def keep(self, text: str, kept: list[str]) -> None:
        while len(text) > self._left and self._kept and self._kept[0] is not kept:
            self._left += sum(map(len, self._kept[0]))
            self._kept.popleft().clear()
        if len(text) <= self._left:
            self._left -= len(text)
            kept.append(text)


class Arguments:
    def __init__(self, budget: Budget) -> None:
        self.started = False
        self.complete = False  # one whole JSON value has been sent
        self.held = 0  # characters
        self.size = 0  # the characters that have been sent
        self._budget = budget
        self._sent = budget.new_list()
        self._brackets = Brackets()
        self._joiner = SurrogateJoiner()
        self._quoted = False
        self._pending: list[str] = []  # a quoted whole, or a value that follows the complete one
        self._copy, self._copied = (
            "",
            0,
        )  # what a repeat would read, less its spacing, and how much of that has come

    def feed(self, fragment: str) -> str:
        """Return the text to send now."""
        text = self._joiner.feed(fragment)
        if not self.started and text.strip():
            if placeholder := _PLACEHOLDER.match(text):
                text = text[placeholder.end() :]
            self.started, self._quoted = True, text.lstrip().startswith('"')
        output, at = [], 0
        while at < len(text):
            end = self._brackets.feed(text, at)
            piece, at = text[at:end], end or len(text)
            if self._quoted or (self.complete and (self._pending or piece.strip())):
                self._pending.append(piece)
                self.held += len(piece)
                piece = self._resolve() if end else ""
            output.append(self._remember(piece))
            if end:
                self.complete, self._brackets = True, Brackets()
        return "".join(output)

    @property
    def is_in_string(self) -> bool:
        """Whether all that could come next, short of a quotation mark, is sent as it is."""
        return self._brackets.is_in_string and not (
            self._quoted or self.complete or self._joiner.half
        )

    def close(self) -> str:
        rest = self.take_pending()
        cut_repeat = self.complete and self._whole().startswith(rest.strip())
        return ("" if cut_repeat else rest) + self._joiner.flush()

    def take_pending(self) -> str:
        pending, self._pending, self.held, self._brackets = (
            "".join(self._pending),
            [],
            0,
            Brackets(),
        )
        return pending

    def could_repeat(self, fragment: str) -> bool:
        """Whether what has followed the complete value, with this fragment, may still be that value again."""
        if not self._pending:
            self._copy, self._copied = _without_space(self._whole()), 0
        piece = _without_space(fragment)
        matches = self._copy.startswith(piece, self._copied)
        self._copied += len(piece)
        return (matches and self._copied < len(self._copy)) or self._is_repeat(
            "".join(self._pending) + fragment
        )

    def cannot_take(self, fragment: str) -> bool:
        """Whether this is a whole object with members, where the unfinished arguments have no place for a value."""
        wants_value = not self._sent or self._sent[-1].rstrip()[-1:] in (":", "[", ",", "")
        return not wants_value and bool(jsonio.read_object(fragment))

    def _resolve(self) -> str:
        text = self.take_pending()
        if self._quoted:
            self._quoted = False
            return _decoded(text)
        return "" if self._is_repeat(text) else text

    def _is_repeat(self, text: str) -> bool:
        value = jsonio.read_object(_decoded(text))
        if value is None:
            return False
        return not value or value == jsonio.read_object(self._whole())

    def _remember(self, text: str) -> str:
        if text:
            self.size += len(text)
            self._budget.keep(text, self._sent)
        return text

    def _whole(self) -> str:
        if len(self._sent) != 1:
            self._sent[:] = ["".join(self._sent)]
        return self._sent[0].lstrip()


def _without_space(text: str) -> str:
    return text.translate(_NO_SPACE)


def _decoded(text: str) -> str:
    """Undo one level of encoding, if that gives an object."""
    try:
        inner = jsonio.read_exactly(text)
    except ValueError:
        return text
    return inner if isinstance(inner, str) and jsonio.read_object(inner) is not None else text
