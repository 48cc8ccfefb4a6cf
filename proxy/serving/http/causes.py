"""Says why a connection failed, in words that hold no URL and so no key."""

import errno
import os
import socket
import ssl

import httpx


class Disconnected(ConnectionError):
    """The server closed the connection before any of a response."""


class NotHttp(ConnectionError):
    """The server sent something, and it was no response."""


_NO_ANSWER = "it closed the connection without an answer"
_CAUSES: dict[type[BaseException], str] = {
    ssl.SSLCertVerificationError: (
        "its TLS certificate is not trusted (SSL_CERT_FILE names a private CA)"
    ),
    ssl.SSLError: "the TLS handshake failed (does it speak plain http?)",
    socket.gaierror: "its host name is not known",
    Disconnected: _NO_ANSWER,
    NotHttp: "its answer is not HTTP",
    httpx.RemoteProtocolError: f"{_NO_ANSWER}, or its answer is not HTTP",
}


def cause_of(error: BaseException) -> str:
    """Goes by the first error in the chain of causes that tells something."""
    link: BaseException | None = error
    while link:
        cause = _own_cause(link)
        if cause:
            return cause
        if isinstance(link, BaseExceptionGroup):  # one for each address of the host
            link = link.exceptions[0]
        else:
            link = link.__cause__ or link.__context__
    if isinstance(error, httpx.ConnectError):
        return "the connection failed"
    return type(error).__name__


def _own_cause(error: BaseException) -> str:
    for kind, cause in _CAUSES.items():
        if isinstance(error, kind):
            return cause
    if isinstance(error, httpx.ProxyError):
        return f"the proxy answered {error}"
    if not isinstance(error, OSError):
        return ""
    if error.errno:
        return os.strerror(error.errno).lower()
    # The errors of several addresses are joined into one text.
    if f"[Errno {errno.ECONNREFUSED}]" in str(error):
        return os.strerror(errno.ECONNREFUSED).lower()
    return ""
