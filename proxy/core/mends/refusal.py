"""A server's refusal, in a form that is the same however a gateway has quoted, escaped or wrapped it."""

import re
from functools import cache, cached_property

from proxy.core.model.failure import Failure
from proxy.core.text import jsonio

_MAX_SEARCHED = (
    2**17
)  # from each end, since a server may quote the whole request between its phrases
_ESCAPE = re.compile(r"\\u([0-9a-fA-F]{4})|(\\n)")
_QUOTES = dict.fromkeys(b"\\\"'`")
_GAP = "..."
_MAX_GAP_LENGTH = 60
_PATH = r"([\w.\[\]]{1,200})"
_FORBIDDEN = r"(?:extra inputs are|extra fields) not permitted"
# pydantic lists faults of all kinds together. A `loc` counts only if the member beside it says that it is forbidden.
_LOCATION = r"loc: ?[\[(]([\w,\s]{1,300})[\])]"
_VERDICT = rf"(?:type: ?(?:extra_forbidden|value_error\.extra)|(?:msg|message): ?{_FORBIDDEN})"
_FORBIDDEN_LOCATION = re.compile(rf"\b{_VERDICT},\s*{_LOCATION}|\b{_LOCATION},\s*{_VERDICT}")
_NAMED = re.compile(
    rf"unknown (?:name|field|parameter):? {_PATH}|property {_PATH} is unsupported|unsupported parameter: {_PATH}"
    rf"|(?<![\w.\[\]])(?!msg:|message:){_PATH}:\s+{_FORBIDDEN}"
)
_OF_A_MESSAGE = re.compile(r"messages\.\d+ ?: property (\w{1,200}) is unsupported")
_LISTED = re.compile(
    r"(?:unrecognized request arguments? supplied: |extra parameters \[)([\w, ]{1,300})"
)


class Refusal:
    def __init__(self, failure: Failure) -> None:
        said = f"{failure.message} {jsonio.write_text(failure.members)}"
        said = (
            said
            if len(said) < 2 * _MAX_SEARCHED
            else f"{said[:_MAX_SEARCHED]} {said[-_MAX_SEARCHED:]}"
        )
        self._lines = _unquoted(said)  # a line break may end a list of fields
        self.text = _normalised(said)

    def has_phrase(self, phrase: str) -> bool:
        """`base.py` says how a phrase is written."""
        return _compile_phrase(phrase).search(self.text) is not None

    def search(self, regex: str) -> re.Match[str] | None:
        return re.search(regex, self.text, re.IGNORECASE)

    def search_all(self, regex: str) -> list[re.Match[str]]:
        return list(re.finditer(regex, self.text, re.IGNORECASE))

    @cached_property
    def fields(self) -> set[str]:
        """Those that the server does not know. A member of a message is "messages.NAME"."""
        paths = ["".join(groups) for groups in _NAMED.findall(self._lines)]
        paths += [name for names in _LISTED.findall(self._lines) for name in names.split(",")]
        paths += [f"messages.{name}" for name in _OF_A_MESSAGE.findall(self._lines)]
        paths += ["".join(groups) for groups in _FORBIDDEN_LOCATION.findall(self._lines)]
        return {_field(path) for path in paths} - {""}


def _unquoted(text: str) -> str:
    """In lower case, and without escapes or quotation marks."""
    text = _ESCAPE.sub(lambda found: " " if found[2] else chr(int(found[1], 16)), text)
    return text.translate(_QUOTES).lower()


def _normalised(text: str) -> str:
    """The form in which a refusal and a phrase are compared."""
    return " ".join(_unquoted(text).split())


@cache
def _compile_phrase(phrase: str) -> re.Pattern[str]:
    pieces = [piece.strip() for piece in _normalised(phrase).split(_GAP)]
    literals = [re.escape(piece) for piece in pieces if piece]
    if not literals:
        raise ValueError(f"the phrase {phrase!r} would match every refusal")
    gap = f".{{0,{_MAX_GAP_LENGTH}}}"
    return re.compile(gap.join(literals))


def _field(path: str) -> str:
    steps = [step for step in re.findall(r"\w+", path) if step != "body"]
    is_in_a_messages_list = (
        sum(step.isdigit() for step in steps) > 1
    )  # such as its parts or its calls
    if steps[:1] == ["messages"] and not is_in_a_messages_list:
        return f"messages.{steps[-1]}"
    return ".".join(steps)
