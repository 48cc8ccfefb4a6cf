"""Undoes a body's content-encoding in bounded pieces: a small body cannot become a huge buffer."""

import zlib
from collections.abc import Iterator

_PIECE_BYTES = 2**16
_GZIP_OR_ZLIB = zlib.MAX_WBITS | 32  # told apart by their headers
_HEADERLESS = -zlib.MAX_WBITS
_METHOD_BITS = 0x0F  # of a zlib header's first byte


class Inflater:
    """Raises ValueError for an encoding that it does not know, and for damaged data."""

    def __init__(self, encoding: str) -> None:
        if encoding not in ("gzip", "x-gzip", "deflate"):
            raise ValueError(f"content-encoding {encoding[:40]!r} is not supported")
        self._may_be_headerless = encoding == "deflate"
        self._zlib = zlib.decompressobj(_GZIP_OR_ZLIB)

    @classmethod
    def for_encoding(cls, header: str | None) -> "Inflater | None":
        encoding = (header or "").strip().lower()
        if encoding in ("", "identity"):
            return None
        return cls(encoding)

    def feed(self, data: bytes) -> Iterator[bytes]:
        if self._may_be_headerless and data:
            self._may_be_headerless = False
            if data[0] & _METHOD_BITS != zlib.DEFLATED:
                self._zlib = zlib.decompressobj(_HEADERLESS)
        while True:
            if self._zlib.eof and data:  # some servers send one gzip member per event
                self._zlib = zlib.decompressobj(_GZIP_OR_ZLIB)
            try:
                piece = self._zlib.decompress(data, _PIECE_BYTES)
            except zlib.error as error:
                raise ValueError(f"the compressed body is damaged ({error})") from None
            if self._zlib.eof:
                data = self._zlib.unused_data
            else:
                data = self._zlib.unconsumed_tail
            if piece:
                yield piece
            elif not data:
                return
