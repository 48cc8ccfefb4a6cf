import re

from proxy.core.mends.base import Details, Mend, MendExample, without
from proxy.core.mends.loss import Loss
from proxy.core.mends.refusal import Refusal
from proxy.core.text.jsonio import Json, as_object

_SCALE = ("none", "minimal", "low", "medium", "high", "xhigh", "max")
_MAX_LIST_LENGTH = 250  # in characters: how far after its phrase a refusal may list efforts

# A whole word, with its hyphens, so that "x-high" is not "high". One after "=" does not count.
_WORD = re.compile(r"(?<![=\w-])[\w-]+")

# The objects in a request that may also hold an effort, each with its key for it.
_NESTED_KEYS = {"reasoning": "effort", "chat_template_kwargs": "reasoning_effort"}


class ReasoningEffort(Mend):
    """Changes a `reasoning_effort` that the server does not know to the nearest one that it lists.

    Refusal: `Unexpected reasoning effort`, `invalid reasoning value`

    Of two that are as near, it takes the higher. If the server lists none, or the mend is set to
    `true`, the field is dropped.

    Gives up: The exact effort.
    """

    name = "reasoning_effort"
    loss = Loss.SETTING
    phrase_regex = r"(Unexpected|Unsupported|Invalid) reasoning.(effort|value)"
    effect_when_always_on = "drops every request's reasoning effort"
    example = MendExample(
        "Unexpected reasoning effort high. Supported types are xhigh (default), medium, and low.",
        {"reasoning_effort": "high"},
    )

    def read(self, refusal: Refusal, body: Json) -> Details | None:
        """The details are the efforts that the server takes."""
        matches = refusal.search_all(self.phrase_regex)
        if not matches:
            return None
        # The last match counts, since llama.cpp first prints a cut copy of the template's line.
        start = matches[-1].end()
        words = _WORD.findall(refusal.text[start : start + _MAX_LIST_LENGTH])
        refused = _refused_effort(words, body)
        return tuple(effort for effort in _SCALE if effort in words and effort != refused)

    def apply(self, body: Json, details: Details) -> Json:
        mended = dict(body)
        for field, key in _NESTED_KEYS.items():
            nested = as_object(body.get(field))
            if nested:
                mended[field] = _with_supported_effort(nested, key, details)
        return _with_supported_effort(mended, "reasoning_effort", details)


def _refused_effort(words: list[str], body: Json) -> str | None:
    """A refusal quotes the effort that it refuses. Of a request's several, it names that first."""
    requested = [body.get("reasoning_effort")]
    for field, key in _NESTED_KEYS.items():
        requested.append(as_object(body.get(field)).get(key))
    for word in words:
        if word in requested:
            return word
    return None


def _with_supported_effort(members: Json, key: str, supported: Details) -> Json:
    effort = members.get(key)
    if effort is None or effort in supported:
        return members
    if not supported or effort not in _SCALE:
        return without(members, key)
    return members | {key: _nearest_effort(effort, supported)}


def _nearest_effort(effort: str, supported: Details) -> str:
    def distance(other: str) -> int:
        return abs(_SCALE.index(other) - _SCALE.index(effort))

    # Of two that are as near, `min` takes the first.
    highest_first = [other for other in reversed(_SCALE) if other in supported]
    return min(highest_first, key=distance)
