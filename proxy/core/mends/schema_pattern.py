import re

from proxy.core.mends.base import Details, Mend, MendExample
from proxy.core.mends.loss import Loss
from proxy.core.mends.refusal import Refusal
from proxy.core.mends.schema_bounds import SchemaBounds
from proxy.core.mends.tool_schemas import GRAMMAR_FAILS, move_to_descriptions, request_with_property
from proxy.core.text.jsonio import Json

# The detail for a server whose grammar also fails on some patterns that have their anchors.
_ALSO_ESCAPES = "also escapes"

# An escape such as \d or \b, or a group that opens with "(?", as a lookaround does.
_ADVANCED_SYNTAX = re.compile(r"\\[dswbpDSWBP]|\(\?")


class SchemaPattern(Mend):
    """Moves a `pattern` without anchors from a tool's schema into its description.

    Refusal: `Pattern must start with '^' and end with '$'`

    If the server then says `failed to parse grammar`, so do patterns with classes such as `\\d`, or
    with lookarounds. A schema in `response_format` is left alone, since the model is never shown
    its descriptions.

    Gives up: The model is still told the pattern, but is no longer forced to follow it.
    """

    name = "schema_pattern"
    loss = Loss.EXTRAS
    phrases = ("Pattern must start with",)
    guessed_details = (_ALSO_ESCAPES,)
    example = MendExample(
        "Pattern must start with '^' and end with '$'",
        request_with_property(type="string", pattern="[A-Z]"),
    )

    def read(self, refusal: Refusal, body: Json) -> Details | None:
        if self.recognises(refusal):
            return ()
        if not refusal.has_phrase(GRAMMAR_FAILS):
            return None
        # A large bound is the likelier cause of that error.
        has_large_bound = SchemaBounds().apply(body, ()) != body
        if has_large_bound:
            return None
        return (_ALSO_ESCAPES,)

    def apply(self, body: Json, details: Details) -> Json:
        def is_refused(keyword: str, value: object) -> bool:
            if keyword != "pattern" or not isinstance(value, str):
                return False
            if details and _ADVANCED_SYNTAX.search(value):
                return True
            has_anchors = value.startswith("^") and value.endswith("$")
            return not has_anchors

        return move_to_descriptions(body, is_refused)
