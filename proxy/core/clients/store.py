"""The memory in which conversations are kept, with a partition for each owner.

`responses/conversation.py` says what its entries mean.
"""

import heapq
import math
import threading
from collections import OrderedDict

from msgspec import Struct

from proxy.core.model.limits import Limits

_ENTRY_OVERHEAD_BYTES = 400
_PARTITION_OVERHEAD_BYTES = 600
_SWEEP_SECONDS = 60
# This share of a full store is freed too, so that not every request has to go over all partitions.
_HEADROOM = 1 / 32


class StoreEntry(Struct, frozen=True, gc=False):
    parent: bytes  # the key of another entry
    item: bytes
    last_used: float

    @property
    def size(self) -> int:
        return len(self.item) + _ENTRY_OVERHEAD_BYTES


class _Partition:
    """One owner's entries, the least recently used first."""

    def __init__(self) -> None:
        self.entries: OrderedDict[bytes, StoreEntry] = OrderedDict()
        self.size = 0


class Store:
    """When it is full, the owner that holds the most loses what it has used least recently.

    Threads share it. Its lock is held for one entry at a time, so the event loop never waits long.
    """

    def __init__(self) -> None:
        self.size = 0
        self._partitions: dict[bytes, _Partition] = {}
        self._last_sweep = 0.0
        self._lock = threading.Lock()

    def has_owner(self, owner: bytes) -> bool:
        return owner in self._partitions

    def get(self, owner: bytes, key: bytes) -> StoreEntry | None:
        partition = self._partitions.get(owner)
        if partition is None:
            return None
        return partition.entries.get(key)

    def put(self, owner: bytes, key: bytes, entry: StoreEntry) -> None:
        with self._lock:
            if owner not in self._partitions:
                self._partitions[owner] = _Partition()
                self.size += _PARTITION_OVERHEAD_BYTES
            partition = self._partitions[owner]
            replaced = partition.entries.pop(key, None)
            partition.entries[key] = entry
            growth = entry.size
            if replaced is not None:
                growth -= replaced.size
            partition.size += growth
            self.size += growth

    def needs_trim(self, limits: Limits, now: float) -> bool:
        is_sweep_due = self.size > 0 and now >= self._last_sweep + _SWEEP_SECONDS
        return is_sweep_due or self.size > limits.max_stored_bytes

    def trim(self, limits: Limits, now: float) -> None:
        """Drops what has expired, and then what does not fit. This may take long."""
        self._last_sweep = now
        cutoff = now - limits.max_stored_seconds
        for owner in list(self._partitions):
            while self._drop_oldest(owner, unless_used_after=cutoff):
                pass
        if self.size > limits.max_stored_bytes:
            self._shrink_to(limits.max_stored_bytes * (1 - _HEADROOM))

    def _shrink_to(self, size: float) -> None:
        partitions = self._partitions.copy()  # other threads may add to it meanwhile
        largest_first = [(-partition.size, owner) for owner, partition in partitions.items()]
        heapq.heapify(largest_first)
        while self.size > size and largest_first:
            _, owner = heapq.heappop(largest_first)
            self._drop_oldest(owner)
            partition = self._partitions.get(owner)
            if partition is not None:
                heapq.heappush(largest_first, (-partition.size, owner))

    def _drop_oldest(self, owner: bytes, unless_used_after: float = math.inf) -> bool:
        """Returns whether an entry was dropped."""
        with self._lock:
            partition = self._partitions.get(owner)
            if partition is None:
                return False
            key, oldest = next(iter(partition.entries.items()))
            if oldest.last_used > unless_used_after:
                return False
            del partition.entries[key]
            partition.size -= oldest.size
            self.size -= oldest.size
            if not partition.entries:
                del self._partitions[owner]
                self.size -= _PARTITION_OVERHEAD_BYTES
            return True
