"""Recent requests, for the inspector. The page reads their present state, so nothing ever queues up for a slow one."""

import asyncio
import itertools
import secrets
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from proxy.core.model.failure import Failure
from proxy.core.session.observe import Observer, Report
from proxy.core.text.jsonio import Json
from proxy.recording.format import Recording

T = TypeVar("T")

MAX_REQUESTS = 500
MAX_BYTES = 128 * 2**20
MAX_RECORDING_BYTES = 32 * 2**20
_MAX_TEXT = 200


class HistoryEntry(Observer):
    def __init__(self, history: "History", number: int, report: Report) -> None:
        self.number = number
        self.recording: Recording | bytes | None = None  # bytes once the request has ended
        self._history, self._began = history, time.time()
        self._state: Report | Json = report  # only its row outlives the request

    @property
    def row(self) -> Json:
        return (
            self._row(self._state, is_open=True) if isinstance(self._state, Report) else self._state
        )

    @property
    def size(self) -> int:
        if isinstance(self.recording, Recording):
            return min(self.recording.size, MAX_RECORDING_BYTES)
        return len(self.recording or b"")

    def finished(self, report: Report) -> None:
        self._state = self._row(report, is_open=False)
        if isinstance(self.recording, Recording):
            self._history.in_background(self.recording.encode).add_done_callback(self._keep)
        self._history.trim()

    def _keep(self, encoded: "asyncio.Future[bytes]") -> None:
        self.recording = None if encoded.cancelled() or encoded.exception() else encoded.result()
        self._history.trim()

    def _error(self, report: Report) -> str:
        """The server's own words only where there is a recording, which knows the keys that they may quote."""
        if isinstance(report.ending, Failure) and isinstance(self.recording, Recording):
            return self.recording.masked(report.ending.message[: 20 * _MAX_TEXT])[: 2 * _MAX_TEXT]
        has_status = report.outcome == "upstream_error" and (report.status or 0) >= 400
        return (
            f"The server answered with status {report.status}."
            if has_status
            else report.error[: 2 * _MAX_TEXT]
        )

    def _row(self, report: Report, is_open: bool) -> Json:
        return {
            "number": self.number,
            "id": report.id,
            "time": self._began,
            "route": f"{report.method} {report.path[:_MAX_TEXT]}",
            "upstream": report.upstream,
            "model": report.model[:_MAX_TEXT],
            "outcome": "running" if is_open else report.outcome,
            "status": report.status,
            "error": self._error(report),
            "failed_upstreams": report.failed_upstreams,
            "first_token_seconds": report.first_token_seconds,
            "repairs": dict(report.repairs),
            "mends": report.mends,
            "hints": [
                {
                    "name": hint.name,
                    "symptom": hint.symptom,
                    "flag": hint.flag,
                    "config": hint.config_line,
                    "table": hint.table,
                }
                for hint in report.hints
            ],
            "is_fault": not is_open and report.is_fault,
            "is_unrepaired": report.is_unrepaired,
            "has_recording": self.recording is not None,
        }


class History:
    def __init__(self) -> None:
        self.token = secrets.token_urlsafe(24)
        self.entries: dict[int, HistoryEntry] = {}  # the oldest first
        self._numbers = itertools.count(1)
        self._worker = ThreadPoolExecutor(
            1, "inspector"
        )  # one, so that open pages cannot crowd the streams out

    def begin(self, report: Report) -> HistoryEntry:
        entry = HistoryEntry(self, next(self._numbers), report)
        self.entries[entry.number] = entry
        self.trim()
        return entry

    def in_background(self, work: Callable[[], T]) -> "asyncio.Future[T]":
        return asyncio.get_running_loop().run_in_executor(self._worker, work)

    def trim(self) -> None:
        size = sum(entry.size for entry in self.entries.values())
        while len(self.entries) > MAX_REQUESTS or size > MAX_BYTES:
            size -= self.entries.pop(next(iter(self.entries))).size

    def close(self) -> None:
        self._worker.shutdown(wait=False, cancel_futures=True)
