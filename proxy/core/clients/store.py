"""The memory in which conversations are kept, with a shelf for each owner. `conversation.py` says what is in it."""

import heapq
import math
import threading
from collections import OrderedDict

from msgspec import Struct

from proxy.core.model.limits import Limits

ENTRY_BYTES = 400  # what an entry takes beside its item

_SHELF_BYTES = 600
_SWEEP_SECONDS = 60
_SPARE_SHARE = (
    1 / 32
)  # is freed beyond the need, so that not every request has to go over all shelves


class StoreEntry(Struct, frozen=True, gc=False):
    parent: bytes  # the key of another entry
    item: bytes
    used: float

    @property
    def size(self) -> int:
        return len(self.item) + ENTRY_BYTES


class _Shelf:
    def __init__(self) -> None:
        self.entries: OrderedDict[bytes, StoreEntry] = (
            OrderedDict()
        )  # the least recently used first
        self.size = 0


class Store:
    """When it is full, the owner that holds the most gives way, and loses what it has used least recently.

    Threads share it. Its lock is held for one entry at a time, so that the event loop never waits long.
    """

    def __init__(self) -> None:
        self.size = 0
        self._shelves: dict[bytes, _Shelf] = {}
        self._swept = 0.0
        self._lock = threading.Lock()

    def has_owner(self, owner: bytes) -> bool:
        return owner in self._shelves

    def get(self, owner: bytes, key: bytes) -> StoreEntry | None:
        shelf = self._shelves.get(owner)
        return shelf.entries.get(key) if shelf else None

    def put(self, owner: bytes, key: bytes, entry: StoreEntry) -> None:
        with self._lock:
            if owner not in self._shelves:
                self._shelves[owner] = _Shelf()
                self.size += _SHELF_BYTES
            shelf = self._shelves[owner]
            known = shelf.entries.pop(key, None)
            shelf.entries[key] = entry
            growth = entry.size - (known.size if known else 0)
            shelf.size += growth
            self.size += growth

    def needs_trim(self, limits: Limits, now: float) -> bool:
        is_sweep_due = self.size > 0 and now >= self._swept + _SWEEP_SECONDS
        return is_sweep_due or self.size > limits.max_stored_bytes

    def trim(self, limits: Limits, now: float) -> None:
        """This may take long."""
        self._swept = now
        for owner in list(self._shelves):
            while self._drop_oldest(owner, used_by=now - limits.max_stored_seconds):
                pass
        if self.size > limits.max_stored_bytes:
            self._shrink_to(limits.max_stored_bytes * (1 - _SPARE_SHARE))

    def _shrink_to(self, size: float) -> None:
        largest_first = [(-shelf.size, owner) for owner, shelf in self._shelves.copy().items()]
        heapq.heapify(largest_first)
        while self.size > size and largest_first:
            _, owner = heapq.heappop(largest_first)
            self._drop_oldest(owner)
            if shelf := self._shelves.get(owner):
                heapq.heappush(largest_first, (-shelf.size, owner))

    def _drop_oldest(self, owner: bytes, used_by: float = math.inf) -> bool:
        with self._lock:
            shelf = self._shelves.get(owner)
            if shelf is None:
                return False
            key, oldest = next(iter(shelf.entries.items()))
            if oldest.used > used_by:
                return False
            del shelf.entries[key]
            shelf.size -= oldest.size
            self.size -= oldest.size
            if not shelf.entries:
                del self._shelves[owner]
                self.size -= _SHELF_BYTES
            return True
