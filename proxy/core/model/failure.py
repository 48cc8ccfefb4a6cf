"""How a reply ends: well, or in a `Failure` that the client gets in its API's form of error."""

import enum
from dataclasses import dataclass, field, replace
from typing import TypeAlias

from proxy.core.model.limits import Limits
from proxy.core.text.jsonio import Json
from proxy.core.text.secrets import Secrets

INTERNAL = "internal"  # the code of a fault in ssefix itself


@dataclass(eq=False)
class Failure(Exception):
    """An error for the client, from the upstream or from ssefix itself."""

    message: str
    code: str | int | None
    status: int = 502
    type: str = "upstream_error"
    members: Json = field(default_factory=dict)  # the rest of an upstream's error object
    quotes: bool = False  # the message has others' words, perhaps a prompt, so it is not logged
    broke_off: bool = False  # the bytes merely stopped, which does no harm once the answer is whole
    unavailable: bool = False  # another upstream may be asked instead
    is_unexplained: bool = False  # it came inside a 200, and neither has nor implies a status
    is_own_refusal: bool = False  # ssefix itself will not take the request
    raw: bytes | None = None  # the upstream's own body, if that is already in the right form

    def __str__(self) -> str:
        return self.message

    def detached(self) -> "Failure":
        """A copy to keep. The traceback of a raised one would keep its whole request in memory."""
        return replace(self)

    def masked(self, secrets: Secrets) -> "Failure":
        """Without the keys that a server may have quoted."""
        if not secrets:
            return self
        parts = [self.message, self.code, self.type, self.members]
        masked_parts = secrets.mask_value(parts)
        if masked_parts == parts:
            return self
        message, code, kind, members = masked_parts
        return replace(self, message=message, code=code, type=kind, members=members, raw=None)

    def body(self) -> Json:
        error = {"message": self.message, "type": self.type, "code": self.code, **self.members}
        return {"error": error}


class End(enum.Enum):
    """The ways in which a reply ends without a failure."""

    DONE = enum.auto()  # the answer is known to be whole
    CLOSED = enum.auto()  # the body ended cleanly, which proves nothing
    EMPTY = enum.auto()  # whole, but its text never came: worth asking again


Ending: TypeAlias = End | Failure


def bad_request(
    message: str, code: str = "invalid_request", status: int = 400, param: str | None = None
) -> Failure:
    members = {}
    if param:
        members["param"] = param
    return Failure(
        message, code, status, "invalid_request_error", members, quotes=True, is_own_refusal=True
    )


def internal_error() -> Failure:
    return Failure("ssefix failed on this request", INTERNAL, 500, "server_error")


def over_limit(what: str, limits: Limits, name: str, status: int = 502) -> Failure:
    message = f"{what} exceeds ssefix's limits.{name} ({getattr(limits, name)})"
    kind = "invalid_request_error" if status < 500 else "upstream_error"
    return Failure(message, name, status, kind, is_own_refusal=status < 500)
