"""Tunes the process for many streams. Only `ssefix serve` does that, since it has one to itself."""

import contextlib
import ctypes
import platform
import sys

_MAX_OPEN_FILES = 2**20
_MAX_OPEN_FILES_ON_MACOS = 10_240  # it refuses more, though it reports no hard limit
_M_ARENA_MAX = -8  # from glibc's malloc.h
# The longest that the event loop waits for a busy worker thread, at each socket.
_THREAD_SWITCH_SECONDS = 0.0002


def tune() -> None:
    _raise_open_file_limit()
    _share_one_heap()
    sys.setswitchinterval(_THREAD_SWITCH_SECONDS)


def _raise_open_file_limit() -> None:
    """A stream takes two descriptors, so the usual soft limit of 1,024 fails near 500 streams."""
    if sys.platform == "win32":
        return
    import resource

    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    for wanted in (_MAX_OPEN_FILES, _MAX_OPEN_FILES_ON_MACOS):
        if hard != resource.RLIM_INFINITY:
            wanted = min(wanted, hard)
        with contextlib.suppress(ValueError, OSError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, wanted), hard))
            return


def _share_one_heap() -> None:
    """glibc gives each thread a heap, whose free room no other can use. That doubles the store."""
    library, _ = platform.libc_ver()
    if library == "glibc":
        ctypes.CDLL(None).mallopt(_M_ARENA_MAX, 1)
