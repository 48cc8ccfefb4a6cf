"""The caps on what requests may make the proxy hold: the config's `[limits]` table."""

from typing import Annotated

from msgspec import Meta, Struct

_Size = Annotated[int, Meta(gt=0)]


class Limits(Struct, frozen=True):
    max_request_bytes: _Size = 128 * 2**20
    max_event_bytes: Annotated[int, Meta(ge=4096)] = 64 * 2**20
    max_held_chars: _Size = 16 * 2**20
    max_json_values: _Size = 10_000_000
    max_stored_bytes: _Size = 256 * 2**20
    max_stored_seconds: _Size = 24 * 3600
    max_depth: Annotated[int, Meta(ge=16, le=800)] = (
        512  # beyond 800, Python's own JSON module runs out of stack
    )
