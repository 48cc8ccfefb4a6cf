from proxy.core.mends.base import Details, Mend, MendExample, map_messages, without
from proxy.core.mends.loss import Loss
from proxy.core.mends.refusal import Refusal
from proxy.core.model.chunk import REASONING_KEYS
from proxy.core.text.jsonio import Json, as_text


class ReasoningRenamed(Mend):
    """Renames `reasoning_content` in the history to `reasoning`.

    Refusal: `reasoning_content is unsupported`, or `extra_forbidden` for it

    Gives up: Nothing on a server that reads that name. Another leaves the thoughts out.
    """

    name = "reasoning_renamed"
    loss = Loss.THOUGHTS_FORM
    reads_fields = True
    example = MendExample(
        "property 'messages.1.assistant.reasoning_content' is unsupported",
        {"messages": [{"role": "assistant", "reasoning_content": "Check.", "content": "Noon."}]},
    )

    def read(self, refusal: Refusal, body: Json) -> Details | None:
        if refusal.fields & {"reasoning_content", "messages.reasoning_content"}:
            return ()
        return None

    def apply(self, body: Json, details: Details) -> Json:
        return map_messages(body, _rename_reasoning)


def reasoning_of(message: Json) -> str:
    """A message may have it under both names, and often the same text."""
    texts = []
    for key in REASONING_KEYS:
        text = as_text(message.get(key))
        if text.strip() and text not in texts:
            texts.append(text)
    return "\n\n".join(texts)


def _rename_reasoning(message: Json) -> Json:
    if "reasoning_content" not in message:
        return message
    mended = without(message, "reasoning_content")
    reasoning = reasoning_of(message)
    if reasoning:
        mended["reasoning"] = reasoning
    return mended
