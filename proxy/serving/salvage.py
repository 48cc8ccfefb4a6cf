"""aiohttp raises a connection's error ahead of the bytes that came before it, and has no public way to get them."""

from typing import Any, cast

import aiohttp


def buffered_bytes(content: aiohttp.StreamReader) -> bytes:
    content.set_exception(cast(Any, None))
    return content.read_nowait()
