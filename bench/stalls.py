"""How long one heavy request keeps the proxy from serving anyone else."""

import asyncio
import contextlib
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from bench.contenders import Contender
from bench.wire import END, HEAD, ROLE, Rig, framed, warmed_up

CHAT = b"/v1/chat/completions"

_PROBE = b"GET /_ssefix/health HTTP/1.1\r\nhost: localhost\r\n\r\n"
_PROBE_SECONDS = 0.005
_PIECE_SECONDS = 0.002  # so that each piece of a reply is a read of its own
_AFTERMATH_SECONDS = 1
_LIMIT_SECONDS = 300
_WRITE_BYTES = 2**20


@dataclass
class Case:
    body: bytes
    reply: list[bytes] = field(default_factory=lambda: [HEAD, framed(ROLE + END), framed(b"")])
    path: bytes = CHAT
    headers: bytes = b""  # with Content-Length, unless they name another framing
    config: str = ""  # follows the upstream's url
    at_once: int = 1
    leaves: bool = False  # the client, when the upstream has sent all its pieces


@dataclass
class Result:
    status: str
    stall_seconds: float
    total_seconds: float


def configured(config: str, program: str | None) -> Contender:
    def command(upstream: str, port: int, folder: Path) -> list[str]:
        file = folder / "ssefix.toml"
        file.write_text(f'[upstreams.a]\nurl = "{upstream}"\n{config}')
        start = [program] if program else [sys.executable, "-m", "proxy"]
        return [*start, "serve", "--config", str(file), "--port", str(port)]

    return command


async def measure(make: Callable[[], Case], program: str | None = None) -> Result:
    case = make()
    was_sent = asyncio.Event()

    async def script(_: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        for piece in case.reply:
            await _write(writer, piece)
            await asyncio.sleep(_PIECE_SECONDS)
        was_sent.set()

    async with warmed_up(configured(case.config, program)) as rig, asyncio.timeout(_LIMIT_SECONDS):
        rig.script = script
        is_over = asyncio.Event()
        probing = asyncio.create_task(_longest_stall(rig, is_over))
        started = time.monotonic()
        statuses = await asyncio.gather(*(_ask(rig, case, was_sent) for _ in range(case.at_once)))
        total_seconds = time.monotonic() - started
        await asyncio.sleep(_AFTERMATH_SECONDS)
        is_over.set()
        stall_seconds = await probing
    return Result(statuses[0], stall_seconds, total_seconds)


async def _ask(rig: Rig, case: Case, was_sent: asyncio.Event) -> str:
    reader, writer = await asyncio.open_connection("127.0.0.1", rig.proxy.port)
    headers = case.headers
    if b"transfer-encoding" not in headers:
        headers += b"content-length: %d\r\n" % len(case.body)
    with contextlib.closing(writer):
        head = b"POST %b HTTP/1.1\r\nhost: localhost\r\nconnection: close\r\n%b\r\n"
        writer.write(head % (case.path, headers))
        await _write(writer, case.body)
        status = (await reader.readline()).split()[1].decode()
        reading = asyncio.create_task(_read_all(reader))
        if case.leaves:
            await was_sent.wait()
        else:
            await reading
        reading.cancel()
    return status


async def _read_all(reader: asyncio.StreamReader) -> None:
    while await reader.read(_WRITE_BYTES):
        pass


async def _write(writer: asyncio.StreamWriter, data: bytes) -> None:
    for start in range(0, len(data), _WRITE_BYTES):
        writer.write(data[start : start + _WRITE_BYTES])
        await writer.drain()


async def _longest_stall(rig: Rig, is_over: asyncio.Event) -> float:
    """A wait counts only while the proxy was at work, since this process may be the slow one."""
    reader, writer = await asyncio.open_connection("127.0.0.1", rig.proxy.port)
    stalls = []
    with contextlib.closing(writer):
        while not is_over.is_set():
            started = time.monotonic()
            cpu_before = rig.proxy.cpu_seconds
            writer.write(_PROBE)
            await reader.readuntil(b"}")
            stalls.append(min(time.monotonic() - started, rig.proxy.cpu_seconds - cpu_before))
            await asyncio.sleep(_PROBE_SECONDS)
    return max(stalls)
