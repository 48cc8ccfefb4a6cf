"""The unit that rules work on: one chunk of a stream, with at most one choice.

A chunk is never changed in place. Every edit makes a new one without `raw`, so a chunk that still
has its bytes is known to be untouched, and leaves as it came.
"""

import enum
from typing import Any, NamedTuple

from proxy.core.text import jsonio
from proxy.core.text.jsonio import Json

# The members that every chunk of a stream repeats.
ENVELOPE_KEYS = frozenset(
    {"id", "object", "created", "model", "system_fingerprint", "service_tier"}
)
REASONING_KEYS = ("reasoning_content", "reasoning")
# The members of a delta that hold the model's output.
PAYLOAD_KEYS = (*REASONING_KEYS, "content", "refusal", "audio", "tool_calls", "function_call")
_CHOICE_KEYS = frozenset({"index", "delta", "finish_reason"})


UPSTREAM = ""  # as a chunk's `made_by`


class SentWith(enum.Enum):
    """What shared the upstream's event with a chunk, before the two were parted."""

    FINISH = enum.auto()
    CALL = enum.auto()
    DONE = enum.auto()  # there was no finish, and this one is inferred from the stream's end


class MultiChoiceEvent(NamedTuple):
    """An event of the upstream that was cut into one chunk for each choice."""

    raw: bytes
    choice_count: int


class Chunk:
    __slots__ = (
        "body",
        "changed_envelope_keys",
        "choice",
        "content",
        "delta",
        "finish",
        "index",
        "made_by",
        "part_of",
        "raw",
        "sent_with",
        "weight",
    )

    # Where it comes from.
    made_by: str | None  # a rule's name, or UPSTREAM; None until the pipeline has seen it
    sent_with: SentWith | None
    part_of: MultiChoiceEvent | None
    weight: int  # how many of the upstream's chunks it stands for; see fast_path.py
    changed_envelope_keys: tuple[str, ...]  # those with a value that no earlier chunk had

    # Shortcuts into `body`. They are empty where it has nothing, or something of the wrong type.
    choice: Json | None
    index: int  # -1 without a choice
    delta: Json
    content: str
    finish: Any

    def __init__(self, body: Json, raw: bytes | None = None, made_by: str | None = None) -> None:
        self.body = body
        self.raw = raw
        self.made_by = made_by
        self.sent_with = None
        self.part_of = None
        self.weight = 1
        self.changed_envelope_keys = ()

        # This runs for every token, so the types are checked here and not by `as_object`.
        choices = body.get("choices")
        if not choices or type(choices) is not list or type(choices[0]) is not dict:
            self.choice = None
            self.index = -1
            self.delta = {}
            self.content = ""
            self.finish = None
            return
        choice = choices[0]
        index = choice.get("index")
        if type(index) is not int or index < 0:
            index = 0
        delta = choice.get("delta")
        if type(delta) is not dict:
            delta = {}
        content = delta.get("content")
        if type(content) is not str:
            content = ""
        self.choice = choice
        self.index = index
        self.delta = delta
        self.content = content
        self.finish = choice.get("finish_reason")

    def __repr__(self) -> str:
        return f"Chunk({self.body!r})"

    def encode(self) -> bytes:
        return b"data: %b\n\n" % (self.raw or jsonio.write(self.body))

    @property
    def reasoning(self) -> str:
        for key in REASONING_KEYS:
            text = self.delta.get(key)
            if text and isinstance(text, str):
                return text
        return ""

    @property
    def has_payload(self) -> bool:
        # `any` with a generator would double the cost.
        for key, value in self.delta.items():
            if key not in PAYLOAD_KEYS:
                continue
            if is_payload(key, value):
                return True
        return False

    @property
    def extras(self) -> Json:
        """The top-level members that are this chunk's own, such as `usage` and `timings`."""
        extras = {}
        for key, value in self.body.items():
            if key == "choices" or value is None:
                continue
            if key not in ENVELOPE_KEYS or key in self.changed_envelope_keys:
                extras[key] = value
        return extras

    @property
    def choice_extras(self) -> Json:
        """The choice's further members, such as `logprobs`."""
        if self.choice is None:
            return {}
        return {key: value for key, value in self.choice.items() if key not in _CHOICE_KEYS}

    @property
    def is_blank(self) -> bool:
        """Nothing would be lost without it."""
        if self.finish or self.extras:
            return False
        members = (*self.delta.values(), *self.choice_extras.values())
        return all(value in (None, "", [], {}) for value in members)

    def with_body(self, body: Json) -> "Chunk":
        edited = Chunk(body)
        edited.sent_with = self.sent_with
        edited.weight = self.weight
        edited.changed_envelope_keys = self.changed_envelope_keys
        return edited

    def with_choice(self, **members: Any) -> "Chunk":
        choice = {**(self.choice or {}), **members}
        return self.with_body({**self.body, "choices": [choice]})

    def with_delta(self, **members: Any) -> "Chunk":
        return self.with_choice(delta={**self.delta, **members})

    def without(self, *delta_keys: str) -> "Chunk":
        delta = {key: value for key, value in self.delta.items() if key not in delta_keys}
        return self.with_choice(delta=delta)

    def unless_blank(self) -> list["Chunk"]:
        if self.is_blank:
            return []
        return [self]

    def sibling(self, delta: Json, finish: str | None = None, index: int | None = None) -> "Chunk":
        """A new chunk of the same stream and choice, with none of this one's extras."""
        if index is None:
            index = max(self.index, 0)
        choice = {"index": index, "delta": delta, "finish_reason": finish}
        sibling = self.with_body({**self.envelope(), "choices": [choice]})
        sibling.changed_envelope_keys = ()
        return sibling

    def envelope(self) -> Json:
        return {key: value for key, value in self.body.items() if key in ENVELOPE_KEYS}


def is_payload(key: str, value: Any) -> bool:
    """Whether a delta's member holds output of the model, and is not mere filler."""
    if key == "function_call" and isinstance(value, dict):
        return any(value.values())
    if key == "audio" and isinstance(value, dict):
        return any(member for name, member in value.items() if name not in ("id", "expires_at"))
    if value:
        return True
    return type(value) in (int, float, jsonio.Spelled)  # the token "0" may come as a number
