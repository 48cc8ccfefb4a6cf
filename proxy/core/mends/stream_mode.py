from proxy.core.mends.base import Details, Mend, MendExample, without
from proxy.core.mends.loss import Loss
from proxy.core.mends.refusal import Refusal
from proxy.core.text.jsonio import Json

_STREAMED = "streamed"
_UNSTREAMED = "unstreamed"

_STREAM = r"(?<!octet-)(?<!audio )(?<!video )stream(ing|ed)?"
# Gateways open any error with words such as "Error in stream:", so a verdict must share the clause.
_VERDICT = r"(must|only|cannot|(un)?support\w*|requir\w*|allow\w*|implemented|available|disabled)"
_SUBJECT = rf"{_STREAM}\b[^.:;]{{0,60}}\b{_VERDICT}|{_VERDICT}\b[^.:;]{{0,60}}\b{_STREAM}"


class StreamMode(Mend):
    """Asks for a stream if the server only streams, and for a whole reply if it cannot stream.

    Refusal: Any that demands or rules out streaming, such as `only support stream mode` and
    `Cannot use tools with stream`

    The client still gets the form that it asked for. With `true`, the server is always asked for a
    stream; `api = "openai-unstreamed"` is the opposite.

    Gives up: If the server cannot stream, the answer comes only when it is whole.
    """

    name = "stream_mode"
    loss = Loss.SETTING
    configured_details = (_STREAMED,)
    effect_when_always_on = "asks for a stream in every request"
    example = MendExample("This model only support stream mode.", {"stream": False})

    def read(self, refusal: Refusal, body: Json) -> Details | None:
        """The detail is how to ask instead."""
        if not refusal.names(_SUBJECT):
            return None
        if body.get("stream"):
            return (_UNSTREAMED,)
        return (_STREAMED,)

    def advice(self, details: Details) -> str:
        if _UNSTREAMED in details:
            return 'To ask for every reply whole at once, set api = "openai-unstreamed"'
        return ""

    def apply(self, body: Json, details: Details) -> Json:
        if _STREAMED in details and not body.get("stream"):
            return body | {"stream": True, "stream_options": {"include_usage": True}}
        if _UNSTREAMED in details and body.get("stream"):
            return without(body, "stream_options") | {"stream": False}
        return body
