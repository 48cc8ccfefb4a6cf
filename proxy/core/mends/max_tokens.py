from proxy.core.mends import limits
from proxy.core.mends.base import (
    Details,
    Mend,
    MendExample,
    without,
)
from proxy.core.mends.loss import Loss
from proxy.core.mends.refusal import Refusal
from proxy.core.text.jsonio import Json


class MaxTokens(Mend):
    """Renames `max_tokens` to `max_completion_tokens`.

    Refusal: `Unsupported parameter: 'max_tokens'. Use 'max_completion_tokens' instead`

    Gives up: Nothing on a server that asks for it. Another may ignore the newer name.
    """

    name = "max_tokens"
    loss = Loss.SETTING
    reads_fields = True
    effect_when_always_on = "renames every request's token limit"
    example = MendExample(
        "Unsupported parameter: 'max_tokens'. Use 'max_completion_tokens' instead.",
        {"max_tokens": 77},
    )

    def read(self, refusal: Refusal, body: Json) -> Details | None:
        if "max_tokens" in refusal.fields:
            return ()
        names_newer = "max_completion_tokens" not in body and refusal.names("max_completion_tokens")
        if names_newer and not limits.says_too_large(refusal, body):
            return ()
        return None

    def apply(self, body: Json, details: Details) -> Json:
        mended = without(body, "max_tokens")
        limit = body.get("max_tokens")
        if limit is not None and body.get("max_completion_tokens") is None:
            mended["max_completion_tokens"] = limit
        return mended
