"""The one stream of observations that the log, the metrics, the recorder and `replay` listen to."""

from collections.abc import Mapping, Sequence

from proxy.core.clients.encoder import Output
from proxy.core.model.failure import Failure
from proxy.core.rules.pipeline import RuleObserver
from proxy.core.servers.target import Target
from proxy.core.session.attempts import Attempt, ChatAttempt
from proxy.core.session.report import Report


class Observer(RuleObserver):
    """Override what you want to hear. All but `finished` may be called from a worker thread."""

    def routed(self, attempt: ChatAttempt, now: float) -> None:
        """An upstream takes the request as a chat request."""

    def asked(self, attempt: ChatAttempt, now: float) -> None:
        """A chat attempt goes out."""

    def forwarded(self, attempt: Attempt, now: float) -> None:
        """The client's own request goes out. Lookups are not announced."""

    def replied(self, status: int, headers: Mapping[str, str], now: float) -> None:
        """The head of a reply has come."""

    def received(self, data: bytes, now: float) -> None:
        """More of a reply's body has come."""

    def reply_ended(self, failure: Failure | None, now: float) -> None:
        """Not heard of a reply that reached its own end marker."""

    def tokenized(self, tokens: list[bytes] | None, now: float) -> None:
        """A tokenizer has cut a large delta, or has failed to."""

    def sent(self, output: Sequence[Output], now: float) -> None:
        """Repaired chunks go to the encoder."""

    def responded(self, status: int, now: float) -> None:
        """The head of the client's response has been written. Only a server tells of this."""

    def wrote(self, data: bytes, now: float) -> None:
        """So has more of its body."""

    def fell_back(self, failed: Target, fallback: Target, failure: Failure) -> None:
        """An upstream is unavailable, and its fallback takes the request."""

    def advised(self, advice: str) -> None:
        """There is something that the operator should know."""

    def finished(self, report: Report) -> None:
        """The response is over."""
