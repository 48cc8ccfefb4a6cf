from proxy.core.mends import limits
from proxy.core.mends.base import Details, Mend, MendExample, without
from proxy.core.mends.loss import Loss
from proxy.core.mends.refusal import Refusal
from proxy.core.text.jsonio import Json


class MaxCompletionTokens(Mend):
    """Renames `max_completion_tokens` to `max_tokens`.

    Refusal: Any that names `max_completion_tokens`, and not for its size

    Some servers ignore the newer name without a word; for those, set this mend to `true`.

    Gives up: Nothing, unless the request has both names with different values.
    """

    name = "max_completion_tokens"
    loss = Loss.SPELLING
    reads_fields = True
    example = MendExample(
        "property 'max_completion_tokens' is unsupported", {"max_completion_tokens": 77}
    )

    def read(self, refusal: Refusal, body: Json) -> Details | None:
        if "max_completion_tokens" in refusal.fields:
            return ()
        if refusal.names("max_completion_tokens") and not limits.says_too_large(refusal, body):
            return ()
        return None

    def loss_for(self, body: Json, details: Details) -> Loss:
        if body.get("max_tokens") in (None, body.get("max_completion_tokens")):
            return Loss.NOTHING
        return self.loss

    def apply(self, body: Json, details: Details) -> Json:
        mended = without(body, "max_completion_tokens")
        limit = body.get("max_completion_tokens")
        if limit is not None:
            mended["max_tokens"] = limit
        return mended
