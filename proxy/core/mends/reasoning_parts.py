from typing import Any

from proxy.core.mends.base import Details, Mend, MendExample, map_messages, said
from proxy.core.mends.loss import Loss
from proxy.core.text.jsonio import Json, as_list, as_object, as_text

_THOUGHT_TYPES = ("thinking", "reasoning")


class ReasoningParts(Mend):
    """Moves the `thinking` and `reasoning` parts of earlier turns into `reasoning_content`.

    Refusal: None is known, so it is only guessed.

    Gives up: Their signatures, and their place among the other parts.
    """

    name = "reasoning_parts"
    loss = Loss.THOUGHTS_FORM
    example = MendExample(
        "", {"messages": [said("assistant", [{"type": "thinking", "thinking": "Check."}])]}
    )

    def apply(self, body: Json, details: Details) -> Json:
        return map_messages(body, _without_thought_parts)


def _without_thought_parts(message: Json) -> Json:
    if message.get("role") != "assistant":
        return message
    thoughts = []
    others = []
    for part in as_list(message.get("content")):
        thought = _thought_in(as_object(part))
        if thought is None:
            others.append(part)
        else:
            thoughts.append(thought)
    if not thoughts:
        return message
    # Some clients send the same thought in both forms.
    distinct = dict.fromkeys([as_text(message.get("reasoning_content")), *thoughts])
    reasoning = "\n\n".join(filter(None, distinct))
    return message | {"content": others or "", "reasoning_content": reasoning}


def _thought_in(part: Json) -> str | None:
    if part.get("type") not in _THOUGHT_TYPES:
        return None
    thought: Any = part.get(part["type"], part.get("text"))
    if _is_list_of_texts(thought):  # Mistral's has parts of its own
        return "".join(inner["text"] for inner in thought)
    if isinstance(thought, str):
        return thought
    return None


def _is_list_of_texts(value: Any) -> bool:
    if not isinstance(value, list):
        return False
    return all(isinstance(as_object(part).get("text"), str) for part in value)
