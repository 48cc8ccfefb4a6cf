"""Asks llama.cpp for the tokens of a text."""

from proxy.core.model.upstream_call import Purpose, UpstreamCall
from proxy.core.text import jsonio
from proxy.core.text.jsonio import as_list, as_object

MAX_REPLY_BYTES = 2**24


def tokenize_call(text: str, model: str) -> UpstreamCall:
    body = {"content": text, "with_pieces": True, "add_special": False, "model": model}
    return UpstreamCall("/tokenize", jsonio.write(body), Purpose.TOKENIZE)


def read_tokens(reply_body: bytes) -> list[bytes] | None:
    """None if the reply is of another form."""
    try:
        reply, _ = jsonio.read(reply_body)
        tokens = as_list(as_object(reply).get("tokens"))
        return [_bytes_of(token["piece"]) for token in tokens]
    except (ValueError, TypeError, KeyError):
        return None


def _bytes_of(piece: object) -> bytes:
    if isinstance(piece, str):
        return piece.encode()
    return bytes(as_list(piece))  # a token that is only part of a character
