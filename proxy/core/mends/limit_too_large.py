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


class LimitTooLarge(Mend):
    """Drops a token limit that the server refuses as too large.

    Refusal: Any that names the limit or quotes its value, such as
    `max_tokens=32000 cannot be greater than max_model_len=8192`

    The room that is left is below the limit anyway. If the prompt alone is too long, or the limit
    is called too small, the error stands, unless it is one such as -1, which
    means none. If the same refusal comes back, the limit is restored. With `true`, every limit is
    dropped.

    Gives up: Nothing, on a server whose default limit is the room that is left, such as vLLM.
    Another may stop sooner or later than the client asked.
    """

    name = "limit_too_large"
    loss = Loss.SETTING
    effect_when_always_on = "drops every request's token limit"
    example = MendExample(
        "This model's maximum context length is 8000 tokens. "
        "However, you requested 6000 output tokens.",
        {"max_tokens": 6000},
    )

    def read(self, refusal: Refusal, body: Json) -> Details | None:
        if limits.is_about_limit(refusal, body) and limits.is_cured_without_limit(refusal, body):
            return ()
        return None

    def apply(self, body: Json, details: Details) -> Json:
        if not any(body.get(field) for field in limits.LIMIT_FIELDS):
            return body
        return without(body, *limits.LIMIT_FIELDS)
