from proxy.core.mends.base import (
    Details,
    Mend,
    MendExample,
    map_messages,
    without,
)
from proxy.core.mends.loss import Loss
from proxy.core.mends.merging import join_contents
from proxy.core.mends.reasoning_renamed import reasoning_of
from proxy.core.model.chunk import REASONING_KEYS
from proxy.core.text.jsonio import Json


class ReasoningAsText(Mend):
    """Writes the reasoning of earlier turns into their content, between `<think>` tags.

    Refusal: None is known, so it is only guessed.

    Gives up: The model may take its thoughts for what it said, and answer in that form.
    """

    name = "reasoning_as_text"
    loss = Loss.THOUGHTS_FORM
    example = MendExample(
        "",
        {"messages": [{"role": "assistant", "reasoning": "Check.", "content": "Noon."}]},
    )

    def apply(self, body: Json, details: Details) -> Json:
        return map_messages(body, _inline_reasoning)


def _inline_reasoning(message: Json) -> Json:
    keys = [key for key in REASONING_KEYS if isinstance(message.get(key), str)]
    thought = reasoning_of(message).strip()
    mended = without(message, *keys)
    if thought:
        mended["content"] = join_contents(f"<think>{thought}</think>", message.get("content"))
    return mended
