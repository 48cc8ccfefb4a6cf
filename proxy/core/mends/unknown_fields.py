from proxy.core.mends.base import Details, Mend, MendExample, map_messages, without
from proxy.core.mends.loss import Loss
from proxy.core.mends.refusal import Refusal
from proxy.core.text.jsonio import Json

# Fields that cannot change the answer, whatever their value.
_INERT_FIELDS = (
    "store",
    "stream_options",
    "metadata",
    "client_metadata",
    "user",
    "safety_identifier",
    "service_tier",
    "prompt_cache_key",
    "prompt_cache_retention",
    "cache_prompt",
)
_OPENAI_DEFAULTS = {
    "frequency_penalty": 0,
    "presence_penalty": 0,
    "n": 1,
    "logprobs": False,
    "parallel_tool_calls": True,
}

# The other defaults differ from server to server.
_UNIVERSAL_DEFAULTS = {"store": False, "n": 1, "logprobs": False}

# SDKs leave these on a message, mostly empty.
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

    Those are `store`, `stream_options`, `metadata`, `user`, `service_tier` and the keys for caching
    and safety; any field that is null, empty or at OpenAI's default; and the empty members that
    SDKs leave on a message. With `true`, it drops those of the first kind.

    Gives up: Without `stream_options`, the server may send no usage. If it does, the client gets it
    where it asked. Of a null, `store: false`, `n: 1`, `logprobs: false` and the empty members,
    nothing.
    """

    name = "unknown_fields"
    loss = Loss.EXTRAS
    reads_fields = True
    configured_details = _INERT_FIELDS
    guessed_details = _INERT_FIELDS
    effect_when_always_on = "drops stream_options, user and the like from every request"
    example = MendExample('Unknown name "store": Cannot find field.', {"store": False, "seed": 7})

    def read(self, refusal: Refusal, body: Json) -> Details | None:
        """The details are the fields to drop. A member of a message is "messages.NAME"."""
        fields = []
        for key, value in body.items():
            if key in refusal.fields and len(key) <= _MAX_NAME_LENGTH and _is_inert(key, value):
                fields.append(key)
        for key in _SDK_MEMBERS:
            if key in refusal.fields or f"messages.{key}" in refusal.fields:
                fields.append(f"messages.{key}")
        if not fields:
            return None
        return tuple(fields)

    def loss_for(self, body: Json, details: Details) -> Loss:
        for key in details:
            if body.get(key) not in (None, _UNIVERSAL_DEFAULTS.get(key)):
                return self.loss
        return Loss.NOTHING

    def apply(self, body: Json, details: Details) -> Json:
        inert_fields = [key for key in details if _is_inert(key, body.get(key))]
        body = without(body, *inert_fields)

        members = [key for key in _SDK_MEMBERS if f"messages.{key}" in details]
        if not members:
            return body
        return map_messages(body, lambda message: _without_empty(message, members))


def _is_inert(key: str, value: object) -> bool:
    return key in _INERT_FIELDS or value in _EMPTY or value == _OPENAI_DEFAULTS.get(key)


def _without_empty(message: Json, keys: list[str]) -> Json:
    empty_keys = [key for key in keys if message.get(key) in _EMPTY]
    return without(message, *empty_keys)
