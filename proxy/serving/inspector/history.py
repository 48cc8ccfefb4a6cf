"""Recent requests, for the inspector.

The page reads their present state, so nothing ever queues up for a slow one.
"""

import asyncio
import itertools
import secrets
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from proxy.core.model.failure import Failure
from proxy.core.session.hints import Hint
from proxy.core.session.observer import Observer
from proxy.core.session.report import Report
from proxy.core.text.jsonio import Json
from proxy.recording.format import Recording

T = TypeVar("T")

MAX_REQUESTS = 500
MAX_BYTES = 128 * 2**20
MAX_RECORDING_BYTES = 32 * 2**20
_MAX_NAME_CHARS = 200
_MAX_ERROR_CHARS = 1000
_MAX_MASKED_CHARS = 4000  # more than is shown, since a key may lie across the cut


class HistoryEntry(Observer):
    """One request. Once it has ended, only its row and the bytes of its recording are kept."""

    def __init__(self, history: "History", number: int, report: Report) -> None:
        self.number = number
        self.ended_at: int | None = None  # the history's `ended_count`, once this has ended
        self.recording: Recording | None = None  # until it is encoded
        self._encoded = b""
        self._history = history
        self._began = time.time()
        self._report: Report | None = report
        self._final_row: Json = {}

    @property
    def row(self) -> Json:
        if self._report:
            return self._row(self._report, is_open=True)
        return self._final_row

    @property
    def size(self) -> int:
        if self.recording:
            return 0 if self.recording.is_empty else self.recording.size
        return len(self._encoded)

    async def recorded_bytes(self) -> bytes:
        if self.recording:
            return await self._history.in_background(self.recording.encode)
        return self._encoded

    def finished(self, report: Report) -> None:
        self._final_row = self._row(report, is_open=False)
        self._report = None
        self._history.ended_count += 1
        self.ended_at = self._history.ended_count
        if self.recording and self.recording.is_empty:
            self.recording = None
        if self.recording:
            self._history.in_background(self.recording.encode).add_done_callback(self._keep)
        self._history.trim()

    def _keep(self, encoding: "asyncio.Future[bytes]") -> None:
        self.recording = None
        if not encoding.cancelled() and not encoding.exception():
            self._encoded = encoding.result()
        self._history.trim()

    def _error(self, report: Report) -> str:
        # The server's own words are shown only with a recording, which knows the keys to mask.
        if isinstance(report.ending, Failure) and self.recording:
            return self.recording.masked(report.ending.message[:_MAX_MASKED_CHARS])
        if isinstance(report.ending, Failure) and not report.upstream:  # the proxy's own
            return report.ending.message
        if report.outcome == "upstream_error" and (report.status or 0) >= 400:
            return f"The server answered with status {report.status}."
        return report.error

    def _row(self, report: Report, is_open: bool) -> Json:
        return {
            "number": self.number,
            "id": report.id,
            "time": self._began,
            "route": f"{report.method} {report.path[:_MAX_NAME_CHARS]}",
            "upstream": report.upstream,
            "model": report.model[:_MAX_NAME_CHARS],
            "outcome": "running" if is_open else report.outcome,
            "condition": None if is_open else report.condition,
            "status": report.status,
            "error": self._error(report)[:_MAX_ERROR_CHARS],
            "failed_upstreams": report.failed_upstreams,
            "first_token_seconds": report.first_token_seconds,
            "repairs": dict(report.repairs),
            "tidy_rules": sorted(report.tidy_rules),
            "prompt_tokens": report.usage.prompt,
            "completion_tokens": report.usage.completion,
            "mends": list(report.mends),
            "hints": [_hint_row(hint) for hint in report.hints],
            "is_fault": not is_open and report.is_fault,
            "is_unrepaired": report.is_unrepaired,
            "has_recording": self.size > 0,
        }


class History:
    """The latest requests, within a count and a size."""

    def __init__(self) -> None:
        self.token = secrets.token_urlsafe(24)
        self.entries: dict[int, HistoryEntry] = {}  # the oldest first
        self.ended_count = 0  # of all requests so far
        self._numbers = itertools.count(1)
        # One thread, so that open pages cannot crowd the streams out.
        self._worker = ThreadPoolExecutor(1, "inspector")

    def begin(self, report: Report) -> HistoryEntry:
        entry = HistoryEntry(self, next(self._numbers), report)
        self.entries[entry.number] = entry
        self.trim()
        return entry

    def changed_since(self, ended_count: int) -> list[HistoryEntry]:
        """Those that have ended after so many had, and those that are still running."""
        entries = self.entries.values()
        return [each for each in entries if each.ended_at is None or each.ended_at > ended_count]

    def in_background(self, work: Callable[[], T]) -> "asyncio.Future[T]":
        return asyncio.get_running_loop().run_in_executor(self._worker, work)

    def trim(self) -> None:
        size = sum(entry.size for entry in self.entries.values())
        while len(self.entries) > MAX_REQUESTS or size > MAX_BYTES:
            oldest = next(iter(self.entries))
            size -= self.entries.pop(oldest).size

    def close(self) -> None:
        self._worker.shutdown(wait=False, cancel_futures=True)


def _hint_row(hint: Hint) -> Json:
    return {
        "name": hint.name,
        "symptom": hint.symptom,
        "flag": hint.flag,
        "config": "\n".join(hint.config_lines),
        "table": hint.scope.table,
    }
