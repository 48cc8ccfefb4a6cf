"""What a session tells its driver to do."""

from typing import NamedTuple, TypeAlias

from proxy.core.model.upstream_call import UpstreamCall


class Ask(NamedTuple):
    """Drop the present reply, and make this call."""

    upstream: str
    call: UpstreamCall


class Tokenize(NamedTuple):
    """Find the tokens of this text within `seconds`, and answer with `receive_tokens`."""

    text: str
    tokenizer: str  # "upstream", or the name of a tokenizer file
    model: str
    seconds: float


class Respond(NamedTuple):
    """Send the response's head, with the headers of the latest reply."""

    status: int
    content_type: str | None = None  # without one, the body is the reply's, and keeps its labels
    length: int | None = None


class Send(NamedTuple):
    """Send more of the response's body."""

    data: bytes


class Finish(NamedTuple):
    """Send the last bytes of the response's body."""

    data: bytes


class BreakOff(NamedTuple):
    """Break the client's connection, so that it sees the upstream's cut too."""


Event: TypeAlias = Ask | Tokenize | Respond | Send | Finish | BreakOff
