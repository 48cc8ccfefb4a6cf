"""The upstream and the clients of a benchmark.

One process plays both on loopback, so they share a clock.
"""

import asyncio
import contextlib
import re
import time
from collections.abc import AsyncIterator, Awaitable, Callable

from bench.contenders import KEY, Contender, Running, started
from bench.shapes import PLAIN, RESPONSES, Shape

Script = Callable[[asyncio.StreamReader, asyncio.StreamWriter], Awaitable[None]]

HEAD = b"HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\ntransfer-encoding: chunked\r\n\r\n"
_EVENT = (
    b'data: {"choices":[{"finish_reason":%s,"index":0,"delta":%s}],"created":1756538758,'
    b'"id":"chatcmpl-load","model":"m","system_fingerprint":"load",'
    b'"object":"chat.completion.chunk"}\n\n'
)
_STAMP = re.compile(rb"@(\d+);")
_DONE_EVENT = re.compile(rb'data: \{"type":"[\w.]+\.(done|completed)".*')  # it repeats the text
_STAMP_RANGE = 10**9  # nine digits, the length of a long token
_START_SECONDS = 120


def event(delta: bytes, finish: bytes = b"null") -> bytes:
    return _EVENT % (finish, delta)


def framed(data: bytes) -> bytes:
    return b"%x\r\n%b\r\n" % (len(data), data)


ROLE = event(b'{"role":"assistant","content":""}')
END = event(b"{}", b'"stop"') + b"data: [DONE]\n\n"


def tokens(count: int, rate: float, shape: Shape = PLAIN, together: int = 1) -> Script:
    """Each token is the time at which it was sent.

    The first waits until `together` streams are open.
    """
    barrier = asyncio.Barrier(together)

    async def script(_: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        start = ROLE
        if shape.opening:
            start += event(shape.opening)
        writer.write(HEAD + framed(start))
        await barrier.wait()
        for _number in range(count):
            now = _stamp()
            token = event(shape.delta % (b"@%d;" % now))
            padding = b',"obfuscation":"%x"}\n\n' % (now * 7919 >> now % 24)
            writer.write(framed(token[:-3] + padding if shape.is_padded else token))
            await asyncio.sleep(1 / rate)
        ending = END
        if shape.closing:
            ending = event(shape.closing) + END.replace(b"stop", b"tool_calls")
        writer.write(framed(ending) + framed(b""))

    return script


class Rig:
    """An upstream that answers with `script`, and a proxy in front of it."""

    script: Script
    proxy: Running

    async def open(self, shape: Shape = PLAIN) -> tuple[asyncio.StreamReader, asyncio.StreamWriter]:
        body = shape.request
        reader, writer = await asyncio.open_connection("127.0.0.1", self.proxy.port)
        head = f"POST {shape.path} HTTP/1.1\r\nhost: 127.0.0.1\r\ncontent-length: {len(body)}\r\n"
        head += f"authorization: Bearer {KEY}\r\ncontent-type: application/json\r\n"
        writer.write(f"{head}\r\n{body}".encode())
        return reader, writer

    async def listen(self, shape: Shape = PLAIN) -> list[int]:
        """Each token's delay in microseconds; none unless the stream ends well."""
        reader, writer = await self.open(shape)
        delays: list[int] = []
        rest = b""
        with contextlib.closing(writer):
            while True:
                data = await reader.read(2**16)
                if not data:
                    return []
                now = _stamp()
                lines, _, rest = (rest + data).rpartition(b"\n")
                tokens = _DONE_EVENT.sub(b"", lines) if shape is RESPONSES else lines
                delays += [(now - int(sent)) % _STAMP_RANGE for sent in _STAMP.findall(tokens)]
                if shape.end_marker in lines:
                    return delays

    async def serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        gone = (asyncio.IncompleteReadError, ConnectionError, asyncio.CancelledError)
        with contextlib.closing(writer), contextlib.suppress(*gone):
            while True:
                head = await reader.readuntil(b"\r\n\r\n")
                length = re.search(rb"(?i)content-length: *(\d+)", head)
                if length:
                    await reader.readexactly(int(length[1]))
                if b"/chat/completions " in head:
                    await self.script(reader, writer)
                else:
                    writer.write(b"HTTP/1.1 404 Not Found\r\ncontent-length: 0\r\n\r\n")


@contextlib.asynccontextmanager
async def warmed_up(contender: Contender | None) -> AsyncIterator[Rig]:
    rig = Rig()
    rig.script = tokens(3, 1000)
    server = await asyncio.start_server(rig.serve, "127.0.0.1", 0, backlog=16384, limit=2**20)
    with (
        contextlib.closing(server),
        started(contender, server.sockets[0].getsockname()[1]) as rig.proxy,
    ):
        served = 0
        async with asyncio.timeout(_START_SECONDS):
            while served < 6:
                if rig.proxy.process and rig.proxy.process.poll() is not None:
                    raise SystemExit(f"this did not start: {rig.proxy.process.args!r}")
                with contextlib.suppress(OSError):
                    if await rig.listen():
                        served += 1
                await asyncio.sleep(0.05)
        yield rig


def _stamp() -> int:
    return time.monotonic_ns() // 1000 % _STAMP_RANGE
