"""What passes between the session and its planners: attempts, and what came of them."""

import enum
from collections.abc import Mapping
from dataclasses import dataclass, field

from proxy.core.clients.base import ClientRequest, Translation
from proxy.core.mends import MENDS
from proxy.core.mends.mended import Mended, MendSources
from proxy.core.model.chunk import Chunk
from proxy.core.model.failure import Ending
from proxy.core.model.learnt import Learnt
from proxy.core.model.request import ChatRequest
from proxy.core.model.server_kind import ServerKind
from proxy.core.model.stream_state import StreamState
from proxy.core.model.upstream_call import UpstreamCall
from proxy.core.rules import RULES
from proxy.core.rules.selection import ON, Selection, select_rules
from proxy.core.servers.profiles import Settings
from proxy.core.servers.target import Target


@dataclass(frozen=True)
class Attempt:
    """One call to an upstream."""

    target: Target
    call: UpstreamCall


@dataclass(frozen=True)
class ChatAttempt(Attempt):
    """An attempt whose reply is a chat answer, or leads to one."""

    translation: Translation
    stream: StreamState  # the same for all attempts at one upstream
    learnt: Learnt  # what was in force when this upstream took the request
    settings: Settings
    request: ChatRequest  # with its mends
    mended: Mended

    @property
    def mends(self) -> MendSources:
        return self.mended.applied

    @property
    def selection(self) -> Selection:
        """The rules for its reply: those of the settings, and those that its mends need."""
        needed = {MENDS[name].needs_rule for name in self.mends}
        missing = (needed & RULES.keys()) - self.settings.selection.keys()
        if not missing:
            return self.settings.selection
        return select_rules({**dict.fromkeys(missing, ON), **self.settings.rules})


@dataclass
class BufferedReply:
    """A reply's head, and as much of its body as has been kept."""

    status: int = 0
    headers: Mapping[str, str] = field(default_factory=dict)
    body: bytearray = field(default_factory=bytearray)

    @property
    def is_error(self) -> bool:
        return self.status >= 400

    @property
    def has_begun(self) -> bool:
        """Whether it has told anything. A 200 alone does not."""
        return self.is_error or bool(self.body)

    @property
    def content_type(self) -> str:
        return self.headers.get("content-type", "text/plain")

    @property
    def is_event_stream(self) -> bool:
        return self.status < 300 and self.content_type.startswith("text/event-stream")

    @property
    def server_header(self) -> str:
        return self.headers.get("server", "")


@dataclass(frozen=True)
class FirstChunk:
    """A reply's first chunk with a choice, which may show that another route is needed."""

    chunk: Chunk
    server: ServerKind
    is_ollama_form: bool


class Progress(enum.IntEnum):
    """How far an upstream has got. The further, the less can be tried again."""

    NONE = enum.auto()
    OPENED = enum.auto()  # a chunk has come out, so no other upstream can take over
    ANSWERING = enum.auto()  # the model has said something, so the request is not mended


@dataclass(frozen=True)
class Result:
    """How an attempt has gone."""

    ending: Ending
    first_chunk: FirstChunk | None
    progress: Progress
    seconds: float  # since it was asked


class OwnRoute(enum.Enum):
    """What the reply of a server's own route for a client API has shown."""

    WORKS = enum.auto()  # or it fails in a way that the bridge would not cure
    IS_LLAMACPPS = enum.auto()  # it answers, and llama.cpp's answers break clients
    REFUSES = enum.auto()
    SEEMS_MISSING = enum.auto()  # by words that the request itself may have brought on
    IS_MISSING = enum.auto()


@dataclass(frozen=True)
class ChatSummary:
    """The chat attempts at the last upstream that was asked."""

    first: ChatAttempt
    last: ChatAttempt
    recognised: str | None  # the profile that `auto` has taken
    has_recovered: bool  # another route was asked, because the first gave or would give no text

    @property
    def model(self) -> str:
        """By the name that the server knows."""
        return self.last.stream.request.model


@dataclass(frozen=True)
class Summary:
    """What was tried for a request, to learn from and to give advice on."""

    request: ClientRequest
    target: Target
    own_route: OwnRoute | None  # None if it was not asked, or not judged
    chat: ChatSummary | None
