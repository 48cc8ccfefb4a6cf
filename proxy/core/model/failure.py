"""How a reply ends: well, or in a `Failure` that the client gets in OpenAI's error form."""

import enum
from dataclasses import dataclass, field, replace
from typing import Any, TypeAlias

from proxy.core.model.limits import Limits


@dataclass(eq=False)
class Failure(Exception):
    message: str
    code: str | int | None
    status: int = 502
    type: str = "upstream_error"
    members: dict[str, Any] = field(default_factory=dict)  # the rest of an upstream's error object
    quotes: bool = (
        False  # the message holds others' words, which may hold a prompt, so it is not logged
    )
    broke_off: bool = False  # the bytes merely stopped, which does no harm once the answer is whole
    unavailable: bool = False  # another upstream may be asked instead
    raw: bytes | None = None  # the upstream's own body, if that is already in the right form

    def __str__(self) -> str:
        return self.message

    def detached(self) -> "Failure":
        """A copy to keep. The traceback of one that was raised would keep its whole request in memory."""
        return replace(self)

    def body(self) -> dict[str, Any]:
        return {
            "error": {"message": self.message, "type": self.type, "code": self.code, **self.members}
        }


class End(enum.Enum):
    DONE = enum.auto()  # the answer is known to be whole
    CLOSED = enum.auto()  # the body ended cleanly, which proves nothing
    EMPTY = enum.auto()  # whole, but its text never came: worth asking again


Ending: TypeAlias = End | Failure


def bad_request(
    message: str, code: str = "invalid_request", status: int = 400, param: str | None = None
) -> Failure:
    return Failure(
        message,
        code,
        status,
        "invalid_request_error",
        {"param": param} if param else {},
        quotes=True,
    )


def internal_error() -> Failure:
    return Failure("ssefix failed on this request", "internal", 500, "server_error")


def over_limit(what: str, limits: Limits, name: str, status: int = 502) -> Failure:
    kind = "invalid_request_error" if status < 500 else "upstream_error"
    return Failure(
        f"{what} exceeds ssefix's limits.{name} ({getattr(limits, name)})", name, status, kind
    )
