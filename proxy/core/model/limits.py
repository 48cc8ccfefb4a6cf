"""The caps on what requests may make the proxy hold: the config's `[limits]` table."""

from typing import Annotated

from msgspec import Meta

from proxy.core.text.jsonio import JsonLimits

_Size = Annotated[int, Meta(gt=0)]


class Limits(JsonLimits, frozen=True):
    max_request_bytes: _Size = 128 * 2**20
    max_event_bytes: Annotated[int, Meta(ge=4096)] = 64 * 2**20
    max_held_chars: _Size = 16 * 2**20
    max_stored_bytes: _Size = 256 * 2**20
    max_stored_seconds: _Size = 24 * 3600
