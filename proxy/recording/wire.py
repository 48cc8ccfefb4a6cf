"""A recording as it happened, with no replay: each attempt, and what the client was sent."""

from dataclasses import dataclass, field

from proxy.core.clients import BRIDGED_APIS
from proxy.core.clients.base import ClientApi
from proxy.core.model.failure import Failure
from proxy.core.text.jsonio import Json
from proxy.recording.exchange import Capture
from proxy.recording.format import body_bytes
from proxy.recording.reader import for_each_record

_PROMPT_PATH = "/apply-template"


@dataclass
class RecordedAttempt:
    """One call to an upstream, and its reply."""

    upstream: str
    path: str
    time: float
    unmended: Json | None = None  # the chat request after the config; None on the server's route
    request: Json | None = None  # as it was sent
    mends: dict[str, str] = field(default_factory=dict)  # each with its source
    has_learnt_route: bool = False
    reply: Capture = field(default_factory=Capture)


class Wire:
    """Both sides of one request."""

    def __init__(self, recording: str) -> None:
        self.api: ClientApi | None = None  # None for chat
        self.request: Json | None = None  # the client's
        self.attempts: list[RecordedAttempt] = []
        self.response = Capture()
        self.is_partial = False  # the recording reached its limit
        self._upstream: Json = {}
        self._is_in_reply = False
        for_each_record(recording, self._add)

    def _add(self, record: Json) -> None:
        match record.get("kind"):
            case "client":
                self.request = record["request"]
            case kind if kind in BRIDGED_APIS:
                self.api = BRIDGED_APIS[record["kind"]]
                self.request = self.request or record["request"]
            case "own_route":
                self.attempts.append(_attempt_at_own_route(record))
            case "upstream":
                self._upstream = record
                self.request = self.request or record["request"]
                self._is_in_reply = False
            case "ask":
                self._begin_attempt(record)
            case "reply":
                self.attempts[-1].reply.status = record["status"]
            case "body":
                self.attempts[-1].reply.reads.append((record["t"], body_bytes(record)))
            case "end":
                self._end_attempt(record)
            case "response":
                self.response.status = record["status"]
            case "sent":
                self.response.reads.append((record["t"], body_bytes(record)))
            case "full" | "client_full":
                self.is_partial = True

    def _begin_attempt(self, record: Json) -> None:
        upstream = self._upstream
        attempt = RecordedAttempt(
            upstream["name"],
            record["path"],
            record["t"],
            unmended=upstream["request"],
            request=record.get("request", upstream["request"]),
            mends=record.get("mends_from", {}),
            has_learnt_route=bool(upstream["detour"]),
        )
        self.attempts.append(attempt)
        self._is_in_reply = True

    def _end_attempt(self, record: Json) -> None:
        if not self._is_in_reply:  # of a call for the prompt, only a failure is recorded
            self._begin_attempt({"path": _PROMPT_PATH, "t": record["t"]})
        self._is_in_reply = False
        if record["failure"]:
            self.attempts[-1].reply.failure = Failure(**record["failure"])


def _attempt_at_own_route(record: Json) -> RecordedAttempt:
    said = record.get("said", "")
    reply = Capture(record.get("status"), reads=[(record["t"], said.encode(errors="replace"))])
    return RecordedAttempt(record["name"], record["path"], record["t"], reply=reply)
