from proxy.core.mends.base import Details, Mend, MendExample, map_calls, message_with_call
from proxy.core.mends.loss import Loss
from proxy.core.text import jsonio
from proxy.core.text.jsonio import Json, as_object

_STAND_IN = {"google": {"thought_signature": "skip_thought_signature_validator"}}


class ThoughtSignature(Mend):
    """Gives a call that has lost its Gemini signature the stand-in that Google documents.

    Refusal: `Function call is missing a thought_signature`

    Gives up: The signature is a stand-in, so the model goes on without its earlier reasoning.
    Google advises against that. A client that sends `extra_content` back needs no mend.
    """

    name = "thought_signature"
    loss = Loss.THOUGHTS
    phrases = ("missing a thought_signature", "missing `thought_signature`")
    example = MendExample(
        "Function call is missing a thought_signature.", {"messages": [message_with_call()]}
    )

    def apply(self, body: Json, details: Details) -> Json:
        return map_calls(body, _with_signature)


def _with_signature(call: Json) -> Json:
    extra = as_object(call.get("extra_content"))
    if any(as_object(vendor).get("thought_signature") for vendor in extra.values()):
        return call
    return call | {"extra_content": jsonio.merged(extra, _STAND_IN)}
