"""Follows prose, to tell whether it is now inside code or a think block. It holds nothing back."""

import re

from proxy.core.rules.markup.think_tags import THINK_TAGS
from proxy.core.text.scanner import Markers

_FENCE = 3
_MAX_RUN = 64
_TAGS = Markers([*THINK_TAGS, *THINK_TAGS.values()])
_NO_FENCE = re.compile(
    r"""["']`{3,}|~{3,}\^"""
)  # a string in code, or the underline of a Python traceback
_MARKS = re.compile(rf"{_NO_FENCE.pattern}|`+|~{{3,}}|\n|{_TAGS.pattern.pattern}")
_RUN = re.compile(r"""(?:["']?`+|~+|["'])\Z""")


class Quoting:
    def __init__(self) -> None:
        self._code = ""  # the marks that opened it
        self._think_closer = ""
        self._unfinished = (
            ""  # a run of marks, or the start of a tag, that may go on in the next text
        )

    def feed(self, text: str) -> None:
        text = self._unfinished + text
        run = _RUN.search(text, max(len(text) - _MAX_RUN, 0))
        end = run.start() if run else _TAGS.unfinished_from(text, 0)
        self._unfinished = text[end:]
        for mark in _MARKS.findall(text, 0, end):
            if mark == self._think_closer:
                self._code = self._think_closer = ""
            elif mark not in _TAGS.all:
                self._code = self._code_after(mark)
            elif not (self._code or self._think_closer):
                self._think_closer = THINK_TAGS.get(mark, "")

    @property
    def is_in_code(self) -> bool:
        last = _MARKS.search(self._unfinished)
        return bool(self._code_after(last[0]) if last else self._code)

    @property
    def is_thinking(self) -> bool:
        return bool(self._think_closer)

    def _code_after(self, mark: str) -> str:
        if _NO_FENCE.fullmatch(mark):
            return self._code
        if not self._code:
            return "" if mark == "\n" else mark
        if len(self._code) < _FENCE:  # inline code, which ends with its line
            return "" if mark in (self._code, "\n") else self._code
        return "" if mark.startswith(self._code) else self._code
