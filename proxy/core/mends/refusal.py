"""A server's refusal, in a form that is the same however a gateway has quoted, escaped or wrapped it."""

import re
from functools import cached_property

from proxy.core import jsonio
from proxy.core.failure import Failure

_MAX_SEARCHED = 2**17  # from each end, since a server may quote the whole request between its phrases
_ESCAPE = re.compile(r"\\u([0-9a-fA-F]{4})|(\\n)")
_QUOTES = dict.fromkeys(b"\\\"'`")
_PATH = r"([\w.\[\]]{1,200})"
_FORBIDDEN = r"(?:extra inputs are|extra fields) not permitted"
_LOCATION = re.compile(r"\bloc: ?[\[(]([\w, \n]{1,300})[\])]")
_NAMED = re.compile(
    rf"unknown (?:name|field|parameter):? {_PATH}|property {_PATH} is unsupported|unsupported parameter: {_PATH}"
    rf"|(?<![\w.\[\]]){_PATH}:\s+{_FORBIDDEN}"
)
_OF_A_MESSAGE = re.compile(r"messages\.\d+ ?: property (\w{1,200}) is unsupported")
_LISTED = re.compile(r"(?:unrecognized request arguments? supplied: |extra parameters \[)([\w, ]{1,300})")


class Refusal:
    def __init__(self, failure: Failure) -> None:
        said = f"{failure.message} {jsonio.write_text(failure.members)}"
        said = said if len(said) < 2 * _MAX_SEARCHED else f"{said[:_MAX_SEARCHED]} {said[-_MAX_SEARCHED:]}"
        said = _ESCAPE.sub(lambda found: " " if found[2] else chr(int(found[1], 16)), said)
        self.text = said.translate(_QUOTES).lower()  # without quotation marks

    @cached_property
    def fields(self) -> set[str]:
        """Those that the server does not know. A member of a message is "messages.NAME"."""
        paths = ["".join(groups) for groups in _NAMED.findall(self.text)]
        paths += [name for names in _LISTED.findall(self.text) for name in names.split(",")]
        paths += [f"messages.{name}" for name in _OF_A_MESSAGE.findall(self.text)]
        if re.search(f"extra_forbidden|{_FORBIDDEN}", self.text):
            paths += _LOCATION.findall(self.text)
        steps = [[step for step in re.findall(r"\w+", path) if step != "body"] for path in paths]
        return {f"messages.{each[-1]}" if each[0] == "messages" else ".".join(each) for each in steps if each}
