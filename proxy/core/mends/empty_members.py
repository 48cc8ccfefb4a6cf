from proxy.core.mends.base import (
    Details,
    Mend,
    MendExample,
    map_calls,
    map_messages,
    without,
)
from proxy.core.mends.loss import Loss
from proxy.core.text.jsonio import Json

_EMPTY: tuple[object, ...] = (None, [], {})
# The defaults of other fields differ from server to server.
_UNIVERSAL_DEFAULTS = {"store": False, "n": 1, "logprobs": False}


class EmptyMembers(Mend):
    """Drops the members that say nothing, from the request, its messages and their calls.

    Refusal: `Empty tool_calls is not supported`,
    `stream_options is only allowed when stream is enabled`

    Those are the null and empty ones, `store: false`, `n: 1`, `logprobs: false`, a call's `index`,
    and `stream_options` in a request that is not streamed.

    Gives up: Nothing.
    """

    name = "empty_members"
    loss = Loss.NOTHING
    phrases = (
        "Empty tool_calls",
        "tool_calls': empty array",
        "'stream_options' ... only allowed when",
        "Stream options can only be defined when",
    )
    example = MendExample(
        "Empty tool_calls is not supported in message.",
        {"messages": [{"role": "assistant", "content": "Noon.", "tool_calls": []}], "stop": None},
    )

    def apply(self, body: Json, details: Details) -> Json:
        # `empty_tools` drops that one, together with the fields that depend on it.
        body = _without_empty(body, keeping=("messages", "tools"))
        defaults = [key for key, value in _UNIVERSAL_DEFAULTS.items() if body.get(key) == value]
        body = without(body, *defaults)
        if body.get("stream") is not True:
            body = without(body, "stream_options")
        body = map_calls(body, lambda call: without(_without_empty(call), "index"))
        return map_messages(body, _without_empty_members)


def _without_empty_members(message: Json) -> Json:
    if message.get("name") == "":
        message = without(message, "name")
    return _without_empty(message, keeping=("content",))


def _without_empty(members: Json, keeping: tuple[str, ...] = ()) -> Json:
    return {key: value for key, value in members.items() if key in keeping or value not in _EMPTY}
