"""Rejoins a character whose two UTF-16 halves came in separate deltas."""

from proxy.core.text import jsonio


class SurrogateJoiner:
    def __init__(self) -> None:
        self.half = ""

    def feed(self, text: str) -> str:
        if self.half and text:
            text, self.half = self.half + text, ""
            text = (
                jsonio.mend_surrogates(text[:2]) + text[2:]
                if "\udc00" <= text[1] <= "\udfff"
                else text
            )
        if text and "\ud800" <= text[-1] <= "\udbff":
            text, self.half = text[:-1], text[-1]
        return text

    def flush(self) -> str:
        rest, self.half = "\ufffd" if self.half else "", ""
        return rest
