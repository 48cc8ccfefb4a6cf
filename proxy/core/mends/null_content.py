from proxy.core.mends.base import Details, Mend, MendExample, call_turn, with_messages
from proxy.core.text.jsonio import Json


class NullContent(Mend):
    """Gives a message without content the empty string.

    Refusal: `invalid message content type: <nil>`, `Expected 'content' to be a string or an array`

    Gives up: Nothing.
    """

    name = "null_content"
    phrases = (
        "invalid message content type: <nil>",
        "'content' to be a string or an array",
        "must be a string or an array of",
    )
    example = MendExample(
        "invalid message content type: <nil>", {"messages": [call_turn(content=None)]}
    )

    def keeps_meaning(self, body: Json, details: Details) -> bool:
        return True

    def apply(self, body: Json, details: Details) -> Json:
        return with_messages(
            body, lambda each: each | {"content": ""} if each.get("content") is None else each
        )
