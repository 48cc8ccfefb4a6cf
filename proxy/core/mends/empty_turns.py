from proxy.core.mends.base import (
    Details,
    Mend,
    MendExample,
    is_system,
    messages,
    said,
    without,
)
from proxy.core.mends.loss import Loss
from proxy.core.text.jsonio import Json


class EmptyTurns(Mend):
    """Drops a message of the assistant's or the system's that holds nothing.

    Refusal: `Assistant message must have either content or tool_calls`

    Clients store such a turn after an answer that failed or was stopped.

    Gives up: The trace that there was a turn.
    """

    name = "empty_turns"
    loss = Loss.SPELLING
    phrases = (
        "must have either content or tool_calls",
        "text field in the ContentBlock object ... is blank",
        "with role 'assistant' must not be empty",
        "must have a string or a list of chunks in content or a list of tool calls",
    )
    example = MendExample(
        "Assistant message must have either content or tool_calls, but not none.",
        {"messages": [said("user", "When?"), said("assistant", "")]},
    )

    def apply(self, body: Json, details: Details) -> Json:
        kept = [message for message in messages(body) if not _is_empty(message)]
        if not kept:
            return body
        return body | {"messages": kept}


def _is_empty(message: Json) -> bool:
    if message.get("role") != "assistant" and not is_system(message):
        return False
    if any(without(message, "role", "content").values()):
        return False
    content = message.get("content") or ""
    if isinstance(content, list):
        return all(part == {"type": "text", "text": ""} for part in content)
    return isinstance(content, str) and not content.strip()
