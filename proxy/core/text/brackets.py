"""Finds where a JSON object, array or string ends, in text that arrives in pieces.

No character is read twice.
"""

import re

_QUOTE_OR_BRACKET = re.compile(r'["{}\[\]]')
# Plain characters and whole escapes. Each match is bounded, so that other threads run.
_STRING_BODY = re.compile(r'(?:[^"\\]{1,256}+|\\.){0,4096}+', re.DOTALL)
# Matches text that has an unescaped quotation mark, or that ends in the middle of an escape.
MAY_LEAVE_STRING = re.compile(r'\A(?!(?:[^"\\]|\\.)*+\Z)', re.DOTALL)


class Brackets:
    """Follows the nesting of one value. It does not check that the value is valid JSON."""

    def __init__(self) -> None:
        self._depth = 0
        self._in_string = False
        self._after_backslash = False

    @property
    def is_in_string(self) -> bool:
        return self._in_string and not self._after_backslash

    def feed(self, text: str, at: int = 0) -> int | None:
        """Return the position just after the value's end, or None if it does not end in `text`."""
        while at < len(text):
            if self._after_backslash:
                self._after_backslash = False
                at += 1
            elif not self._in_string:
                found = _QUOTE_OR_BRACKET.search(text, at)
                if not found:
                    return None
                at = found.end()
                if found[0] == '"':
                    self._in_string = True
                    continue
                self._depth += 1 if found[0] in "{[" else -1
                if self._depth <= 0:
                    return at
            else:
                body = _STRING_BODY.match(text, at)
                if body:
                    at = body.end()
                if at == len(text):
                    return None
                if text[at] == "\\":
                    self._after_backslash = True
                    at += 1
                elif text[at] == '"':
                    self._in_string = False
                    at += 1
                    if self._depth == 0:
                        return at
        return None
