from proxy.core.mends.base import Details, Mend, MendExample, without
from proxy.core.mends.loss import Loss
from proxy.core.mends.refusal import Refusal
from proxy.core.model.request import ChatRequest
from proxy.core.text.jsonio import Json

_LIMITS = ("max_tokens", "max_completion_tokens")
_WINDOW_SIZE = r"maximum context length is (\d{1,12}) tokens"
_PROMPT_SIZE = r"\b(\d{1,12}) (?:input tokens|in the messages)"


class LimitTooLarge(Mend):
    """Drops a token limit that does not fit into the context beside the prompt.

    Refusal: `maximum context length is N tokens. However, you requested M output tokens`

    The room that is left is below the limit anyway. If the prompt alone is too long, the error
    stands. With `true`, every limit is dropped.

    Gives up: Nothing, on a server whose default limit is the room that is left, such as vLLM.
    """

    name = "limit_too_large"
    loss = Loss.SETTING
    phrases = ("_tokens' is too large",)
    # A count of 0 means that the request has no limit to blame.
    phrase_regex = r"requested [1-9]\d* output tokens|\b[1-9]\d* in the completion"
    effect_when_always_on = "drops every request's token limit"
    example = MendExample(
        "This model's maximum context length is 8000 tokens. "
        "However, you requested 6000 output tokens.",
        {"max_tokens": 6000},
    )

    def read(self, refusal: Refusal, body: Json) -> Details | None:
        window = refusal.search(_WINDOW_SIZE)
        if not window or not self.recognises(refusal):
            return None
        prompt = refusal.search(_PROMPT_SIZE)
        if prompt and int(prompt[1]) >= int(window[1]):
            return None
        return ()

    def apply(self, body: Json, details: Details) -> Json:
        if not ChatRequest(body).max_tokens:
            return body
        return without(body, *_LIMITS)
