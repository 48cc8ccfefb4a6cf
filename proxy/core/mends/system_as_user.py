import itertools

from proxy.core.mends.base import (
    Details,
    Mend,
    MendExample,
    messages,
    said,
)
from proxy.core.mends.loss import Loss
from proxy.core.mends.merging import merge_messages
from proxy.core.text.jsonio import Json


class SystemAsUser(Mend):
    """Puts the system's words at the start of the first user message.

    Refusal: `System role not supported`

    Gives up: The role. The model may give the words less weight.
    """

    name = "system_as_user"
    loss = Loss.SYSTEM_ROLE
    phrases = ("System role not supported", "Developer instruction is not enabled")
    example = MendExample(
        "System role not supported",
        {"messages": [said("system", "Be brief."), said("user", "When?")]},
    )

    def apply(self, body: Json, details: Details) -> Json:
        leading = list(
            itertools.takewhile(lambda each: each.get("role") == "system", messages(body))
        )
        if not leading:
            return body
        rest = messages(body)[len(leading) :]
        opening = [message | {"role": "user"} for message in leading]
        if rest and rest[0].get("role") == "user":
            opening.append(rest.pop(0))
        return body | {"messages": [merge_messages(opening), *rest]}
