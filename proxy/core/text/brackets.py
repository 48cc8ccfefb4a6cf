"""Finds where a JSON object, array or string ends, in text that arrives in pieces. No character is read twice."""

import re

_STRUCTURE = re.compile(r'["{}\[\]]')
_STRING_BODY = re.compile(
    r'(?:[^"\\]{1,256}+|\\.){0,4096}+', re.DOTALL
)  # in strides, so that other threads run


class Brackets:
    def __init__(self) -> None:
        self._depth = 0
        self._in_string = False
        self._escaped = False

    @property
    def is_in_string(self) -> bool:
        return self._in_string and not self._escaped

    def feed(self, text: str, at: int = 0) -> int | None:
        """Return the position just after the value's end, or None if it does not end in `text`."""
        while at < len(text):
            if self._escaped:
                self._escaped, at = False, at + 1
            elif self._in_string:
                body = _STRING_BODY.match(text, at)
                at = body.end() if body else at
                if at == len(text) or text[at] not in '"\\':
                    continue
                self._escaped = self._in_string = text[at] == "\\"
                at += 1
                if not self._in_string and self._depth == 0:
                    return at
            elif found := _STRUCTURE.search(text, at):
                at = found.end()
                if found[0] == '"':
                    self._in_string = True
                    continue
                self._depth += 1 if found[0] in "{[" else -1
                if self._depth <= 0:
                    return at
            else:
                break
        return None
