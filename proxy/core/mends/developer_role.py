from proxy.core.mends.base import Details, Mend, MendExample, map_messages
from proxy.core.mends.loss import Loss
from proxy.core.text.jsonio import Json


class DeveloperRole(Mend):
    """Renames the role `developer` to `system`.

    Refusal: `Unexpected message role`, `Incorrect role information`, `developer is not one of`

    Gives up: Nothing.
    """

    name = "developer_role"
    loss = Loss.NOTHING
    phrases = (
        "Unexpected role",
        "Unexpected message role",
        "Invalid role",
        "Invalid message role",
        "Unknown role",
        "Unknown message role",
        "Unsupported role",
        "Unsupported message role",
        "Incorrect role information",
        "'developer' is not one of",
        "does not support 'developer'",
        "roles must alternate",
        "roles are supported",
    )
    # Within one sentence, since "Invalid key. See the developer guide" is about something else.
    phrase_regex = r"(invalid|unknown|unsupported|input tag)[^.]{0,60}developer"
    example = MendExample(
        "Unexpected message role.", {"messages": [{"role": "developer", "content": "Be brief."}]}
    )

    def apply(self, body: Json, details: Details) -> Json:
        return map_messages(body, _rename_role)


def _rename_role(message: Json) -> Json:
    if message.get("role") != "developer":
        return message
    return message | {"role": "system"}
