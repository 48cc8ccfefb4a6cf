"""The one stream of observations about a request. The log, the metrics, the recorder and `replay` each hear it."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from proxy.core.model.chunk import Chunk
from proxy.core.model.failure import Ending, Failure
from proxy.core.rules.pipeline import RuleObserver
from proxy.core.servers.target import Target

if TYPE_CHECKING:
    from proxy.core.clients.chat.encoder import Output
    from proxy.core.session.hints import Hint
    from proxy.core.session.retry import Attempt

_OUTCOMES = {
    "upstream_unreachable": "unreachable",
    "upstream_timeout": "timeout",
    "stream_cut": "cut",
    "shutting_down": "shutdown",
    "internal": "internal_error",
}


@dataclass
class Report:
    """What became of a request."""

    id: str = ""
    method: str = ""
    path: str = ""
    started: float = 0
    upstream: str = ""
    model: str = ""
    profile: str = ""
    api: str = ""
    status: int | None = None
    first_token_seconds: float | None = None
    outcome: str = "client_left"  # until something else is known
    finish: str = ""
    ending: Ending | None = None
    repairs: Counter[str] = field(default_factory=Counter)
    mends: tuple[str, ...] = ()
    hints: tuple["Hint", ...] = ()
    failed_upstreams: tuple[str, ...] = ()  # that handed the request to their fallback
    is_unrepaired: bool = False  # a generation passed through as it was

    @property
    def is_fault(self) -> bool:
        has_failed = self.outcome not in ("ok", "client_left")
        return has_failed or bool(self.repairs or self.mends or self.hints or self.failed_upstreams)

    @property
    def error(self) -> str:
        """Without others' words, which may hold a prompt."""
        if not isinstance(failure := self.ending, Failure):
            return ""
        return str(failure.code or failure.type) if failure.quotes else failure.message

    def note_chunk(self, chunk: Chunk, now: float) -> None:
        if self.first_token_seconds is None and chunk.has_payload:
            self.first_token_seconds = now - self.started
        if chunk.finish:
            self.finish = str(chunk.finish)

    def note_ending(self, ending: Ending) -> None:
        self.ending, self.outcome = ending, "ok"
        if isinstance(ending, Failure):
            self.outcome = (
                _OUTCOMES.get(str(ending.code), "upstream_error") if self.upstream else "refused"
            )


class Observer(RuleObserver):
    """Override what you want to hear. All but `finished` may be called from a worker thread."""

    def routed(self, attempt: "Attempt", now: float) -> None:
        """An upstream takes the request."""

    def asked(self, attempt: "Attempt", now: float) -> None: ...

    def replied(self, status: int, headers: Mapping[str, str], now: float) -> None: ...

    def received(self, data: bytes, now: float) -> None: ...

    def reply_ended(self, failure: Failure | None, now: float) -> None:
        """Not heard of a reply that reached its own end marker."""

    def tokenized(self, tokens: list[bytes] | None, now: float) -> None: ...

    def sent(self, output: Sequence["Output"], now: float) -> None: ...

    def fell_back(self, failed: Target, fallback: Target, failure: Failure) -> None: ...

    def advised(self, advice: str) -> None: ...

    def finished(self, report: Report) -> None: ...
