import itertools

from proxy.core.mends.base import Details, Mend, MendExample, messages
from proxy.core.mends.loss import Loss
from proxy.core.mends.merging import merge_messages
from proxy.core.text.jsonio import Json

_RESULT_ROLES = ("tool", "function")


class AlternatingRoles(Mend):
    """Merges neighbouring messages of one role.

    Refusal: `Conversation roles must alternate`

    Texts are joined by a blank line. Tool results stay apart.

    Gives up: The boundary between the messages. A second speaker's `name` moves into the text.
    """

    name = "alternating_roles"
    loss = Loss.SPELLING
    phrases = (
        "role ... must alternate",
        "role ... should alternate",
        "message ... must alternate",
        "message ... should alternate",
        "does not support successive",
    )
    example = MendExample(
        "Conversation roles must alternate user/assistant/user/assistant/...",
        {
            "messages": [
                {"role": "user", "content": "When?"},
                {"role": "user", "content": "In Hull."},
            ]
        },
    )

    def apply(self, body: Json, details: Details) -> Json:
        mended: list[Json] = []
        runs = itertools.groupby(messages(body), key=lambda message: message.get("role"))
        for role, neighbours in runs:
            if role in _RESULT_ROLES:
                mended.extend(neighbours)
            else:
                mended.append(merge_messages(list(neighbours)))
        return body | {"messages": mended}
