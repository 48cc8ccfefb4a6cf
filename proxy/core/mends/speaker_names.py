from proxy.core.mends.base import Details, Mend, MendExample, map_messages, said
from proxy.core.mends.loss import Loss
from proxy.core.mends.merging import with_name_in_content
from proxy.core.text.jsonio import Json, as_text

_RESULT_ROLES = ("tool", "function")  # their name is the tool's


class SpeakerNames(Mend):
    """Writes a message's `name` at the start of its text.

    Refusal: `Only messages of role 'user' can have a name`

    Gives up: The model may open its own answer with a name too.
    """

    name = "speaker_names"
    loss = Loss.TURNS_FORM
    phrases = ("can have a name",)
    example = MendExample(
        "Only messages of role 'user' can have a name.",
        {"messages": [said("assistant", "Noon.") | {"name": "Pilot"}]},
    )

    def apply(self, body: Json, details: Details) -> Json:
        return map_messages(body, _without_name)


def _without_name(message: Json) -> Json:
    if message.get("role") in _RESULT_ROLES or not as_text(message.get("name")):
        return message
    return with_name_in_content(message)
