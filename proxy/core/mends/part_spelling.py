from typing import Any

from proxy.core.mends.base import Details, Mend, MendExample, map_messages, said
from proxy.core.mends.loss import Loss
from proxy.core.text.jsonio import Json, as_list, as_object, as_text

# The names that the Responses API has for the same parts.
_CHAT_TYPES = {"input_text": "text", "output_text": "text", "input_image": "image_url"}


class PartSpelling(Mend):
    """Writes a message's parts in chat's own form, and drops empty text beside other parts.

    Refusal: `The text field in the ContentBlock object at … is blank`

    An `image_url` that is a string becomes an object. `input_text`, `output_text` and `input_image`
    get chat's names.

    Gives up: The place of an empty part.
    """

    name = "part_spelling"
    loss = Loss.SPELLING
    phrases = ("text field in the ContentBlock object ... is blank",)
    example = MendExample(
        "The text field in the ContentBlock object at messages.0.content.0 is blank.",
        {
            "messages": [
                said("user", [{"type": "text", "text": ""}, {"type": "input_text", "text": "Hi"}])
            ]
        },
    )

    def apply(self, body: Json, details: Details) -> Json:
        return map_messages(body, _with_plain_parts)


def _with_plain_parts(message: Json) -> Json:
    parts = [_respelled(part) for part in as_list(message.get("content"))]
    if not parts:
        return message
    kept = [part for part in parts if part != {"type": "text", "text": ""}]
    return message | {"content": kept or parts}


def _respelled(part: Any) -> Any:
    kind = as_text(as_object(part).get("type"))
    if kind in _CHAT_TYPES:
        part = part | {"type": _CHAT_TYPES[kind]}
    address = as_object(part).get("image_url")
    if isinstance(address, str):
        return part | {"image_url": {"url": address}}
    return part
