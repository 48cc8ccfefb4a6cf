import re
from typing import Any

from proxy.core.mends.base import Details, Mend, MendExample, map_calls, map_messages, without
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
    "tool_stream",
)
_SAMPLING_DEFAULTS = {"frequency_penalty": 0, "presence_penalty": 0, "top_p": 1}
_OPENAI_DEFAULTS = _SAMPLING_DEFAULTS | {"n": 1, "logprobs": False, "parallel_tool_calls": True}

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
# Chat UIs keep these on a message for themselves.
_BOOKKEEPING = ("id", "timestamp", "created_at", "metadata", "status", "model")
_EMPTY: tuple[object, ...] = (None, [], {})
_MAX_NAME_LENGTH = 64

# Clients put it on messages, their parts and tools, for gateways to Anthropic's models.
_CACHE_MARK = "cache_control"
_LISTS_BY_DEPTH = {0: ("messages", "tools"), 1: ("content",)}

# The detail for what clients note on an earlier call. No template shows that to the model.
_CALL_NOTES = "tool_calls.*"
_CALL_MEMBERS = ("id", "type", "index", "function", "custom")
_SIGNATURE_MEMBERS = ("extra_content", "thought_signature", "provider_specific_fields")
_MEMBER_OF_CALL = re.compile(r"messages\.\d+\.(\w+\.)?tool_calls\.\d+\.\w+")


class UnknownFields(Mend):
    """Drops a field that the server names as unknown, if that cannot change the answer.

    Refusal: `extra_forbidden`, `Unknown name "store"`, `property 'stream_options' is unsupported`

    Those are the labels: `store`, `stream_options`, `tool_stream`, `metadata`, `user`,
    `service_tier`, the keys for caching and safety, `cache_control`, a message's `id`, `timestamp`
    and the like, and a client's own members on an earlier call. If the server names them, it also
    drops a field that is null or empty; a penalty, `top_p`, `n`, `logprobs` or
    `parallel_tool_calls` at OpenAI's default; and the empty members that SDKs leave on a message.
    `true` drops the request's own labels, and leaves the messages alone.

    Gives up: Without `stream_options`, the server may send no usage. If it does, the client gets it
    where it asked. Of a null, `store: false`, `n: 1`, `logprobs: false` and the empty members,
    nothing.
    """

    name = "unknown_fields"
    loss = Loss.EXTRAS
    reads_fields = True
    configured_details = _INERT_FIELDS
    guessed_details = (
        *_INERT_FIELDS,
        _CACHE_MARK,
        _CALL_NOTES,
        *(f"messages.{key}" for key in _BOOKKEEPING),
    )
    effect_when_always_on = "drops stream_options, user and the like from every request"
    example = MendExample('Unknown name "store": Cannot find field.', {"store": False, "seed": 7})

    def read(self, refusal: Refusal, body: Json) -> Details | None:
        """The details are the fields to drop. A member of a message is "messages.NAME"."""
        fields = []
        for key, value in body.items():
            is_named = key in refusal.fields or (key in _SAMPLING_DEFAULTS and refusal.names(key))
            if is_named and len(key) <= _MAX_NAME_LENGTH and _is_inert(key, value):
                fields.append(key)
        for key in _SDK_MEMBERS + _BOOKKEEPING:
            if key in refusal.fields - body.keys() or f"messages.{key}" in refusal.fields:
                fields.append(f"messages.{key}")
        if refusal.names(_CACHE_MARK):
            fields.append(_CACHE_MARK)
        if any(_MEMBER_OF_CALL.fullmatch(field) for field in refusal.fields):
            fields.append(_CALL_NOTES)
        # Its name is no ordinary word, so any mention of it is about it.
        if (
            refusal.names("stream_options")
            and "stream_options" not in fields
            and body.get("stream")
        ):
            fields.append("stream_options")
        if not fields:
            return None
        return tuple(fields)

    def loss_for(self, body: Json, details: Details) -> Loss:
        if _CACHE_MARK in details and _without_cache_marks(body) != body:
            return self.loss
        if _without_bookkeeping(body, details) != body:
            return self.loss
        for key in details:
            if body.get(key) not in (None, _UNIVERSAL_DEFAULTS.get(key)):
                return self.loss
        return Loss.NOTHING

    def apply(self, body: Json, details: Details) -> Json:
        inert_fields = [key for key in details if _is_inert(key, body.get(key))]
        body = without(body, *inert_fields)
        if _CACHE_MARK in details:
            body = _without_cache_marks(body)
        body = _without_bookkeeping(body, details)

        members = [key for key in _SDK_MEMBERS if f"messages.{key}" in details]
        if not members:
            return body
        return map_messages(body, lambda message: _without_empty(message, members))


def _is_inert(key: str, value: object) -> bool:
    return key in _INERT_FIELDS or value in _EMPTY or value == _OPENAI_DEFAULTS.get(key)


def _without_bookkeeping(body: Json, details: Details) -> Json:
    keys = [key for key in _BOOKKEEPING if f"messages.{key}" in details]
    if keys:
        body = map_messages(body, lambda message: without(message, *keys))
    if _CALL_NOTES in details:
        body = map_calls(body, _without_notes)
    return body


def _without_notes(call: Json) -> Json:
    if not call.get("function") and not call.get("custom"):
        return call  # its name and arguments are in members of another form
    known = _CALL_MEMBERS + _SIGNATURE_MEMBERS
    return {key: value for key, value in call.items() if key in known}


def _without_empty(message: Json, keys: list[str]) -> Json:
    empty_keys = [key for key in keys if message.get(key) in _EMPTY]
    return without(message, *empty_keys)


def _without_cache_marks(members: Any, depth: int = 0) -> Any:
    """From a request, its messages and tools, and the messages' parts."""
    if not isinstance(members, dict):
        return members
    mended = without(members, _CACHE_MARK)
    for key in _LISTS_BY_DEPTH.get(depth, ()):
        if isinstance(members.get(key), list):
            mended[key] = [_without_cache_marks(item, depth + 1) for item in members[key]]
    return mended
