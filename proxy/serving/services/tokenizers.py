"""Finds a lump's tokens. Whatever fails or is slow gives None, and the lump is split into words."""

import asyncio
import concurrent.futures
import functools
import os
import threading
from collections.abc import Callable
from typing import Any

from proxy.config.schema import Config, Upstream
from proxy.core.model.failure import Failure
from proxy.core.model.upstream_call import UpstreamCall
from proxy.core.rules.selection import ON
from proxy.core.rules.structure.split_content import LargeDelta
from proxy.core.text import jsonio
from proxy.core.text.jsonio import as_list, as_object
from proxy.serving.http import workers
from proxy.serving.http.upstream import Caller
from proxy.serving.telemetry.log import log

_MAX_WAIT_SECONDS = 0.25
_MAX_CHARACTERS = 2**17
_MAX_REPLY_BYTES = 2**24


class Tokenizers:
    def __init__(self) -> None:
        self._loaded: dict[str, asyncio.Future[Any]] = {}

    def preload(self, config: Config) -> None:
        """In the background, since a download must not hold up start-up."""
        for upstream in (
            each for one in config.upstreams.values() for each in (one, *one.variants.values())
        ):
            name = upstream.policy.rules.get("split_content", ON).options.get("tokenizer", "words")
            known = self._loaded.get(name)
            if name not in ("words", "upstream") and (
                known is None or (known.done() and known.result() is None)
            ):
                self._loaded[name] = _in_daemon_thread(functools.partial(_load, name))

    async def tokens(
        self, lump: LargeDelta, model: str, upstream: Upstream, call: Caller
    ) -> list[bytes] | None:
        name = lump.options.tokenizer
        if len(lump.content) > _MAX_CHARACTERS:
            return None
        try:
            async with asyncio.timeout(min(_MAX_WAIT_SECONDS, lump.options.max_lag_ms / 2000)):
                if name == "upstream":
                    return await _from_upstream(lump.content, model, upstream, call)
                tokenizer = await asyncio.shield(self._loaded[name])
                return (
                    await workers.in_thread(_from_file, tokenizer, lump.content)
                    if tokenizer
                    else None
                )
        except (TimeoutError, Failure, ValueError, TypeError, KeyError):
            return None


async def _from_upstream(text: str, model: str, upstream: Upstream, call: Caller) -> list[bytes]:
    request = {"content": text, "with_pieces": True, "add_special": False, "model": model}
    async with await call(upstream, UpstreamCall("/tokenize", jsonio.write(request))) as reply:
        body = as_object(jsonio.read(await reply.read_up_to(_MAX_REPLY_BYTES))[0])
    pieces = [token["piece"] for token in as_list(body.get("tokens"))]
    # A token that is only part of a character comes as a list of bytes.
    return [piece.encode() if isinstance(piece, str) else bytes(as_list(piece)) for piece in pieces]


def _from_file(tokenizer: Any, text: str) -> list[bytes] | None:
    try:
        decoder = tokenizer.decode_stream()
        ids = tokenizer.encode(text, add_special_tokens=False, padding=None, truncation=None).ids
        return [piece.encode() for token in ids if (piece := decoder.step(token))]
    except Exception:  # the library raises bare Exceptions
        return None


def _load(name: str) -> Any:
    try:
        from tokenizers import Tokenizer

        return (
            Tokenizer.from_file(name) if os.path.isfile(name) else Tokenizer.from_pretrained(name)
        ).compile()
    except Exception as error:
        log.warning(
            "cannot load the tokenizer %r, so lumps are split into words: %s",
            name,
            str(error)[:300],
        )
        return None


def _in_daemon_thread(work: Callable[[], Any]) -> asyncio.Future[Any]:
    """Unlike an executor's thread, it does not keep the process alive while a download hangs."""
    result: concurrent.futures.Future[Any] = concurrent.futures.Future()
    threading.Thread(target=lambda: result.set_result(work()), daemon=True).start()
    return asyncio.wrap_future(result)
