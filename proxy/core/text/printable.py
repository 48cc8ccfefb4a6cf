"""Makes users' and models' text safe to show: it stays text in a terminal or a log."""

import re

_CONTROLS = "\x00-\x1f\x7f-\x9f"
_LINE_SEPARATORS = "\u2028\u2029"
_DIRECTION_CONTROLS = "\u202a-\u202e\u2066-\u2069"
_SURROGATES = "\ud800-\udfff"
_UNSAFE = re.compile(f"[{_CONTROLS}{_LINE_SEPARATORS}{_DIRECTION_CONTROLS}{_SURROGATES}]")


def printable(text: str) -> str:
    if text.isprintable():
        return text
    return _UNSAFE.sub(_escaped, text)


def _escaped(found: re.Match[str]) -> str:
    return found[0].encode("unicode_escape").decode()
