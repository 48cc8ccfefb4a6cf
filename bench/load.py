"""CPU and delay under a steady load."""

import asyncio
import statistics
from typing import NamedTuple

from bench.shapes import PLAIN, Shape
from bench.wire import Rig, tokens

TOKENS = 200
RATE = 50

_STARTS_PER_SECOND = 500
_LIMIT_SECONDS = 240


class Load(NamedTuple):
    whole: int
    cpu_us_per_chunk: float
    median_delay_ms: float

    @classmethod
    def median(cls, loads: list["Load"]) -> "Load":
        wholes, cpus, delays = zip(*loads, strict=True)
        return cls(min(wholes), statistics.median(cpus), statistics.median(delays))


async def measure(
    rig: Rig,
    streams: int,
    shape: Shape = PLAIN,
    count: int = TOKENS,
    rate: float = RATE,
    together: bool = False,
) -> Load:
    async def listen(position: int) -> list[int]:
        await asyncio.sleep(position / _STARTS_PER_SECOND)
        return await asyncio.wait_for(rig.listen(shape), _LIMIT_SECONDS)

    rig.script = tokens(count, rate, shape, streams if together else 1)
    cpu_before = rig.proxy.cpu_seconds
    results = await asyncio.gather(*map(listen, range(streams)), return_exceptions=True)
    whole = [delays for delays in results if isinstance(delays, list) and len(delays) == count]
    delays = [delay for stream in whole for delay in stream] or [0]
    cpu_us = (rig.proxy.cpu_seconds - cpu_before) * 1e6
    return Load(len(whole), cpu_us / len(delays), statistics.median(delays) / 1000)
