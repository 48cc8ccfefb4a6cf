"""A request and its replies, as `replay` takes them."""

from dataclasses import dataclass, field
from typing import NamedTuple

from proxy.core.clients.base import ClientApi
from proxy.core.model.failure import Failure
from proxy.core.model.learnt import Learnt
from proxy.core.model.limits import Limits
from proxy.core.model.request import ChatRequest
from proxy.core.servers.policy import Policy
from proxy.core.text.jsonio import Json
from proxy.recording.transcript import Reads, Transcript

NOT_RECORDED = "not_recorded"


@dataclass
class Capture:
    """One reply, with the times at which its bytes came."""

    status: int | None = None
    server: str = ""
    reads: Reads = field(default_factory=list)
    failure: Failure | None = None  # an error status, or what cut the body short
    content_type: str = ""
    seconds: float = 0  # from the request to the end of a reply that is no answer

    @property
    def body(self) -> bytes:
        return b"".join(data for _, data in self.reads)

    @property
    def is_answer(self) -> bool:
        return self.status is not None and self.status < 300


class BridgedRequest(NamedTuple):
    """What the client asked, in an API other than chat."""

    api: ClientApi
    body: Json


@dataclass
class Exchange:
    """A chat request, its replies, and all else that decided how they were repaired."""

    request: ChatRequest
    replies: list[Capture]  # more than one if the upstream was asked again
    policy: Policy = field(default_factory=Policy)
    learnt: Learnt = field(default_factory=Learnt)
    limits: Limits = field(default_factory=Limits)
    seed: str = "replay"
    created: int = 0
    # In bytes, for each large delta that a tokenizer cut.
    token_lengths: list[list[int]] = field(default_factory=list)
    has_times: bool = True
    bridged: BridgedRequest | None = None  # which `request` stands for

    @property
    def first_answer(self) -> int:
        """The position of the first reply that was no refusal, if there is one."""
        for position, reply in enumerate(self.replies):
            if reply.is_answer:
                return position
        return 0

    def as_received(self, position: int = 0) -> Transcript:
        reply = self.replies[position]
        return Transcript.of(reply.reads, self.request, reply.failure)
