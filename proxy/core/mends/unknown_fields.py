from proxy.core.mends.base import Details, Mend, MendExample, with_messages, without
from proxy.core.mends.refusal import Refusal
from proxy.core.text.jsonio import Json

_INERT = (
    *(
        "store",
        "stream_options",
        "metadata",
        "client_metadata",
        "user",
        "safety_identifier",
        "service_tier",
    ),
    *("prompt_cache_key", "prompt_cache_retention", "cache_prompt"),
)
_DEFAULTS = {
    "frequency_penalty": 0,
    "presence_penalty": 0,
    "n": 1,
    "logprobs": False,
    "parallel_tool_calls": True,
}
_SAME_EVERYWHERE = {
    "store": False,
    "n": 1,
    "logprobs": False,
}  # other defaults differ from server to server
_SDK_MEMBERS = (
    "annotations",
    "audio",
    "function_call",
    "parsed",
    "refusal",
    "tool_calls",
    "provider_specific_fields",
)
_EMPTY: tuple[object, ...] = (None, [], {})
_MAX_NAME_LENGTH = 64


class UnknownFields(Mend):
    """Drops a field that the server names as unknown, if that cannot change the answer.

    Refusal: `extra_forbidden`, `Unknown name "store"`, `property 'stream_options' is unsupported`

    Those are `store`, `stream_options`, `metadata`, `user`, `service_tier` and the keys for caching and safety; any
    field that is null, empty or at OpenAI's default; and the empty members that SDKs leave on a message. With `true`,
    it drops those of the first kind.

    Gives up: Without `stream_options`, the server may send no usage. If it does, the client gets it where it asked.
    Of a null, `store: false`, `n: 1`, `logprobs: false` and the empty members, nothing.
    """

    name = "unknown_fields"
    reads_fields = True
    when_set = "drops stream_options, user and the like from every request"
    example = MendExample('Unknown name "store": Cannot find field.', {"store": False, "seed": 7})

    def read(self, refusal: Refusal, body: Json) -> Details | None:
        in_messages = [
            f"messages.{key}" for key in _SDK_MEMBERS if refusal.fields & {key, f"messages.{key}"}
        ]
        named = [key for key in body if key in refusal.fields and len(key) <= _MAX_NAME_LENGTH]
        return (*(key for key in named if _is_inert(key, body[key])), *in_messages) or None

    def keeps_meaning(self, body: Json, details: Details) -> bool:
        return all(body.get(key) in (None, _SAME_EVERYWHERE.get(key)) for key in details or _INERT)

    def apply(self, body: Json, details: Details) -> Json:
        def in_message(message: Json) -> Json:
            return without(message, *(key for key in members if message.get(key) in _EMPTY))

        members = [key for key in _SDK_MEMBERS if f"messages.{key}" in details]
        body = without(body, *(key for key in details or _INERT if _is_inert(key, body.get(key))))
        return with_messages(body, in_message) if members else body


def _is_inert(key: str, value: object) -> bool:
    return key in _INERT or value in _EMPTY or value == _DEFAULTS.get(key)
