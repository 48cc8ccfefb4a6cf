"""Prints the tables of docs/performance.md."""

import asyncio
import contextlib
import functools
import itertools
import os
import resource
import shutil
import statistics
from collections import defaultdict
from collections.abc import Awaitable, Callable

import click

from bench import contenders, disconnects, growth, heavy_inputs, load, stalls
from bench.contenders import Contender
from bench.shapes import MESSAGES, PLAIN, RESPONSES, SHAPES
from bench.wire import Rig, warmed_up

_PARTS = ["shapes", "responses", "compare", "crowd", "leaving", "stalls", "scaling"]
_ROUNDS = 5
_CROWDS = {1000: (200, 50), 10_000: (50, 2)}  # streams: their tokens, and the rate
_SPARE_FILES = 20
_DISCONNECTS = 5000


def table(*titles: str) -> None:
    print()
    row(*titles)
    row(*["---"] * len(titles))


def row(*cells: object) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)


Field = dict[str, Contender | None]


async def in_turns(
    field: Field, trials: dict[str, Callable[[Rig], Awaitable[load.Load]]]
) -> dict[tuple[str, str], load.Load]:
    """Medians by contender and trial. They take turns, so that a noisy minute hits all alike."""
    loads = defaultdict(list)
    async with contextlib.AsyncExitStack() as stack:
        rigs = {
            name: await stack.enter_async_context(warmed_up(each)) for name, each in field.items()
        }
        for _, trial, name in itertools.product(range(_ROUNDS), trials, rigs):
            loads[name, trial].append(await trials[trial](rigs[name]))
    return {key: load.Load.median(each) for key, each in loads.items()}


async def shapes(field: Field) -> None:
    trials = {
        name: functools.partial(load.measure, streams=100, shape=shape)
        for name, shape in SHAPES.items()
    }
    loads = await in_turns(field, {**trials})
    table("Shape", *field, "Times nginx's", "Whole streams, at worst")
    for shape in SHAPES:
        cpu = {name: loads[name, shape].cpu_us_per_chunk for name in field}
        whole = min(loads[name, shape].whole for name in field)
        row(
            shape,
            *(f"{each:.0f} µs" for each in cpu.values()),
            f"{cpu['ssefix'] / cpu['nginx']:.1f}",
            f"{whole} of 100",
        )


async def apis() -> None:
    trials = {
        shape.path: functools.partial(load.measure, streams=100, shape=shape)
        for shape in (PLAIN, RESPONSES, MESSAGES)
    }
    loads = await in_turns({"ssefix": contenders.ssefix()}, {**trials})
    table("Route", "CPU per chunk", "Times chat's", "Whole streams, at worst")
    chat = next(iter(loads.values())).cpu_us_per_chunk
    for (_, path), each in loads.items():
        row(
            f"`{path}`",
            f"{each.cpu_us_per_chunk:.0f} µs",
            f"{each.cpu_us_per_chunk / chat:.1f}",
            f"{each.whole} of 100",
        )


async def compare(field: Field) -> None:
    loads = await in_turns(
        {"No proxy": None, **field},
        {
            "busy": functools.partial(load.measure, streams=100),
            "lone": functools.partial(load.measure, streams=1),
            "short": functools.partial(load.measure, streams=200, count=1),
        },
    )
    table("Proxy", "CPU per chunk", "CPU for a request of one token", "Added to a lone stream")
    for name in field:
        added = loads[name, "lone"].median_delay_ms - loads["No proxy", "lone"].median_delay_ms
        busy = loads[name, "busy"].cpu_us_per_chunk
        short = loads[name, "short"].cpu_us_per_chunk
        row(name, f"{busy:.0f} µs", f"{short / 1000:.2f} ms", f"{added:.2f} ms")


async def crowd() -> None:
    table("Streams at once", "Whole", "Idle memory", "Peak memory")
    max_files, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
    most = (max_files - _SPARE_FILES) // 2  # a stream takes two descriptors
    for wanted, (count, rate) in _CROWDS.items():
        streams = min(wanted, most)
        async with warmed_up(contenders.ssefix()) as rig:
            idle = rig.proxy.mib
            result = await load.measure(rig, streams, count=count, rate=rate, together=True)
            row(
                f"{streams:,}",
                f"{result.whole:,}",
                f"{idle:.0f} MiB",
                f"{rig.proxy.peak_mib:.0f} MiB",
            )


async def leaving() -> None:
    async with warmed_up(contenders.ssefix()) as rig:

        async def at_rest() -> str:
            await asyncio.sleep(1)
            return f"{rig.proxy.open_files} open files and {rig.proxy.mib:.1f} MiB"

        await disconnects.soak(rig, _DISCONNECTS // 5)  # until the allocator has its working set
        before = await at_rest()
        delays = await disconnects.soak(rig, _DISCONNECTS)
        after = await at_rest()
    table("The client leaves", "Upstream closed after, median", "At worst")
    for moment, values in delays.items():
        row(moment, f"{statistics.median(values):.1f} ms", f"{max(values):.1f} ms")
    print()
    print(
        f"The proxy had {before} before these {_DISCONNECTS:,} disconnects, and {after} after them."
    )


async def stalling() -> None:
    table("Input", "Status", "It took", "Longest stall")
    for name, make in heavy_inputs.CASES.items():
        result = await stalls.measure(make)
        row(name, result.status, f"{result.total_seconds:.1f} s", f"{result.stall_seconds:.2f} s")


def scaling() -> None:
    table("Input", "Size", "Time", "Ten times the size takes")
    for name, (make, size, policy) in growth.CASES.items():
        small = growth.seconds(make(size), policy)
        large = growth.seconds(make(10 * size), policy)
        ratio = f"{large / small:.1f} times as long"
        row(name, f"{size / 10**6:g} MB", f"{small * 1000:.0f} ms", ratio)


@click.command()
@click.argument("parts", nargs=-1, type=click.Choice(_PARTS))
@click.option(
    "--litellm", default=shutil.which("litellm"), help="LiteLLM's program, if it is not on PATH."
)
@click.option(
    "--against", help="The program of another build of ssefix, to measure beside this one."
)
def main(parts: tuple[str, ...], litellm: str | None, against: str | None) -> None:
    """Run the named parts, or all. Traffic stays on loopback, and each part ends by itself."""
    hard = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(hard, 4 * max(_CROWDS)), hard))
    nginx = shutil.which("nginx", path=f"{os.environ['PATH']}:/usr/sbin")
    if not nginx:
        raise click.ClickException("nginx is the yardstick, so it must be installed")
    field: Field = {"nginx": contenders.nginx(nginx), "ssefix": contenders.ssefix()}
    if against:
        field["The other build"] = contenders.program(against)
    others: Field = {
        "ssefix, profile off": contenders.ssefix("--profile", "off"),
        "ssefix under stock uvicorn": contenders.under_uvicorn(),
    }
    if litellm:
        others["LiteLLM"] = contenders.litellm(litellm)
    runs = {
        "shapes": lambda: asyncio.run(shapes(field)),
        "responses": lambda: asyncio.run(apis()),
        "compare": lambda: asyncio.run(compare(field | others)),
        "crowd": lambda: asyncio.run(crowd()),
        "leaving": lambda: asyncio.run(leaving()),
        "stalls": lambda: asyncio.run(stalling()),
        "scaling": scaling,
    }
    for part in parts or runs:
        runs[part]()


if __name__ == "__main__":
    main()
