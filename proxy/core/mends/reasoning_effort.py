import re

from proxy.core.mends.base import Details, Mend, MendExample, without
from proxy.core.mends.loss import Loss
from proxy.core.mends.refusal import Refusal
from proxy.core.text.jsonio import Json, as_object, as_text

_SCALE = ("none", "minimal", "low", "medium", "high", "xhigh", "max")
_MAX_EFFORT_LENGTH = 64
_SUBJECT = (
    r"(reasoning.?)?effort|(reasoning|think|thinking) (value|level)"
    r"|(not|nt) support (thinking|reasoning)"
    r"|(thinking|reasoning) is (not supported|unsupported)(?! in)"
)

# A whole word, with its hyphens, so that "x-high" is not "high". One after "=" does not count.
_WORD = re.compile(r"(?<![=\w-])[\w-]+")

# The objects in a request that may also hold an effort, each with its key for it.
_NESTED_KEYS = {"reasoning": "effort", "chat_template_kwargs": "reasoning_effort"}


class ReasoningEffort(Mend):
    """Changes a `reasoning_effort` that the server does not know to the nearest one that it lists.

    Refusal: Any that names the effort or quotes its value, such as `Unexpected reasoning effort`
    and `does not support thinking`

    Of two that are as near, it takes the higher. If the server lists none, or the mend is set to
    `true`, the field is dropped.

    Gives up: The exact effort.
    """

    name = "reasoning_effort"
    loss = Loss.SETTING
    effect_when_always_on = "drops every request's reasoning effort"
    example = MendExample(
        "Unexpected reasoning effort high. Supported types are xhigh (default), medium, and low.",
        {"reasoning_effort": "high"},
    )

    def read(self, refusal: Refusal, body: Json) -> Details | None:
        """The details are the efforts that the server takes."""
        requested = _requested_efforts(body)
        is_about_effort = refusal.names(_SUBJECT) or "reasoning" in refusal.fields & body.keys()
        if not requested or not (is_about_effort or any(map(refusal.quotes, requested))):
            return None
        words = _WORD.findall(refusal.complaint)
        # A refusal quotes the effort that it refuses. Of a request's several, it names that first.
        refused = next((word for word in words if word in requested), None)
        # "none" may be Python's None, and a client that asked for thinking is not to lose it so.
        return tuple(effort for effort in _SCALE[1:] if effort in words and effort != refused)

    def apply(self, body: Json, details: Details) -> Json:
        mended = _with_supported_effort(body, "reasoning_effort", details)
        for field, key in _NESTED_KEYS.items():
            nested = as_object(body.get(field))
            if key not in nested:
                continue
            nested = _with_supported_effort(nested, key, details)
            mended = mended | {field: nested}
            if not nested:
                del mended[field]
        return mended


def _requested_efforts(body: Json) -> list[str]:
    efforts = [body.get("reasoning_effort")]
    for field, key in _NESTED_KEYS.items():
        efforts.append(as_object(body.get(field)).get(key))
    return [as_text(effort)[:_MAX_EFFORT_LENGTH].lower() for effort in efforts if as_text(effort)]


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
