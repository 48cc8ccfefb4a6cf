from proxy.core.mends.base import Details, Mend, MendExample, map_functions, said
from proxy.core.mends.instructions import with_standing_instruction
from proxy.core.mends.loss import Loss
from proxy.core.text.jsonio import Json, as_text

_MAX_LENGTH = 1024
_POINTER = "The instructions describe this tool."


class LongDescriptions(Mend):
    """Moves a tool's description of more than 1,024 characters into the system message.

    Refusal: `Invalid 'tools[0].function.description': string too long`

    Gives up: The description's place beside its tool, where a fixed sentence points to it.
    """

    name = "long_descriptions"
    loss = Loss.TURNS_FORM  # agents have many such tools, so it is among the last guesses
    phrases = (".description': string too long",)
    example = MendExample(
        "Invalid 'tools[0].function.description': string too long.",
        {
            "messages": [said("user", "When?")],
            "tools": [{"function": {"name": "tide", "description": "Tells the tide. " * 65}}],
        },
    )

    def apply(self, body: Json, details: Details) -> Json:
        moved = []

        def shortened(function: Json) -> Json:
            description = as_text(function.get("description"))
            if len(description) <= _MAX_LENGTH:
                return function
            moved.append(f"About the tool {as_text(function.get('name'))}:\n{description}")
            return function | {"description": _POINTER}

        mended = map_functions(body, shortened)
        if not moved:
            return body
        return with_standing_instruction(mended, "\n\n".join(moved))
