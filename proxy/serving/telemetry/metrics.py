"""Prometheus metrics. Label values come from the config or the code, never from a client."""

import prometheus_client as prometheus

from proxy.core.model.failure import Failure
from proxy.core.servers.target import Target
from proxy.core.session.attempts import ChatAttempt
from proxy.core.session.observer import Observer
from proxy.core.session.report import Report

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"
# They reach far, since a local prefill can take minutes.
_FIRST_TOKEN_BUCKETS = (0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 120, 300, 600)


class Metrics:
    """They have a registry of their own, so an app that mounts ssefix keeps its own metrics."""

    def __init__(self) -> None:
        self._registry = prometheus.CollectorRegistry()
        prometheus.ProcessCollector(registry=self._registry)
        self.open_streams = prometheus.Gauge(
            "ssefix_open_streams", "Streamed chat requests in progress.", registry=self._registry
        )
        self.fallbacks = self._counter(
            "ssefix_fallbacks", "Requests that an upstream handed to its fallback.", ["upstream"]
        )
        self.requests = self._counter(
            "ssefix_requests", "Requests, by how they ended.", ["upstream", "outcome"]
        )
        self.conditions = self._counter(
            "ssefix_conditions", "Requests, by how well they went.", ["upstream", "condition"]
        )
        self.tokens = self._counter(
            "ssefix_tokens", "Tokens, as the servers counted them.", ["upstream", "kind"]
        )
        self.repairs = self._counter(
            "ssefix_repairs", "Chunks that a rule changed, made or dropped.", ["upstream", "rule"]
        )
        self.mends = self._counter(
            "ssefix_mends", "Requests that a mend changed.", ["upstream", "mend"]
        )
        self.mend_sources = self._counter(
            "ssefix_mend_sources",
            "Requests that a mend changed, by why it was used.",
            ["upstream", "mend", "source"],
        )
        self.hints = self._counter(
            "ssefix_hints", "Answers that a setting would have helped.", ["upstream", "hint"]
        )
        self.first_token = prometheus.Histogram(
            "ssefix_time_to_first_token_seconds",
            "From a chat request to the first payload of its answer.",
            ["upstream"],
            buckets=_FIRST_TOKEN_BUCKETS,
            registry=self._registry,
        )

    def render(self) -> bytes:
        return prometheus.generate_latest(self._registry)

    def _counter(self, name: str, description: str, labels: list[str]) -> prometheus.Counter:
        return prometheus.Counter(name, description, labels, registry=self._registry)


class RequestMetrics(Observer):
    """Adds one request to the metrics."""

    def __init__(self, metrics: Metrics) -> None:
        self._metrics = metrics
        self._is_open_stream = False

    def routed(self, attempt: ChatAttempt, now: float) -> None:
        if attempt.request.stream and not self._is_open_stream:
            self._is_open_stream = True
            self._metrics.open_streams.inc()

    def fell_back(self, failed: Target, fallback: Target, failure: Failure) -> None:
        self._metrics.fallbacks.labels(failed.name).inc()

    def finished(self, report: Report) -> None:
        metrics = self._metrics
        if self._is_open_stream:
            metrics.open_streams.dec()
        metrics.requests.labels(report.upstream, report.outcome).inc()
        metrics.conditions.labels(report.upstream, report.condition).inc()
        for kind, count in report.usage._asdict().items():
            if count:
                metrics.tokens.labels(report.upstream, kind).inc(count)
        if report.first_token_seconds is not None:
            metrics.first_token.labels(report.upstream).observe(report.first_token_seconds)
        for rule, count in report.repairs.items():
            metrics.repairs.labels(report.upstream, rule).inc(count)
        for mend, source in report.mends.items():
            metrics.mends.labels(report.upstream, mend).inc()
            metrics.mend_sources.labels(report.upstream, mend, source).inc()
        for hint in report.hints:
            metrics.hints.labels(report.upstream, hint.name).inc()


def leave_out_creation_times() -> None:
    """They would double the number of series. This holds for the whole process."""
    prometheus.disable_created_metrics()  # type: ignore[no-untyped-call]
