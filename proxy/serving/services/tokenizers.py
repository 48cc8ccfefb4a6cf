"""The tokenizers that the config names, by a file or on the hub."""

import os
import threading
from collections.abc import Iterable
from concurrent.futures import Future
from typing import Any

from proxy.config.schema import Upstream
from proxy.core.rules.selection import ON
from proxy.core.session.events import Tokenize
from proxy.serving.telemetry.log import log

_MAX_ERROR_CHARS = 300


class Tokenizers:
    def __init__(self) -> None:
        self._loading: dict[str, Future[Any]] = {}  # each gives None if it cannot be loaded

    def preload(self, upstreams: Iterable[Upstream]) -> None:
        """In the background, since a download must not hold up start-up."""
        for name in _names_in(upstreams):
            earlier = self._loading.get(name)
            if earlier is None or (earlier.done() and earlier.result() is None):
                self._loading[name] = _load_in_background(name)

    def tokens(self, wanted: Tokenize) -> list[bytes] | None:
        """None if that fails. It blocks, for a short while, if the tokenizer is still loading."""
        try:
            tokenizer = self._loading[wanted.tokenizer].result(wanted.seconds)
            return _tokenize(tokenizer, wanted.text) if tokenizer else None
        except Exception:  # the library raises bare Exceptions
            return None


def _names_in(upstreams: Iterable[Upstream]) -> set[str]:
    names = set()
    for upstream in upstreams:
        for variant in (upstream, *upstream.variants.values()):
            options = variant.policy.rules.get("split_content", ON).options
            names.add(options.get("tokenizer", "words"))
    return names - {"words", "upstream"}


def _tokenize(tokenizer: Any, text: str) -> list[bytes]:
    encoding = tokenizer.encode(text, add_special_tokens=False, padding=None, truncation=None)
    decoder = tokenizer.decode_stream()
    pieces = [decoder.step(token) for token in encoding.ids]
    return [piece.encode() for piece in pieces if piece]


def _load_in_background(name: str) -> Future[Any]:
    """Unlike an executor's thread, this one does not keep the process alive if a download hangs."""
    result: Future[Any] = Future()
    threading.Thread(target=lambda: result.set_result(_load(name)), daemon=True).start()
    return result


def _load(name: str) -> Any:
    try:
        from tokenizers import Tokenizer

        if os.path.isfile(name):
            return Tokenizer.from_file(name).compile()
        return Tokenizer.from_pretrained(name).compile()
    except Exception as error:
        message = "cannot load the tokenizer %r, so large deltas are split into words: %s"
        log.warning(message, name, str(error)[:_MAX_ERROR_CHARS])
        return None
