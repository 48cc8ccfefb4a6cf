"""Keeps long work off the event loop, so that the other streams flow on."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar, TypeVarTuple

from proxy.core.session.cost import HEAVY

T = TypeVar("T")
Arguments = TypeVarTuple("Arguments")

# Far more than there are cores: the threads take turns, so short work never queues behind long.
_MAX_THREADS = 256

_threads = ThreadPoolExecutor(_MAX_THREADS, "worker")


async def run(cost: int, work: Callable[[*Arguments], T], *arguments: *Arguments) -> T:
    """At once if the cost is low, since the way through a thread costs more than most work does."""
    if cost < HEAVY:
        return work(*arguments)
    working = in_thread(work, *arguments)
    try:
        return await asyncio.shield(working)
    except asyncio.CancelledError:
        # A thread cannot be stopped, and the caller's clean-up must not run beside it.
        await asyncio.wait([working])
        raise


def in_thread(work: Callable[[*Arguments], T], *arguments: *Arguments) -> asyncio.Future[T]:
    return asyncio.get_running_loop().run_in_executor(_threads, work, *arguments)
