import re

from proxy.core.mends.base import Details, Mend, MendExample, without
from proxy.core.mends.refusal import Refusal
from proxy.core.text.jsonio import Json, as_object

_SCALE = ("none", "minimal", "low", "medium", "high", "xhigh", "max")
_MAX_LIST_LENGTH = 250  # in characters: how far after its phrase a refusal may list efforts
_WORD = re.compile(r"(?<![=\w-])[\w-]+")
_NESTED = {"reasoning": "effort", "chat_template_kwargs": "reasoning_effort"}


class ReasoningEffort(Mend):
    """Changes a `reasoning_effort` that the server does not know to the nearest one that it lists.

    Refusal: `Unexpected reasoning effort`, `invalid reasoning value`

    Of two that are as near, it takes the higher. If the server lists none, or the mend is set to `true`, the field is
    dropped.

    Gives up: The exact effort.
    """

    name = "reasoning_effort"
    phrase_regex = r"(Unexpected|Unsupported|Invalid) reasoning.(effort|value)"
    is_remembered = False
    when_set = "drops every request's reasoning effort"
    example = MendExample(
        "Unexpected reasoning effort high. Supported types are xhigh (default), medium, and low.",
        {"reasoning_effort": "high"},
    )

    def read(self, refusal: Refusal, body: Json) -> Details | None:
        matches = refusal.search_all(self.phrase_regex)
        if not matches:
            return None
        # The last, since llama.cpp first prints a cut copy of the template's line.
        start = matches[-1].end()
        words = _WORD.findall(refusal.text[start : start + _MAX_LIST_LENGTH])
        asked = _efforts(body)
        # A refusal quotes the value that it does not take. Of several in one request, that is the first one named.
        refused = next((word for word in words if word in asked), None)
        return tuple(effort for effort in _SCALE if effort in words and effort != refused)

    def apply(self, body: Json, details: Details) -> Json:
        nested = {
            name: _fitted(body[name], key, details)
            for name, key in _NESTED.items()
            if as_object(body.get(name))
        }
        return _fitted(body | nested, "reasoning_effort", details)


def _efforts(body: Json) -> list[object]:
    nested = [as_object(body.get(name)).get(key) for name, key in _NESTED.items()]
    return [body.get("reasoning_effort"), *nested]


def _fitted(members: Json, key: str, known: Details) -> Json:
    if (effort := members.get(key)) is None or effort in known:
        return members
    if not known or effort not in _SCALE:
        return without(members, key)
    return members | {
        key: min(
            (each for each in reversed(_SCALE) if each in known),
            key=lambda each: abs(_SCALE.index(each) - _SCALE.index(effort)),
        )
    }
