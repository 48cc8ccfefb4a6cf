"""How soon the upstream learns that a client has left, and whether anything stays behind."""

import asyncio
import time

from bench.shapes import PLAIN, UNSTREAMED
from bench.wire import HEAD, ROLE, Rig, event, framed

# What the upstream has sent when the client leaves, and whether the request is streamed.
MOMENTS = {
    "before headers": (b"", True),
    "mid-stream": (HEAD + framed(ROLE + event(b'{"content":"No"}')), True),
    "during pacing": (HEAD + framed(ROLE + event(b'{"content":"%b"}' % (b"No " * 100))), True),
    "unstreamed": (b"", False),
}
_LIMIT_SECONDS = 5


async def leave(rig: Rig, moment: str) -> float:
    """Milliseconds from the client's close to the upstream's."""
    sent, stream = MOMENTS[moment]
    asked = asyncio.Event()
    closed = asyncio.Event()

    async def script(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        writer.write(sent)
        asked.set()
        try:
            await reader.read()
        finally:
            closed.set()

    rig.script = script
    async with asyncio.timeout(_LIMIT_SECONDS):
        reader, writer = await rig.open(PLAIN if stream else UNSTREAMED)
        if sent:
            await reader.readuntil(b"No")
        else:
            await asked.wait()
        writer.close()
        left = time.monotonic()
        await closed.wait()
    return (time.monotonic() - left) * 1000


async def soak(rig: Rig, count: int) -> dict[str, list[float]]:
    rounds = count // len(MOMENTS)
    return {moment: [await leave(rig, moment) for _ in range(rounds)] for moment in MOMENTS}
