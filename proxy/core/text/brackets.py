"""Finds where a JSON object, array or string ends, in text that arrives in pieces.

No character is read twice.
"""

import re

# Plain characters and whole escapes. Each match is bounded, so that other threads run.
_STRING_BODIES = {
    '"': re.compile(r'(?:[^"\\]{1,256}+|\\.){0,4096}+', re.DOTALL),
    "'": re.compile(r"(?:[^'\\]{1,256}+|\\.){0,4096}+", re.DOTALL),
}
# Matches text that has an unescaped quotation mark, or that ends in the middle of an escape.
MAY_LEAVE_STRING = re.compile(r'\A(?!(?:[^"\\]|\\.)*+\Z)', re.DOTALL)


class Brackets:
    """Follows the nesting of one value. It does not check that the value is valid JSON."""

    _QUOTE_OR_BRACKET = re.compile(r'["{}\[\]]')

    def __init__(self) -> None:
        self._depth = 0
        self._open_quote = ""
        self._after_backslash = False

    @property
    def is_in_string(self) -> bool:
        return bool(self._open_quote) and not self._after_backslash

    def feed(self, text: str, at: int = 0) -> int | None:
        """Return the position just after the value's end, or None if it does not end in `text`."""
        while at < len(text):
            if self._after_backslash:
                self._after_backslash = False
                at += 1
            elif not self._open_quote:
                found = self._QUOTE_OR_BRACKET.search(text, at)
                if not found:
                    return None
                at = found.end()
                if found[0] in _STRING_BODIES:
                    self._open_quote = found[0]
                    continue
                self._depth += 1 if found[0] in "{[" else -1
                if self._depth <= 0:
                    return at
            else:
                body = _STRING_BODIES[self._open_quote].match(text, at)
                if body:
                    at = body.end()
                if at == len(text):
                    return None
                if text[at] == "\\":
                    self._after_backslash = True
                    at += 1
                elif text[at] == self._open_quote:
                    self._open_quote = ""
                    at += 1
                    if self._depth == 0:
                        return at
        return None


class PythonBrackets(Brackets):
    """A string may also stand in single quotes. Valid JSON ends at the same place."""

    _QUOTE_OR_BRACKET = re.compile(r"""["'{}\[\]]""")
