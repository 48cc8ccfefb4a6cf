import re
from typing import Any

from proxy.core.mends.base import Details, Mend, MendExample
from proxy.core.mends.refusal import Refusal
from proxy.core.mends.schema_bounds import SchemaBounds
from proxy.core.mends.tool_schemas import GRAMMAR_FAILS, described, tool_with
from proxy.core.text.jsonio import Json

_ALSO_ESCAPES = "also escapes"
_HARD = re.compile(r"\\[dswbpDSWBP]|\(\?")


class SchemaPattern(Mend):
    """Moves a `pattern` without anchors from a tool's schema into its description.

    Refusal: `Pattern must start with '^' and end with '$'`

    If the server then says `failed to parse grammar`, so do patterns with classes such as `\\d`, or with lookarounds.
    A schema in `response_format` is left alone, since the model is never shown its descriptions.

    Gives up: The model is still told the pattern, but is no longer forced to follow it.
    """

    name = "schema_pattern"
    phrases = ("Pattern must start with",)
    example = MendExample(
        "Pattern must start with '^' and end with '$'", tool_with(type="string", pattern="[A-Z]")
    )

    def read(self, refusal: Refusal, body: Json) -> Details | None:
        if self.recognises(refusal):
            return ()
        has_likelier_cause = SchemaBounds().apply(body, ()) != body
        return (
            (_ALSO_ESCAPES,)
            if refusal.has_phrase(GRAMMAR_FAILS) and not has_likelier_cause
            else None
        )

    def apply(self, body: Json, details: Details) -> Json:
        def is_refused(key: str, value: Any) -> bool:
            if key != "pattern" or not isinstance(value, str):
                return False
            return not (value.startswith("^") and value.endswith("$")) or bool(
                details and _HARD.search(value)
            )

        return described(body, is_refused)
