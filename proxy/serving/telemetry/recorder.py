"""Saves recordings, off the event loop. A full or broken disk costs the recording and never the stream."""

import contextlib
import os
import re
import threading
import time
from collections import deque
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from proxy.config.checking import ConfigError
from proxy.config.schema import ServerTable
from proxy.core.session.observe import Report
from proxy.recording.format import Recording
from proxy.serving.telemetry.log import log

_OWN_FILE = re.compile(
    r"\d{8}T\d{6}\.\d{3}Z-[0-9a-f]{16}\.jsonl"
)  # nothing else in the folder is ever deleted
_MAX_UNWRITTEN = 256
_RECOUNT_SECONDS = 10  # replicas may share the folder, and people delete from it


class Recorder:
    def __init__(self, server: ServerTable) -> None:
        self.max_recording_bytes = int(server.record_max_mb * 10**6) // 2
        self._max_bytes = int(server.record_max_mb * 10**6)
        self._keeps_all = server.record_only == "all"
        self._folder = folder = Path(server.record)
        self._writer = ThreadPoolExecutor(1, "recorder")
        self._room = threading.Semaphore(_MAX_UNWRITTEN)
        self._files: deque[tuple[Path, int]] = deque()
        self._size = 0
        self._counted = -float("inf")
        self._failing = False
        try:
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        except OSError as error:
            raise ConfigError(f"cannot record in {folder}: {error.strerror}") from None
        if not os.access(folder, os.W_OK):
            raise ConfigError(f"cannot record in {folder}: it is not writable")

    def save(self, seed: str, recording: Recording, report: Report) -> None:
        if not report.api or not (report.is_fault or self._keeps_all):
            return
        now = time.time()
        name = f"{time.strftime('%Y%m%dT%H%M%S', time.gmtime(now))}.{int(now % 1 * 1000):03d}Z-{seed}.jsonl"
        if self._room.acquire(blocking=False):
            self._writer.submit(self._write, recording, self._folder / name)
        else:
            self._complain("the disk is too slow")

    def close(self) -> None:
        self._writer.shutdown()

    def _write(self, recording: Recording, file: Path) -> None:
        partial = file.with_name(f".{file.name}.part")
        try:
            data = recording.encode()
            if len(data) > self._max_bytes:
                self._complain("it alone is larger than record_max_mb")
                return
            self._make_room(len(data))
            with open(
                partial, "xb", opener=lambda path, flags: os.open(path, flags, 0o600)
            ) as opened:
                opened.write(data)
            partial.rename(file)
            self._files.append((file, len(data)))
            self._size += len(data)
            self._failing = False
        except OSError as error:
            self._complain(error.strerror or "")
            with contextlib.suppress(OSError):
                partial.unlink()
        finally:
            self._room.release()

    def _make_room(self, size: int) -> None:
        self._folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        if time.monotonic() - self._counted > _RECOUNT_SECONDS:
            own = sorted(file for file in self._folder.iterdir() if _OWN_FILE.fullmatch(file.name))
            self._files = deque((file, file.stat().st_size) for file in own)
            self._size, self._counted = sum(size for _, size in self._files), time.monotonic()
        while self._files and self._size + size > self._max_bytes:
            oldest, freed = self._files.popleft()
            oldest.unlink(missing_ok=True)
            self._size -= freed

    def _complain(self, reason: str) -> None:
        if not self._failing:
            log.warning("a recording was not saved in %s: %s", self._folder, reason)
        self._failing = True
