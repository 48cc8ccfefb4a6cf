from proxy.core.mends.base import Details, Mend, MendExample, with_messages, without
from proxy.core.mends.refusal import Refusal
from proxy.core.model.chunk import REASONING_KEYS
from proxy.core.text.jsonio import Json, as_text


class ReasoningRenamed(Mend):
    """Renames `reasoning_content` in the history to `reasoning`.

    Refusal: `reasoning_content is unsupported`, or `extra_forbidden` for it

    Gives up: Nothing.
    """

    name = "reasoning_renamed"
    reads_fields = True
    example = MendExample(
        "property 'messages.1.assistant.reasoning_content' is unsupported",
        {"messages": [{"role": "assistant", "reasoning_content": "Check.", "content": "Noon."}]},
    )

    def read(self, refusal: Refusal, body: Json) -> Details | None:
        return () if refusal.fields & {"reasoning_content", "messages.reasoning_content"} else None

    def apply(self, body: Json, details: Details) -> Json:
        return with_messages(body, _renamed)


def _renamed(message: Json) -> Json:
    if "reasoning_content" not in message:
        return message
    texts = dict.fromkeys(text for key in REASONING_KEYS if (text := as_text(message.get(key))))
    return without(message, "reasoning_content") | (
        {"reasoning": "\n\n".join(texts)} if texts else {}
    )
