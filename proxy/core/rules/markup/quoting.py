"""Follows prose, to tell whether it is now inside code or a think block. It holds nothing back."""

import re

from proxy.core.rules.markup.think_tags import THINK_TAGS
from proxy.core.text.scanner import Markers

_MIN_FENCE_LENGTH = 3
_MAX_RUN_LENGTH = 64
_MAX_LINE_START = 64
# How a line of a block quote begins, and one of indented code. An indented list item is prose.
_BLOCK_QUOTE = re.compile(r"[ \t]*>")
_INDENTED_CODE = re.compile(r"(?: {4}| {0,3}\t)[ \t]*+(?![-*+] |\d+[.)] )")
_TAGS = Markers([*THINK_TAGS, *THINK_TAGS.values()])
# What only looks like a fence: a string in code, or the underline of a Python traceback.
_FALSE_FENCE = re.compile(r"""'```+|"```+|~~~+\^""")
# All that matters here: a false fence, backticks, a fence of tildes, a newline or a think tag.
# Each branch opens with one fixed character, so that a search skips all others quickly.
_MARKS = re.compile(rf"{_FALSE_FENCE.pattern}|``*|~~~+|\n|{_TAGS.pattern.pattern}")
# Backticks, tildes or a quotation mark at the very end of the text.
_TRAILING_RUN = re.compile(r"""(?:["']?`+|~+|["'])\Z""")


class Quoting:
    """Tracks the code span, fence or think block that is open at the end of the text so far."""

    def __init__(self) -> None:
        self._code_opener = ""  # empty outside code
        self._think_closer = ""  # empty outside a think block
        # A run of marks, or the start of a tag, that may go on in the next text.
        self._unfinished = ""
        self._line_start = ""  # of the present line
        self._has_text_above = False

    def feed(self, text: str) -> None:
        self._follow_line(text)
        text = self._unfinished + text
        run = _TRAILING_RUN.search(text, max(len(text) - _MAX_RUN_LENGTH, 0))
        if run:
            end = run.start()
        else:
            end = _TAGS.unfinished_from(text, 0)
        self._unfinished = text[end:]
        for mark in _MARKS.findall(text, 0, end):
            if mark == self._think_closer:
                self._code_opener = ""
                self._think_closer = ""
            elif mark not in _TAGS.all:
                self._code_opener = self._code_opener_after(mark)
            elif not self._code_opener and not self._think_closer:
                self._think_closer = THINK_TAGS.get(mark, "")

    @property
    def is_in_code(self) -> bool:
        last_mark = _MARKS.search(self._unfinished)
        if last_mark:
            return bool(self._code_opener_after(last_mark[0]))
        return bool(self._code_opener)

    @property
    def is_set_off(self) -> bool:
        """Whether the present line is in a block quote, or is indented code below other text."""
        if _BLOCK_QUOTE.match(self._line_start):
            return True
        return self._has_text_above and bool(_INDENTED_CODE.match(self._line_start))

    @property
    def is_thinking(self) -> bool:
        return bool(self._think_closer)

    def _follow_line(self, text: str) -> None:
        above, _, line = (self._line_start + text).rpartition("\n")
        self._line_start = line[:_MAX_LINE_START]
        if above.strip():
            self._has_text_above = True

    def _code_opener_after(self, mark: str) -> str:
        opener = self._code_opener
        if _FALSE_FENCE.fullmatch(mark):
            return opener
        if not opener:
            return "" if mark == "\n" else mark
        if len(opener) < _MIN_FENCE_LENGTH:
            is_closed = mark in (opener, "\n")  # inline code ends with its line
        else:
            is_closed = mark.startswith(opener)
        if is_closed:
            return ""
        return opener
