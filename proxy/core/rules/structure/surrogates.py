"""Rejoins a character whose two UTF-16 halves came in separate deltas."""

from proxy.core.text import jsonio

# A high half comes first in a pair, and a low half second.
FIRST_HIGH_HALF = "\ud800"
LAST_HIGH_HALF = "\udbff"
_FIRST_LOW_HALF = "\udc00"
_LAST_LOW_HALF = "\udfff"


class SurrogateJoiner:
    """Holds back a high half that ends a text, and puts it before the next text."""

    def __init__(self) -> None:
        self.half = ""

    def feed(self, text: str) -> str:
        if not text:
            return text
        if self.half:
            if _FIRST_LOW_HALF <= text[0] <= _LAST_LOW_HALF:
                text = jsonio.mend_surrogates(self.half + text[0]) + text[1:]
            else:
                text = self.half + text
            self.half = ""
        if FIRST_HIGH_HALF <= text[-1] <= LAST_HIGH_HALF:
            self.half = text[-1]
            return text[:-1]
        return text

    def flush(self) -> str:
        """A half whose partner never came becomes the replacement character."""
        if not self.half:
            return ""
        self.half = ""
        return "\ufffd"
