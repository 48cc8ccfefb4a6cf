"""The framing of a Responses stream."""

from proxy.core.text import jsonio
from proxy.core.text.jsonio import Json


class EventBuffer:
    """Numbers the events, and holds them until they are sent.

    The items write to this and not to the encoder, since a cycle of references would keep the whole
    request in memory.
    """

    def __init__(self, is_streamed: bool) -> None:
        self.count = 0
        self.largest = 0  # about how many bytes an event may have
        self._is_streamed = is_streamed
        self._unsent: list[bytes] = []

    def emit(self, name: str, members: Json) -> None:
        if not self._is_streamed:
            return
        event = {"type": name, "sequence_number": self.count, **members}
        self._unsent.append(b"event: %b\ndata: " % name.encode())
        self._unsent.append(jsonio.write(event, self.largest))
        self._unsent.append(b"\n\n")
        self.count += 1

    def take(self, last: bytes = b"") -> bytes:
        unsent = self._unsent
        self._unsent = []
        return b"".join([*unsent, last])
