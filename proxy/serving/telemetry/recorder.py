"""Saves recordings, off the event loop.

A full or broken disk costs the recording and never the stream.
"""

import contextlib
import math
import os
import re
import threading
import time
from collections import deque
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

from proxy.config.checking import ConfigError
from proxy.config.schema import ServerTable
from proxy.core.session.report import Report
from proxy.recording.format import Recording
from proxy.serving.telemetry.log import log

# Matches what `_file_name` makes. Nothing else in the folder is ever deleted.
_OWN_FILE = re.compile(r"\d{8}T\d{6}\.\d{3}Z-[0-9a-f]{16}\.jsonl")
_MAX_UNWRITTEN = 256
_RESCAN_SECONDS = 10  # replicas may share the folder, and people delete from it
_FOLDER_MODE = 0o700
_FILE_MODE = 0o600


class _SavedFile(NamedTuple):
    path: Path
    size: int


class Recorder:
    """Keeps its folder within `record_max_mb` by deleting the oldest recordings."""

    def __init__(self, server: ServerTable) -> None:
        self._max_folder_bytes = int(server.record_max_mb * 10**6)
        self.max_recording_bytes = self._max_folder_bytes // 2
        self._keeps_all = server.record_only == "all"
        self._folder = Path(server.record)
        self._writer = ThreadPoolExecutor(1, "recorder")
        self._queue_slots = threading.Semaphore(_MAX_UNWRITTEN)
        self._files: deque[_SavedFile] = deque()  # the oldest first
        self._folder_bytes = 0
        self._last_scan = -math.inf
        self._has_warned = False  # since the last recording that was saved
        try:
            self._make_folder()
        except OSError as error:
            raise ConfigError(f"cannot record in {self._folder}: {error.strerror}") from None
        if not os.access(self._folder, os.W_OK):
            raise ConfigError(f"cannot record in {self._folder}: it is not writable")

    def save(self, seed: str, recording: Recording, report: Report) -> None:
        is_wanted = report.is_fault or self._keeps_all
        if not report.api or not is_wanted:
            return
        path = self._folder / _file_name(seed, time.time())
        if self._queue_slots.acquire(blocking=False):
            self._writer.submit(self._write, recording, path)
        else:
            self._warn_once("the disk is too slow")

    def close(self) -> None:
        self._writer.shutdown()

    def _write(self, recording: Recording, path: Path) -> None:
        partial = path.with_name(f".{path.name}.part")
        try:
            data = recording.encode()
            if len(data) > self._max_folder_bytes:
                self._warn_once("it alone is larger than record_max_mb")
                return
            self._make_folder()
            self._make_room(len(data))
            with open(partial, "xb", opener=_open_private) as file:
                file.write(data)
            partial.rename(path)
            self._files.append(_SavedFile(path, len(data)))
            self._folder_bytes += len(data)
            self._has_warned = False
        except OSError as error:
            self._warn_once(error.strerror or "")
            with contextlib.suppress(OSError):
                partial.unlink()
        finally:
            self._queue_slots.release()

    def _make_folder(self) -> None:
        self._folder.mkdir(mode=_FOLDER_MODE, parents=True, exist_ok=True)

    def _make_room(self, size: int) -> None:
        if time.monotonic() - self._last_scan > _RESCAN_SECONDS:
            self._scan_folder()
        while self._files and self._folder_bytes + size > self._max_folder_bytes:
            oldest = self._files.popleft()
            oldest.path.unlink(missing_ok=True)
            self._folder_bytes -= oldest.size

    def _scan_folder(self) -> None:
        paths = sorted(path for path in self._folder.iterdir() if _OWN_FILE.fullmatch(path.name))
        self._files = deque(_SavedFile(path, path.stat().st_size) for path in paths)
        self._folder_bytes = sum(file.size for file in self._files)
        self._last_scan = time.monotonic()

    def _warn_once(self, reason: str) -> None:
        if not self._has_warned:
            log.warning("a recording was not saved in %s: %s", self._folder, reason)
        self._has_warned = True


def _file_name(seed: str, now: float) -> str:
    """Names sort by age."""
    timestamp = time.strftime("%Y%m%dT%H%M%S", time.gmtime(now))
    milliseconds = int(now % 1 * 1000)
    return f"{timestamp}.{milliseconds:03d}Z-{seed}.jsonl"


def _open_private(path: str, flags: int) -> int:
    return os.open(path, flags, _FILE_MODE)
