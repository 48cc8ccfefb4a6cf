from proxy.core.mends.base import Details, Mend, MendExample, without
from proxy.core.mends.refusal import Refusal
from proxy.core.text.jsonio import Json


class MaxCompletionTokens(Mend):
    """Renames `max_completion_tokens` to `max_tokens`.

    Refusal: `extra_forbidden`, `Unknown name` or `is unsupported`, for `max_completion_tokens`

    Some servers ignore the newer name without a word; for those, set this mend to `true`.

    Gives up: Nothing.
    """

    name = "max_completion_tokens"
    reads_fields = True
    example = MendExample(
        "property 'max_completion_tokens' is unsupported", {"max_completion_tokens": 77}
    )

    def read(self, refusal: Refusal, body: Json) -> Details | None:
        return () if self.name in refusal.fields else None

    def keeps_meaning(self, body: Json, details: Details) -> bool:
        return body.get("max_tokens") in (None, body.get(self.name))

    def apply(self, body: Json, details: Details) -> Json:
        limit = body.get(self.name)
        return without(body, self.name) | ({} if limit is None else {"max_tokens": limit})
