"""Writes a request to an upstream as HTTP/1.1 bytes, and knows how far it has come."""

import h11

_METHODS_WITH_A_BODY = ("POST", "PUT", "PATCH")


class RequestWriter:
    """One request. Its methods raise `h11.LocalProtocolError` rather than break the framing."""

    def __init__(self, method: str) -> None:
        self.method = method
        self._h11 = h11.Connection(h11.CLIENT)
        self._has_body = False

    def head(self, target: bytes, headers: list[tuple[bytes, bytes]]) -> list[bytes]:
        return self._write(h11.Request(method=self.method, target=target, headers=headers))

    def body(self, data: bytes) -> list[bytes]:
        if data:
            self._has_body = True
        return self._write(h11.Data(data))

    def end(self) -> list[bytes]:
        return self._write(h11.EndOfMessage())

    def was_read_whole(self, status: int) -> bool:
        """Whether a server that answers with this status has surely read all of the request.

        A server that refuses a request, or expects no body with its method, may leave the body
        unread and take it for the next request.
        """
        if self._h11.our_state is not h11.DONE:
            return False
        if not self._has_body:
            return True
        return self.method in _METHODS_WITH_A_BODY and status < 300

    def _write(self, event: h11.Event) -> list[bytes]:
        parts = self._h11.send_with_data_passthrough(event)
        if parts is None:
            return []
        return parts
