"""Keeps Python's cycle collector from holding the streams up.

A full collection goes over every list and object, and stops all threads meanwhile. Python starts
one when many have just been made, which is when large requests are open and it takes longest. So
it is put off until they have gone.
"""

import asyncio
import gc
import sys
import time

_OBJECTS_BETWEEN_COLLECTIONS = 10_000  # a request makes about 700, and frees them itself
_COLLECTIONS_BETWEEN_GENERATIONS = 10  # as is Python's default
_NEVER = 2**30
_SMALL_HEAP_BLOCKS = 2_000_000  # a full collection of this many memory blocks takes about 0.1 s
_CHECK_SECONDS = 5
_LONGEST_DELAY_SECONDS = 60


async def collect_garbage() -> None:
    """Runs until it is cancelled."""
    gc.freeze()  # the collector need not walk the imported modules again and again
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS, _COLLECTIONS_BETWEEN_GENERATIONS, _NEVER)
    while True:
        await asyncio.sleep(_CHECK_SECONDS)
        _, _, middle_collections = gc.get_count()
        if middle_collections >= _COLLECTIONS_BETWEEN_GENERATIONS:
            await _wait_for_a_small_heap()
            gc.collect()


async def _wait_for_a_small_heap() -> None:
    deadline = time.monotonic() + _LONGEST_DELAY_SECONDS
    while time.monotonic() < deadline:
        if sys.getallocatedblocks() <= _SMALL_HEAP_BLOCKS:
            return
        await asyncio.sleep(_CHECK_SECONDS)
