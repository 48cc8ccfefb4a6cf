from typing import Any

from proxy.core.mends.base import Details, Mend, MendExample, map_messages, said, without
from proxy.core.mends.loss import Loss
from proxy.core.text.jsonio import Json, as_list, as_object

_TEXT_TYPES = ("input_text", "output_text")  # as the Responses API has them


class PartSpelling(Mend):
    """Writes a message's parts in chat's own form, and drops blank text beside other parts.

    Refusal: `The text field in the ContentBlock object at … is blank`

    An `image_url` that is a string becomes an object. `input_text`, `output_text` and `input_image`
    get chat's names.

    Gives up: White space between the parts.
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
    kept = [part for part in parts if not _is_blank_text(as_object(part))]
    return message | {"content": kept or parts}


def _is_blank_text(part: Json) -> bool:
    text = part.get("text")
    return part.get("type") == "text" and isinstance(text, str) and not text.strip()


def _respelled(part: Any) -> Any:
    members = as_object(part)
    if members.get("type") in _TEXT_TYPES:
        return part | {"type": "text"}
    address = members.get("image_url")
    if not address:
        return part
    image = {"url": address} if isinstance(address, str) else address
    if "detail" in members:
        image = as_object(image) | {"detail": members["detail"]}
    return without(members, "detail") | {"type": "image_url", "image_url": image}
