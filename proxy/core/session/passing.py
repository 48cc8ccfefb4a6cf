"""A reply that goes to the client as it is, but for the upstream's keys."""

from collections.abc import Callable

from proxy.core.session.attempts import BufferedReply
from proxy.core.session.events import Respond
from proxy.core.text.secrets import Secrets


def may_quote_key(reply: BufferedReply, secrets: Secrets) -> bool:
    """Such a reply is read whole, since a key that lies across two reads could not be masked."""
    return reply.is_error and bool(secrets)


def may_be_error(reply: BufferedReply) -> bool:
    """A stream is passed on at its first byte. An error, or a JSON object, is first read whole."""
    return reply.is_error or reply.body.lstrip().startswith(b"{")


def mask_for(reply: BufferedReply, secrets: Secrets) -> Callable[[bytes], bytes]:
    if reply.status >= 300:
        return secrets.mask
    return secrets.mask_errors


def head_after_screening(reply: BufferedReply) -> Respond:
    """The driver has undone any content encoding, so the reply's own labels would be wrong."""
    if "content-encoding" in reply.headers:
        return Respond(reply.status, reply.content_type)
    return Respond(reply.status)
