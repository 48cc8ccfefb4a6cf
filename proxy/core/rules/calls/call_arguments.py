"""The arguments of one tool call: passed on as they arrive, less what cannot belong to them."""

import re
from collections import deque

from proxy.core.rules.structure.surrogates import SurrogateJoiner
from proxy.core.text import jsonio
from proxy.core.text.brackets import Brackets

_DELETE_SPACE = str.maketrans("", "", " \t\r\n")
# An empty object that stands right before the real one.
_PLACEHOLDER = re.compile(r"\s*\{\}\s*(?=\{)")


class ArgumentsBudget:
    """Limits how much of their arguments a choice's calls keep in order to recognise a repeat.

    When it runs out, the oldest call's text is dropped first.
    """

    def __init__(self, characters: int) -> None:
        self._left = characters
        self._buffers: deque[list[str]] = deque()

    def new_buffer(self) -> list[str]:
        buffer: list[str] = []
        self._buffers.append(buffer)
        return buffer

    def keep(self, text: str, buffer: list[str]) -> None:
        while len(text) > self._left and self._buffers and self._buffers[0] is not buffer:
            oldest = self._buffers.popleft()
            self._left += sum(map(len, oldest))
            oldest.clear()
        if len(text) <= self._left:
            self._left -= len(text)
            buffer.append(text)


class StreamedArguments:
    """Drops a placeholder before the value, a repeat after it, and a second level of encoding."""

    def __init__(self, budget: ArgumentsBudget) -> None:
        self.started = False
        self.complete = False  # one whole JSON value has been sent
        self.held_chars = 0
        self.sent_chars = 0
        self._budget = budget
        self._sent = budget.new_buffer()
        self._brackets = Brackets()
        self._joiner = SurrogateJoiner()
        self._quoted = False  # the arguments come as a JSON string, which is held to its end
        self._pending: list[str] = []  # that string, or a value that follows the complete one
        self._expected_repeat = ""  # what has been sent, less its white space
        self._repeated_chars = 0  # how much of that has come again

    def feed(self, fragment: str) -> str:
        """Return the text to send now."""
        text = self._joiner.feed(fragment)
        if not self.started and text.strip():
            text = self._start(text)
        output = []
        start = 0
        while start < len(text):
            value_end = self._brackets.feed(text, start)
            piece = text[start:value_end]
            may_be_repeat = self.complete and (self._pending or piece.strip())
            if self._quoted or may_be_repeat:
                piece = self._hold(piece, ends_value=value_end is not None)
            if piece:
                self.sent_chars += len(piece)
                self._budget.keep(piece, self._sent)
                output.append(piece)
            if value_end is None:
                break
            self.complete = True
            self._brackets = Brackets()
            start = value_end
        return "".join(output)

    @property
    def is_in_string(self) -> bool:
        """Whether all that could come next, short of a quotation mark, is sent as it is."""
        if self._quoted or self.complete or self._joiner.half:
            return False
        return self._brackets.is_in_string

    def close(self) -> str:
        """Return the text that is still to be sent."""
        rest = self.take_pending()
        is_cut_repeat = self.complete and self._sent_text().startswith(rest.strip())
        if is_cut_repeat:
            rest = ""
        return rest + self._joiner.flush()

    def take_pending(self) -> str:
        pending = "".join(self._pending)
        self._pending = []
        self.held_chars = 0
        self._brackets = Brackets()
        return pending

    def could_repeat(self, fragment: str) -> bool:
        """Whether what follows the complete value, with this fragment, may be that value again.

        Each call moves the comparison on, so call it once for each fragment.
        """
        if not self._pending:
            self._expected_repeat = self._sent_text().translate(_DELETE_SPACE)
            self._repeated_chars = 0
        piece = fragment.translate(_DELETE_SPACE)
        matches = self._expected_repeat.startswith(piece, self._repeated_chars)
        self._repeated_chars += len(piece)
        if matches and self._repeated_chars < len(self._expected_repeat):
            return True
        return self._is_repeat("".join(self._pending) + fragment)

    def is_restated_by(self, fragment: str) -> bool:
        """Whether it opens with all that has been sent of an unfinished object."""
        if self.complete or len(fragment) < self.sent_chars or not fragment.startswith("{"):
            return False
        sent = self._sent_text()
        return 0 < len(sent) == self.sent_chars and fragment.startswith(sent)

    def cannot_take(self, fragment: str) -> bool:
        """Whether this is a whole object with members, where no value may come next."""
        if not self._sent:
            return False
        last_character = self._sent[-1].rstrip()[-1:]
        if last_character in (":", "[", ",", ""):
            return False
        return bool(jsonio.read_object(fragment))

    def _start(self, text: str) -> str:
        """Take the first text that is not blank, and return it without a placeholder."""
        placeholder = _PLACEHOLDER.match(text)
        if placeholder:
            text = text[placeholder.end() :]
        self.started = True
        self._quoted = text.lstrip().startswith('"')
        return text

    def _hold(self, piece: str, ends_value: bool) -> str:
        """Hold a value until it ends, and then return what to send of it."""
        self._pending.append(piece)
        self.held_chars += len(piece)
        if not ends_value:
            return ""
        text = self.take_pending()
        if self._quoted:
            self._quoted = False
            return _unquoted(text)
        if self._is_repeat(text):
            return ""
        return text

    def _is_repeat(self, text: str) -> bool:
        """An empty object counts as a repeat too, since it adds nothing."""
        value = jsonio.read_object(_unquoted(text))
        if value is None:
            return False
        return not value or value == jsonio.read_object(self._sent_text())

    def _sent_text(self) -> str:
        if len(self._sent) != 1:
            # The budget holds this list too, so it is joined in place.
            self._sent[:] = ["".join(self._sent)]
        return self._sent[0].lstrip()


def _unquoted(text: str) -> str:
    """Undo one level of encoding, if that gives an object."""
    try:
        inner = jsonio.read_exactly(text)
    except ValueError:
        return text
    if isinstance(inner, str) and jsonio.read_object(inner) is not None:
        return inner
    return text
