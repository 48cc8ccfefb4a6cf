"""Finds the field that a refusal is about, where no mend may change that field."""

import re

from proxy.core.decode.error_kinds import says_overflow
from proxy.core.mends.refusal import Refusal
from proxy.core.model.failure import Failure
from proxy.core.text.jsonio import Json

_WORD = re.compile(r"\b\w{2,64}\b", re.ASCII)
# A request cannot do without these, or they are ordinary words in refusals of other things.
_NOT_BLAMED = {"model", "messages", "tools", "tool_choice", "functions", "stream", "stop", "user"}


def refused_field(failure: Failure, body: Json) -> str | None:
    """The first of the request's fields that the server's own words name."""
    if not failure.quotes or says_overflow(failure):
        return None
    words: list[str] = _WORD.findall(Refusal(failure).complaint)
    for word in words:
        if word in body and word not in _NOT_BLAMED:
            return word
    return None
