"""The unit that rules work on: one chunk of a stream, with at most one choice.

A chunk is never changed in place. Every edit makes a new one without `raw`, so a chunk that still has its bytes is
known to be untouched, and leaves as it came.
"""

from typing import Any

from proxy.core.text import jsonio
from proxy.core.text.jsonio import Json

ENVELOPE_KEYS = frozenset(
    {"id", "object", "created", "model", "system_fingerprint", "service_tier"}
)
REASONING_KEYS = ("reasoning_content", "reasoning")
PAYLOAD_KEYS = (*REASONING_KEYS, "content", "refusal", "audio", "tool_calls", "function_call")
_CHOICE_KEYS = frozenset({"index", "delta", "finish_reason"})


class Chunk:
    __slots__ = (
        *("body", "raw", "made_by", "split_from", "part_of", "weight", "changed_envelope_keys"),
        *("choice", "index", "delta", "content", "finish"),
    )

    def __init__(self, body: Json, raw: bytes | None = None, made_by: str | None = None) -> None:
        self.body = body
        self.raw = raw
        self.made_by = (
            made_by  # a rule's name; "" for the upstream; None until the pipeline has seen it
        )
        self.split_from = (
            ""  # what the upstream sent this together with: "finish", "call" or "done"
        )
        self.part_of: tuple[bytes, int] | None = (
            None  # the bytes and choice count of the chunk that it was cut from
        )
        self.weight = 1  # how many of the upstream's chunks it stands for; see fast_path.py
        self.changed_envelope_keys: tuple[
            str, ...
        ] = ()  # the members of the envelope whose values no earlier chunk had
        choices = body.get("choices")
        choice = (
            choices[0] if choices and type(choices) is list and type(choices[0]) is dict else None
        )
        self.choice: Json | None = choice
        if choice is None:
            self.delta: Json = {}
            self.index = -1
            self.content = ""
            self.finish: Any = None
            return
        delta, index = choice.get("delta"), choice.get("index")
        self.delta = delta if type(delta) is dict else {}
        self.index = index if type(index) is int and index >= 0 else 0
        content = self.delta.get("content")
        self.content = content if type(content) is str else ""
        self.finish = choice.get("finish_reason")

    def __repr__(self) -> str:
        return f"Chunk({self.body!r})"

    def encode(self) -> bytes:
        return b"data: %b\n\n" % (self.raw or jsonio.write(self.body))

    @property
    def reasoning(self) -> str:
        return next(
            (text for key in REASONING_KEYS if (text := jsonio.as_text(self.delta.get(key)))), ""
        )

    @property
    def has_payload(self) -> bool:
        for key, value in self.delta.items():  # noqa: SIM110  (a generator would double the cost)
            if key in PAYLOAD_KEYS and is_payload(key, value):
                return True
        return False

    @property
    def extras(self) -> Json:
        """The top-level members that are this chunk's own, such as `usage` and `timings`."""
        own = (
            key
            for key in self.body
            if key != "choices" and (key not in ENVELOPE_KEYS or key in self.changed_envelope_keys)
        )
        return {key: self.body[key] for key in own if self.body[key] is not None}

    @property
    def choice_extras(self) -> Json:
        return {key: value for key, value in (self.choice or {}).items() if key not in _CHOICE_KEYS}

    @property
    def is_blank(self) -> bool:
        """Nothing would be lost without it."""
        members = (*self.delta.values(), *self.choice_extras.values())
        return not (
            self.finish or self.extras or any(value not in (None, "", [], {}) for value in members)
        )

    def with_body(self, body: Json) -> "Chunk":
        edited = Chunk(body)
        edited.split_from, edited.weight, edited.changed_envelope_keys = (
            self.split_from,
            self.weight,
            self.changed_envelope_keys,
        )
        return edited

    def with_choice(self, **members: Any) -> "Chunk":
        return self.with_body({**self.body, "choices": [{**(self.choice or {}), **members}]})

    def with_delta(self, **members: Any) -> "Chunk":
        return self.with_choice(delta={**self.delta, **members})

    def without(self, *delta_keys: str) -> "Chunk":
        return self.with_choice(
            delta={key: value for key, value in self.delta.items() if key not in delta_keys}
        )

    def unless_blank(self) -> list["Chunk"]:
        return [] if self.is_blank else [self]

    def sibling(self, delta: Json, finish: str | None = None, index: int | None = None) -> "Chunk":
        """A new chunk of the same stream and choice, with none of this one's extras."""
        choice = {
            "index": max(self.index, 0) if index is None else index,
            "delta": delta,
            "finish_reason": finish,
        }
        sibling = self.with_body({**self.envelope(), "choices": [choice]})
        sibling.changed_envelope_keys = ()
        return sibling

    def envelope(self) -> Json:
        return {key: value for key, value in self.body.items() if key in ENVELOPE_KEYS}


def is_payload(key: str, value: Any) -> bool:
    if key == "function_call" and isinstance(value, dict):
        return any(value.values())
    if key == "audio" and isinstance(value, dict):
        return any(member for name, member in value.items() if name not in ("id", "expires_at"))
    return bool(value) or type(value) in (int, float, jsonio.Spelled)
