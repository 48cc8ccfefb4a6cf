from proxy.core.mends.base import Details, Mend, MendExample, messages, with_messages
from proxy.core.text.jsonio import Json, as_list, as_object, as_text


class ContentParts(Mend):
    """Makes a list of text parts one string, in every message but the user's.

    Refusal: `Message content as a list is only supported for user messages`

    Parts that have more than text, such as `cache_control`, stay. Some gateways blank such a list without a word; for
    those, set this mend to `true`.

    Gives up: The boundary between the parts, which becomes a line break. Of a single part, nothing.
    """

    name = "content_parts"
    phrases = ("as a list is only supported for user",)
    example = MendExample(
        "Message content as a list is only supported for user messages.",
        {"messages": [{"role": "assistant", "content": [{"type": "text", "text": "At noon."}]}]},
    )

    def keeps_meaning(self, body: Json, details: Details) -> bool:
        changed = [message for message in messages(body) if _flattened(message) is not message]
        return all(len(message["content"]) <= 1 for message in changed)

    def apply(self, body: Json, details: Details) -> Json:
        return with_messages(body, _flattened)


def _flattened(message: Json) -> Json:
    texts = [as_text(as_object(part).get("text")) for part in as_list(message.get("content"))]
    is_bare = message.get("content") == [{"type": "text", "text": text} for text in texts]
    return (
        message | {"content": "\n".join(texts)}
        if is_bare and message.get("role") != "user"
        else message
    )
