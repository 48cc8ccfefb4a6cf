from proxy.core.mends.base import (
    Details,
    Mend,
    MendExample,
    message_with_call,
    result_of_call,
    said,
)
from proxy.core.mends.loss import Loss
from proxy.core.mends.turns import Turn, map_turns
from proxy.core.text.jsonio import Json, as_list, as_object

_POINTER = "(The attachment follows.)"
_IMAGE = {"type": "image_url", "image_url": {"url": "chart.png"}}


class ResultImages(Mend):
    """Moves images and other attachments out of tool results, into a user message after them.

    Refusal: `Image URLs are only allowed for messages with role 'user'`

    Gives up: The image's role. A result that held nothing else says `(The attachment follows.)`.
    """

    name = "result_images"
    loss = Loss.PLACE
    phrases = ("only allowed for messages with role 'user'",)
    example = MendExample(
        "Image URLs are only allowed for messages with role 'user'.",
        {"messages": [message_with_call(), result_of_call([_IMAGE])]},
    )

    def apply(self, body: Json, details: Details) -> Json:
        return map_turns(body, _move_attachments)


def _move_attachments(turn: Turn) -> list[Json]:
    results = []
    attachments: list[Json] = []
    for result in turn.results:
        parts = as_list(result.get("content"))
        texts = [part for part in parts if not _is_attachment(part)]
        if len(texts) == len(parts):
            results.append(result)
            continue
        attachments.extend(filter(_is_attachment, parts))
        results.append(result | {"content": texts or _POINTER})

    if not attachments:
        return turn.messages
    return [*Turn(turn.message, results).messages, said("user", attachments)]


def _is_attachment(part: object) -> bool:
    return as_object(part).get("type") not in (None, "text")
