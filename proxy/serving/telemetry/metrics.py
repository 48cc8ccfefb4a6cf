"""Prometheus metrics. Label values come from the config or the code, never from a client."""

import prometheus_client as prometheus

from proxy.core.model.failure import Failure
from proxy.core.servers.target import Target
from proxy.core.session.observe import Observer, Report

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"
# They reach far, since a local prefill can take minutes.
_FIRST_TOKEN_BUCKETS = (0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 120, 300, 600)


class Metrics(Observer):
    def __init__(self) -> None:
        prometheus.disable_created_metrics()  # type: ignore[no-untyped-call]
        self._registry = prometheus.CollectorRegistry()
        prometheus.ProcessCollector(registry=self._registry)
        self.open_streams = prometheus.Gauge(
            "ssefix_open_streams", "Streamed chat requests in progress.", registry=self._registry
        )
        self._fallbacks = self._counter(
            "ssefix_fallbacks", "Requests that an upstream handed to its fallback.", ["upstream"]
        )
        self._requests = self._counter(
            "ssefix_requests", "Requests, by how they ended.", ["upstream", "outcome"]
        )
        self._repairs = self._counter(
            "ssefix_repairs", "Chunks that a rule changed, made or dropped.", ["upstream", "rule"]
        )
        self._mends = self._counter(
            "ssefix_mends", "Requests that a mend changed.", ["upstream", "mend"]
        )
        self._hints = self._counter(
            "ssefix_hints", "Answers that a setting would have helped.", ["upstream", "hint"]
        )
        self._first_token = prometheus.Histogram(
            "ssefix_time_to_first_token_seconds",
            "From a chat request to the first payload of its answer.",
            ["upstream"],
            buckets=_FIRST_TOKEN_BUCKETS,
            registry=self._registry,
        )

    def fell_back(self, failed: Target, fallback: Target, failure: Failure) -> None:
        self._fallbacks.labels(failed.name).inc()

    def finished(self, report: Report) -> None:
        self._requests.labels(report.upstream, report.outcome).inc()
        if report.first_token_seconds is not None:
            self._first_token.labels(report.upstream).observe(report.first_token_seconds)
        for rule, count in report.repairs.items():
            self._repairs.labels(report.upstream, rule).inc(count)
        for mend in report.mends:
            self._mends.labels(report.upstream, mend).inc()
        for hint in report.hints:
            self._hints.labels(report.upstream, hint.name).inc()

    def render(self) -> bytes:
        return prometheus.generate_latest(self._registry)

    def _counter(self, name: str, description: str, labels: list[str]) -> prometheus.Counter:
        return prometheus.Counter(name, description, labels, registry=self._registry)
