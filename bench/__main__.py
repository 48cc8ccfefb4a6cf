"""Prints the tables of docs/performance.md."""

import asyncio
import contextlib
import os
import resource
import shutil
import statistics

import click

from bench import contenders, disconnects, growth, load
from bench.contenders import Contender
from bench.wire import warmed_up

_ROUNDS = 5
_CROWD = 1000
_DISCONNECTS = 5000


def table(*titles: str) -> None:
    print()
    row(*titles)
    row(*["---"] * len(titles))


def row(*cells: object) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)


async def compare(litellm: str | None) -> None:
    nginx = shutil.which("nginx", path=f"{os.environ['PATH']}:/usr/sbin")
    field: dict[str, tuple[Contender | None, bytes]] = {"No proxy": (None, load.HEALTHY)}
    field |= {"nginx": (contenders.nginx(nginx), load.HEALTHY)} if nginx else {}
    field["ssefix, profile off"] = contenders.ssefix("--profile", "off"), load.HEALTHY
    field["ssefix"] = contenders.ssefix(), load.HEALTHY
    field["ssefix, repairing every chunk"] = contenders.ssefix(), load.ROLE_ON_EVERY_CHUNK
    field |= {"LiteLLM": (contenders.litellm(litellm), load.HEALTHY)} if litellm else {}

    busy: dict[str, list[load.Load]] = {name: [] for name in field}
    lone: dict[str, list[load.Load]] = {name: [] for name in field}
    async with contextlib.AsyncExitStack() as stack:
        rigs = {name: await stack.enter_async_context(warmed_up(each)) for name, (each, _) in field.items()}
        idle = {name: rig.proxy.mib for name, rig in rigs.items()}
        for _ in range(_ROUNDS):  # in turns, so that a noisy minute hits all alike
            for name, (_contender, delta) in field.items():
                busy[name].append(await load.measure(rigs[name], 100, delta))
                lone[name].append(await load.measure(rigs[name], 1, delta))

    cpu = {name: statistics.median(each.cpu_us_per_chunk for each in loads) for name, loads in busy.items()}
    delay = {name: statistics.median(each.median_delay_ms for each in loads) for name, loads in lone.items()}
    table("Proxy", "CPU per chunk", "Times nginx's", "Added to a lone stream", "Idle memory", "Whole streams")
    for name in list(field)[1:]:
        ratio = f"{cpu[name] / cpu['nginx']:.1f}" if nginx else "nginx is not installed"
        added, whole = delay[name] - delay["No proxy"], sum(each.whole for each in busy[name])
        row(
            name,
            f"{cpu[name]:.0f} µs",
            ratio,
            f"{added:.2f} ms",
            f"{idle[name]:.0f} MiB",
            f"{whole} of {100 * _ROUNDS}",
        )


async def crowd() -> None:
    async with warmed_up(contenders.ssefix()) as rig:
        result = await load.measure(rig, _CROWD, together=True)
        table("Streams at once", "Whole", "Peak memory")
        row(_CROWD, result.whole, f"{rig.proxy.peak_mib:.0f} MiB")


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
    print(f"\nThe proxy had {before} before these {_DISCONNECTS:,} disconnects, and {after} after them.")


def scaling() -> None:
    table("Input", "Size", "Time", "Ten times the size takes")
    for name, (make, size, policy) in growth.CASES.items():
        small, large = (growth.seconds(make(each), policy) for each in (size, 10 * size))
        row(name, f"{size / 10**6:g} MB", f"{small * 1000:.0f} ms", f"{large / small:.1f} times as long")


@click.command()
@click.argument("parts", nargs=-1, type=click.Choice(["compare", "crowd", "leaving", "scaling"]))
@click.option("--litellm", default=shutil.which("litellm"), help="LiteLLM's program, if it is not on PATH.")
def main(parts: tuple[str, ...], litellm: str | None) -> None:
    """Run the named parts, or all. Traffic stays on loopback, and each part ends by itself."""
    hard = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(hard, 8 * _CROWD), hard))
    runs = {
        "compare": lambda: asyncio.run(compare(litellm)),
        "crowd": lambda: asyncio.run(crowd()),
        "leaving": lambda: asyncio.run(leaving()),
        "scaling": scaling,
    }
    for part in parts or runs:
        runs[part]()


if __name__ == "__main__":
    main()
