from proxy.core.mends.base import Details, Mend, MendExample, map_messages, messages
from proxy.core.mends.loss import Loss
from proxy.core.text.jsonio import Json, as_object, as_text


class ContentParts(Mend):
    """Makes a list of text parts one string, in every message but the user's.

    Refusal: `Message content as a list is only supported for user messages`

    Parts that have more than text, such as `cache_control`, stay. Some gateways blank such a list
    without a word; for those, set this mend to `true`.

    Gives up: The boundary between the parts, which becomes a line break. Of a single part, nothing.
    """

    name = "content_parts"
    loss = Loss.SPELLING
    phrases = ("as a list is only supported for user",)
    example = MendExample(
        "Message content as a list is only supported for user messages.",
        {"messages": [{"role": "assistant", "content": [{"type": "text", "text": "At noon."}]}]},
    )

    def loss_for(self, body: Json, details: Details) -> Loss:
        for message in messages(body):
            if _needs_flattening(message) and len(message["content"]) > 1:
                return self.loss
        return Loss.NOTHING

    def apply(self, body: Json, details: Details) -> Json:
        return map_messages(body, _flatten)


def _flatten(message: Json) -> Json:
    if not _needs_flattening(message):
        return message
    texts = [part["text"] for part in message["content"]]
    return message | {"content": "\n".join(texts)}


def _needs_flattening(message: Json) -> bool:
    content = message.get("content")
    if message.get("role") == "user" or not isinstance(content, list):
        return False
    return all(_is_only_text(part) for part in content)


def _is_only_text(part: object) -> bool:
    text = as_text(as_object(part).get("text"))
    return part == {"type": "text", "text": text}
