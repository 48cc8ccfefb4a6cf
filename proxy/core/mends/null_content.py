from proxy.core.mends.base import Details, Mend, MendExample, map_messages, message_with_call
from proxy.core.mends.loss import Loss
from proxy.core.text.jsonio import Json


class NullContent(Mend):
    """Gives a message without content the empty string.

    Refusal: `invalid message content type: <nil>`, `Expected 'content' to be a string or an array`

    Gives up: Nothing.
    """

    name = "null_content"
    loss = Loss.NOTHING
    phrases = (
        "invalid message content type: <nil>",
        "'content' to be a string or an array",
        "must be a string or an array of",
    )
    example = MendExample(
        "invalid message content type: <nil>", {"messages": [message_with_call(content=None)]}
    )

    def apply(self, body: Json, details: Details) -> Json:
        return map_messages(body, _fill_content)


def _fill_content(message: Json) -> Json:
    if message.get("content") is not None:
        return message
    return message | {"content": ""}
