from proxy.core.mends.base import Details, Mend, MendExample
from proxy.core.mends.loss import Loss
from proxy.core.mends.tool_schemas import GRAMMAR_FAILS, move_to_descriptions, request_with_property
from proxy.core.text.jsonio import Json

_BOUNDS = ("maxLength", "minLength", "maxItems", "minItems")
_TOO_LARGE = 2000  # llama.cpp's limit on repetitions in a grammar


class SchemaBounds(Mend):
    """Moves a length bound of 2,000 or more from a tool's schema into its description.

    Refusal: `failed to parse grammar`

    llama.cpp also says this of about 100 kB of tools, for which there is no mend.

    Gives up: The model is still told the bound, but it is no longer enforced.
    """

    name = "schema_bounds"
    loss = Loss.EXTRAS
    phrases = (GRAMMAR_FAILS,)
    example = MendExample(
        "failed to parse grammar", request_with_property(type="string", maxLength=40000)
    )

    def apply(self, body: Json, details: Details) -> Json:
        return move_to_descriptions(body, _is_large_bound)


def _is_large_bound(keyword: str, value: object) -> bool:
    return keyword in _BOUNDS and isinstance(value, int | float) and value >= _TOO_LARGE
