"""What became of one request: the source of its log line and its metrics."""

import logging
import time
from collections import Counter
from dataclasses import dataclass, field

from proxy.core.failure import Failure
from proxy.serving.log import log

_MAX_LOGGED_TEXT = 200
_OUTCOMES = {
    "upstream_unreachable": "unreachable",
    "upstream_timeout": "timeout",
    "stream_cut": "cut",
    "shutting_down": "shutdown",
    "internal": "internal_error",
}


@dataclass
class Report:
    id: str
    method: str
    path: str
    started: float = field(default_factory=time.monotonic)
    upstream: str = ""
    model: str = ""
    profile: str = ""
    api: str = ""
    status: int | None = None
    first_token_seconds: float | None = None
    outcome: str = "client_left"  # until something else is known
    finish: str = ""
    error: str = ""
    repairs: Counter[str] = field(default_factory=Counter)

    def fail(self, failure: Failure) -> None:
        self.outcome = _OUTCOMES.get(str(failure.code), "upstream_error") if self.upstream else "refused"
        self.error = str(failure.code or failure.type) if failure.quotes else failure.message

    def write_log(self) -> None:
        first_token = self.first_token_seconds
        fields = {
            "id": self.id,
            "method": self.method,
            "path": self.path[:_MAX_LOGGED_TEXT],
            "upstream": self.upstream,
            "model": self.model[:_MAX_LOGGED_TEXT],
            "profile": self.profile,
            "api": self.api,
            "status": self.status,
            "first_token_ms": None if first_token is None else round(first_token * 1000),
            "total_ms": round((time.monotonic() - self.started) * 1000),
            "outcome": self.outcome,
            "finish": self.finish[:_MAX_LOGGED_TEXT],
            "repairs": dict(self.repairs),
            "error": self.error[: 2 * _MAX_LOGGED_TEXT],
        }
        log.log(logging.WARNING if self.error else logging.INFO, "request", extra={"fields": fields})
