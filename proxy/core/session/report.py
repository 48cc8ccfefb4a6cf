"""What became of a request, for the log, the metrics and the inspector."""

import enum
from collections import Counter
from dataclasses import dataclass, field

from proxy.core.mends.mended import MendSources
from proxy.core.model.chunk import Chunk
from proxy.core.model.failure import Ending, Failure
from proxy.core.model.usage import TokenUsage
from proxy.core.session.cut_prompts import OllamaPrompt
from proxy.core.session.hints import Hint

_OUTCOMES = {
    "upstream_unreachable": "unreachable",
    "upstream_timeout": "timeout",
    "stream_cut": "cut",
    "shutting_down": "shutdown",
    "internal": "internal_error",
}


class Disconnect(enum.Enum):
    """Who closed the client's connection before the response was sent. The values are outcomes."""

    BY_CLIENT = "client_left"
    BY_SHUTDOWN = "shutdown"


class Condition(enum.StrEnum):
    """How well a request has gone, from best to worst."""

    UNCHECKED = "unchecked"  # it passed through, and no rule saw it
    CLEAN = "clean"
    TIDIED = "tidied"  # rules changed its form, and nothing that a client reads
    REPAIRED = "repaired"  # by a rule or a mend
    FELL_BACK = "fell_back"
    NEEDS_SETTING = "needs_setting"  # it has a hint
    FAILED = "failed"


_ROUTINE = (Condition.UNCHECKED, Condition.CLEAN, Condition.TIDIED)


@dataclass
class Report:
    """It is filled in as the request goes on."""

    id: str = ""
    method: str = ""
    path: str = ""
    started: float = 0
    ended: float | None = None  # if there was more to do for the report after the response
    upstream: str = ""
    model: str = ""
    profile: str = ""
    api: str = ""
    status: int | None = None
    first_token_seconds: float | None = None
    finish: str = ""
    ending: Ending | None = None
    disconnect: Disconnect | None = None
    repairs: Counter[str] = field(default_factory=Counter)
    tidy_rules: set[str] = field(default_factory=set)  # those of `repairs` that only tidied
    usage: TokenUsage = field(default_factory=TokenUsage)
    mends: MendSources = field(default_factory=dict)
    hints: tuple[Hint, ...] = ()
    prompt_in_doubt: OllamaPrompt | None = None  # only Ollama's context tells whether it was cut
    failed_upstreams: tuple[str, ...] = ()  # that handed the request to their fallback
    is_unrepaired: bool = False  # a generation passed through as it was

    @property
    def outcome(self) -> str:
        """How the request ended, in one word."""
        if self.disconnect:
            return self.disconnect.value
        if self.ending is None:
            return Disconnect.BY_CLIENT.value
        if isinstance(self.ending, Failure):
            if not self.upstream or self.ending.is_own_refusal:
                return "refused"
            return _OUTCOMES.get(str(self.ending.code), "upstream_error")
        if self.status is not None and self.status >= 400:  # an error that was passed on as it is
            return "upstream_error"
        return "ok"

    @property
    def has_answered(self) -> bool:
        return self.first_token_seconds is not None

    @property
    def was_accepted(self) -> bool:
        """Whether the server took the request. Its answer may be empty."""
        return self.has_answered or bool(self.finish)

    @property
    def condition(self) -> Condition:
        if self.outcome not in ("ok", "client_left"):
            return Condition.FAILED
        if self.hints:
            return Condition.NEEDS_SETTING
        if self.failed_upstreams:
            return Condition.FELL_BACK
        if self.mends or self.repairs.keys() - self.tidy_rules:
            return Condition.REPAIRED
        if self.repairs:
            return Condition.TIDIED
        if self.api and not self.is_unrepaired:
            return Condition.CLEAN
        return Condition.UNCHECKED

    @property
    def is_fault(self) -> bool:
        return self.condition not in _ROUTINE

    @property
    def error(self) -> str:
        """Without others' words, which may hold a prompt."""
        if not isinstance(self.ending, Failure):
            return ""
        if self.ending.quotes:
            return str(self.ending.code or self.ending.type)
        return self.ending.message

    def note_chunk(self, chunk: Chunk, now: float) -> None:
        if self.first_token_seconds is None and chunk.has_payload:
            self.first_token_seconds = now - self.started
        if chunk.finish:
            self.finish = str(chunk.finish)
