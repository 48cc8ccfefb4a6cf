from proxy.core.mends.base import (
    Details,
    Mend,
    MendExample,
    messages,
    said,
)
from proxy.core.mends.loss import Loss
from proxy.core.text.jsonio import Json

_GO_ON = said("user", "Continue.")


class Prefill(Mend):
    """Has the user say `Continue.` if the conversation ends with the assistant's own words.

    Refusal: `Assistant response prefill is incompatible with enable_thinking`,
    `Expected last role User or Tool`

    Gives up: The answer is a new turn, and need not go on from the last word.
    """

    name = "prefill"
    loss = Loss.TURNS_FORM
    phrases = ("prefill is incompatible", "support ... prefill", "Expected last role User or Tool")
    example = MendExample(
        "Assistant response prefill is incompatible with enable_thinking.",
        {"messages": [said("user", "When?"), said("assistant", "At")]},
    )

    def apply(self, body: Json, details: Details) -> Json:
        if not messages(body):
            return body
        last = messages(body)[-1]
        # vLLM's clients ask for a prefill by name.
        if last.get("role") != "assistant" or body.get("continue_final_message"):
            return body
        if last.get("tool_calls") or not last.get("content"):  # other mends see to those
            return body
        return body | {"messages": [*messages(body), _GO_ON]}
