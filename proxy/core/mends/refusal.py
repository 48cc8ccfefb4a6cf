"""A server's refusal, in a form that stays the same however a gateway quotes or wraps it."""

import re
from functools import cache, cached_property

from proxy.core.decode.error_kinds import CONTEXT_OVERFLOW, has_known_cause
from proxy.core.model.failure import Failure
from proxy.core.text import jsonio

# A server may quote the whole request between its phrases, so both ends of a long error are read.
_MAX_END_LENGTH = 2**17

_ESCAPE = re.compile(r"\\u(?P<code>[0-9a-fA-F]{4})|\\n")
_DELETE_QUOTES = str.maketrans("", "", "\\\"'`")

_GAP = "..."
_MAX_GAP_LENGTH = 60

# The start of a request or a message that an error quotes, where any word may stand.
_QUOTED_REQUEST = re.compile(
    r"\b(?:input|request|body|payload): ?\[? ?\{"
    r"|\{[^{}]{0,500}\b(?:messages: ?\[ ?\{|role: ?(?:system|developer|user|assistant|tool),)"
)

# The expressions below find unknown fields, in text that has been through `_unquoted`.
_PATH = r"([\w.\[\]]{1,200})"  # such as messages[1].reasoning
_NOT_PERMITTED = r"(?:extra inputs are|extra fields) not permitted"

_ONE_PATH = re.compile(
    rf"unknown (?:name|field|parameter):? {_PATH}"
    rf"|property {_PATH} is unsupported"
    rf"|unsupported parameter: {_PATH}"
    rf"|{_NOT_PERMITTED}, field: {_PATH}"
    # The whole path before the colon, unless that is only the key of an error's text.
    rf"|(?<![\w.\[\]])(?!msg:|message:){_PATH}:\s+{_NOT_PERMITTED}"
)
_LIST_OF_NAMES = re.compile(
    r"(?:unrecognized request arguments? supplied: |extra parameters \["
    r"|unsupported parameter\(s\): )([\w, ]{1,300})"
)
_MEMBER_OF_A_MESSAGE = re.compile(r"messages\.\d+ ?: property (\w{1,200}) is unsupported")

# pydantic lists faults of all kinds together. So a `loc` counts only if the member before or after
# it says that the field is forbidden.
_LOCATION = r"loc: ?[\[(]([\w,\s]{1,300})[\])]"  # such as loc: [body, store]
_VERDICT = rf"(?:type: ?(?:extra_forbidden|value_error\.extra)|(?:msg|message): ?{_NOT_PERMITTED})"
_FORBIDDEN_LOCATION = re.compile(rf"\b{_VERDICT},\s*{_LOCATION}|\b{_LOCATION},\s*{_VERDICT}")


class Refusal:
    """A server's error, ready to be searched.

    `text` is in lower case, with single spaces, and without escapes or quotation marks.
    """

    def __init__(self, failure: Failure) -> None:
        error = f"{failure.message} {jsonio.write_text(failure.members)}"
        if len(error) >= 2 * _MAX_END_LENGTH:
            error = f"{error[:_MAX_END_LENGTH]} {error[-_MAX_END_LENGTH:]}"
        # Fields are sought with the line breaks in place, since one may end a list of names.
        self._multiline_text = _unquoted(error)
        self.text = _single_spaced(self._multiline_text)
        self.failure = failure

    def has_phrase(self, phrase: str) -> bool:
        """`base.py` says how a phrase is written."""
        return _compile_phrase(phrase).search(self.text) is not None

    def search(self, regex: str) -> re.Match[str] | None:
        return re.search(regex, self.text, re.IGNORECASE)

    def names(self, regex: str) -> bool:
        """Whether it is about something, in any wording. `regex` stands for whole words."""
        return re.search(rf"\b(?:{regex})\b", self.complaint, re.ASCII) is not None

    def quotes(self, word: str) -> bool:
        """Whether it is about a value. Many are ordinary words, so it must stand in quotes."""
        is_quoted = re.search(rf"""["'`]{re.escape(word)}\\*["'`]""", self.failure.message)
        return is_quoted is not None and self.names(re.escape(word))

    @cached_property
    def complaint(self) -> str:
        """What the server finds wrong with the request: `text`, up to any quote of the request.

        It is empty if the cause lies elsewhere. An overflow may be due to the request's limit.
        """
        if has_known_cause(self.failure) and self.failure.code != CONTEXT_OVERFLOW:
            return ""
        quote = _QUOTED_REQUEST.search(self.text)
        if quote is None:
            return self.text
        return self.text[: quote.start()]

    @cached_property
    def fields(self) -> set[str]:
        """The fields that the server does not know. A member of a message is "messages.NAME"."""
        text = self._multiline_text
        paths = []
        for groups in _ONE_PATH.findall(text) + _FORBIDDEN_LOCATION.findall(text):
            paths.append("".join(groups))  # only the alternative that matched has text
        for names in _LIST_OF_NAMES.findall(text):
            paths.extend(names.split(","))
        for name in _MEMBER_OF_A_MESSAGE.findall(text):
            paths.append(f"messages.{name}")

        fields = {_field_at(path) for path in paths}
        fields.discard("")
        return fields


def _unquoted(text: str) -> str:
    """In lower case, and without escapes or quotation marks."""
    text = _ESCAPE.sub(_unescaped, text)
    return text.translate(_DELETE_QUOTES).lower()


def _unescaped(escape: re.Match[str]) -> str:
    if escape["code"]:
        return chr(int(escape["code"], 16))
    return " "


def _single_spaced(text: str) -> str:
    return " ".join(text.split())


@cache
def _compile_phrase(phrase: str) -> re.Pattern[str]:
    text = _single_spaced(_unquoted(phrase))
    pieces = [piece.strip() for piece in text.split(_GAP)]
    literals = [re.escape(piece) for piece in pieces if piece]
    if not literals:
        raise ValueError(f"the phrase {phrase!r} would match every refusal")
    gap = f".{{0,{_MAX_GAP_LENGTH}}}"
    return re.compile(gap.join(literals))


def _field_at(path: str) -> str:
    steps = [step for step in re.findall(r"\w+", path) if step != "body"]
    if not steps:
        return ""
    # A second index leads into one of a message's lists, such as its parts or its calls.
    indexes = [step for step in steps if step.isdigit()]
    if steps[0] == "messages" and len(indexes) <= 1:
        return f"messages.{steps[-1]}"
    return ".".join(steps)
