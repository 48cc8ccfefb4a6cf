"""Keeps long work off the event loop, so that the other streams flow on."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar, TypeVarTuple

from proxy.core.session.cost import HEAVY

T = TypeVar("T")
Given = TypeVarTuple("Given")

# Far more than there are cores: the threads take turns, so short work does not queue up behind long work.
_MAX_THREADS = 256

_threads = ThreadPoolExecutor(_MAX_THREADS, "worker")


async def run(load: int, work: Callable[[*Given], T], *given: *Given) -> T:
    """At once if the load is light, since the way through a thread costs more than most work does."""
    if load < HEAVY:
        return work(*given)
    return await in_thread(work, *given)


async def in_thread(work: Callable[[*Given], T], *given: *Given) -> T:
    return await asyncio.get_running_loop().run_in_executor(_threads, work, *given)
