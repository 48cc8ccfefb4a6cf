from proxy.core.mends.base import Details, Mend, MendExample, map_messages, messages
from proxy.core.mends.loss import Loss
from proxy.core.mends.refusal import Refusal
from proxy.core.text.jsonio import Json, as_object, as_text

# The detail for a server that takes no list from the user either.
_ALSO_USERS = "also users"


class ContentParts(Mend):
    """Makes a list of text parts one string.

    Refusal: `Message content as a list is only supported for user messages`,
    `invalid type: sequence, expected a string`

    The user's parts stay after the first of those, and with `true`. So do parts that have more than
    text, such as `cache_control`. Some gateways blank an assistant's list without a word; for
    those, set this mend to `true`.

    Gives up: The boundary between the parts, which becomes a line break. Of a single part, nothing.
    """

    name = "content_parts"
    loss = Loss.SPELLING
    phrases = ("as a list is only supported for user",)
    guessed_details = (_ALSO_USERS,)
    example = MendExample(
        "Message content as a list is only supported for user messages.",
        {"messages": [{"role": "assistant", "content": [{"type": "text", "text": "At noon."}]}]},
    )

    def read(self, refusal: Refusal, body: Json) -> Details | None:
        if refusal.has_phrase("invalid type: sequence, expected a string"):
            return (_ALSO_USERS,)
        return super().read(refusal, body)

    def loss_for(self, body: Json, details: Details) -> Loss:
        for message in messages(body):
            if _needs_flattening(message, details) and len(message["content"]) > 1:
                return self.loss
        return Loss.NOTHING

    def apply(self, body: Json, details: Details) -> Json:
        return map_messages(body, lambda message: _flatten(message, details))


def _flatten(message: Json, details: Details) -> Json:
    if not _needs_flattening(message, details):
        return message
    texts = [part["text"] for part in message["content"]]
    return message | {"content": "\n".join(texts)}


def _needs_flattening(message: Json, details: Details) -> bool:
    content = message.get("content")
    if not isinstance(content, list):
        return False
    if message.get("role") == "user" and _ALSO_USERS not in details:
        return False
    return all(_is_only_text(part) for part in content)


def _is_only_text(part: object) -> bool:
    text = as_text(as_object(part).get("text"))
    return part == {"type": "text", "text": text}
