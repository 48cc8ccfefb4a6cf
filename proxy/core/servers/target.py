"""What the core knows of an upstream, and the failures that name it."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field

from proxy.core.decode import errors
from proxy.core.model.failure import Failure
from proxy.core.model.request import Rewrite
from proxy.core.servers.policy import Policy
from proxy.core.text import jsonio
from proxy.core.text.secrets import Secrets


@dataclass(frozen=True, eq=False)
class Target:
    """An upstream, with its settings for one model."""

    name: str
    address: str  # for messages, so without keys
    policy: Policy
    idle_timeout_seconds: float = math.inf
    secrets: Secrets = field(default_factory=Secrets)  # the keys that the proxy adds to a request
    rewrite: Rewrite = field(default_factory=Rewrite)
    aliases: Mapping[str, str] = field(default_factory=dict)
    glob: str = ""  # of the `per_model` table that these settings come from

    def __str__(self) -> str:
        if self.name == self.address:  # a transport's has no name of its own
            return f"the server at {self.address}"
        return f"upstream {self.name!r} ({self.address})"

    def real_name(self, model: str) -> str:
        return self.aliases.get(model, model)

    def unreachable(self, cause: str) -> Failure:
        return Failure(f"cannot reach {self}: {cause}", "upstream_unreachable", unavailable=True)

    def broke_off(self) -> Failure:
        message = f"the connection to {self} broke before the answer was finished"
        return Failure(message, "stream_cut", broke_off=True, unavailable=True)

    def unreadable(self, cause: str) -> Failure:
        return Failure(f"cannot read the reply of {self}: {cause}", "bad_encoding")

    def silent(self) -> Failure:
        message = f"{self} sent nothing for {self.idle_timeout_seconds:g} s (idle_timeout_seconds)"
        return Failure(message, "upstream_timeout", 504, broke_off=True)

    def redirected(self, headers: Mapping[str, str]) -> Failure:
        address = headers.get("location", "").partition("?")[0]
        message = f"{self} redirects to {address}; put that address in its url"
        return Failure(message, "upstream_redirect")

    def refused(self, path: str | None, status: int, body: bytes) -> Failure:
        failure = errors.from_response(status, body)
        # A server's own 404 is JSON, and names the model.
        if status == 404 and not jsonio.is_valid(body):
            route = path or "/chat/completions"
            advice = "check its url and api"
            failure.message = f"{self} has no route {route}; {advice}. It said: {failure}"
        return failure
