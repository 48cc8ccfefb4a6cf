from proxy.core.mends.base import Details, Mend, MendExample, with_messages
from proxy.core.text.jsonio import Json


class DeveloperRole(Mend):
    """Renames the role `developer` to `system`.

    Refusal: `Unexpected message role`, `Incorrect role information`, `developer is not one of`

    Gives up: Nothing.
    """

    name = "developer_role"
    phrases = (
        r"unexpected (message )?role|incorrect role information|developer is not one of|roles must alternate"
        r"|(invalid|unknown|unsupported|input tag)[^.]{0,60}developer|(invalid|unknown|unsupported) (message )?role"
        r"|roles are supported|does not support developer"
    )
    example = MendExample(
        "Unexpected message role.", {"messages": [{"role": "developer", "content": "Be brief."}]}
    )

    def keeps_meaning(self, body: Json, details: Details) -> bool:
        return True

    def apply(self, body: Json, details: Details) -> Json:
        return with_messages(
            body,
            lambda each: each | {"role": "system"} if each.get("role") == "developer" else each,
        )
