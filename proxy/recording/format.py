"""The recording format, which `docs/recordings.md` describes: JSON lines, one exchange a file."""

import base64
import heapq
import io
import itertools
import threading
import time
from collections.abc import Callable, Mapping
from typing import Any

import msgspec

from proxy.config.endpoint import SECRET_NAME
from proxy.core.clients.base import ClientRequest
from proxy.core.mends.mended import MendSources
from proxy.core.mends.modes import mends_to_config
from proxy.core.model.failure import Failure
from proxy.core.model.request import parse_body
from proxy.core.model.upstream_call import Purpose
from proxy.core.rules.selection import rules_to_config
from proxy.core.session.attempts import Attempt, ChatAttempt
from proxy.core.session.observer import Observer
from proxy.core.session.report import Report
from proxy.core.text import jsonio
from proxy.core.text.jsonio import Json
from proxy.recording.masking import KeyMask, RequestKeys

VERSION_KEY = "ssefix_recording"
VERSION = 1
MAX_BYTES = 64 * 2**20

_RECORD_OVERHEAD = 100
_MAX_REFUSAL_BYTES = 2**14
_BYTES_PER_TOKEN_LENGTH = 4
_FAILURE_MEMBERS = ("message", "code", "status", "type", "members", "broke_off", "unavailable")


class _Side:
    """The records of one side of the proxy, up to a size."""

    def __init__(self, limit: int, last_kind: str) -> None:
        """A record of `last_kind` marks the place at which the limit was reached."""
        self.records: list[Json] = []
        self._size = 0
        self._limit = limit
        self._last_kind = last_kind
        self._started = time.monotonic()

    @property
    def size(self) -> int:
        return min(self._size, self._limit)

    def add(self, kind: str, now: float, size: int = 0, **members: Any) -> None:
        if self._size > self._limit:
            return
        self._size += size + _RECORD_OVERHEAD
        moment = round(now - self._started, 4)
        if self._size > self._limit:
            self.records.append({"t": moment, "kind": self._last_kind})
        else:
            self.records.append({"t": moment, "kind": kind, **members})


class Recording(Observer):
    """Collects one request's attempts in memory, and what its client was sent.

    The request's headers never enter it. Keys in the rest are masked when it is encoded.
    """

    def __init__(
        self,
        request_id: str,
        request: ClientRequest,
        mask: KeyMask,
        max_bytes: int,
        save: Callable[["Recording", Report], None] | None,
    ) -> None:
        self._request = request
        self._mask = mask
        self._save = save
        started = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime())
        self._head = {VERSION_KEY: VERSION, "request_id": request_id, "started": started}
        limit = min(max_bytes, MAX_BYTES)
        self._upstream = _Side(limit, "full")
        self._client = _Side(limit // 2, "client_full")
        self._has_chat = False
        self._purpose: Purpose | None = None  # of the latest attempt
        self._mends: MendSources = {}  # of the latest chat attempt
        self._own_route: Json = {}  # the record of the latest attempt at the server's own route
        self._is_finished = False
        self._encoded = b""
        self._encoding = threading.Lock()  # the recorder and the inspector each have a thread

    @property
    def size(self) -> int:
        return self._upstream.size + self._client.size

    @property
    def is_empty(self) -> bool:
        """So it stays if the server's own route answers."""
        return not self._has_chat

    def forwarded(self, attempt: Attempt, now: float) -> None:
        self._purpose = Purpose.FORWARD
        self._upstream.add("own_route", now, name=attempt.target.name, path=attempt.call.path)
        self._own_route = self._upstream.records[-1]

    def routed(self, attempt: ChatAttempt, now: float) -> None:
        policy = attempt.target.policy
        stream = attempt.stream
        learnt = attempt.learnt
        if not self._has_chat:
            self._add_clients_request(attempt, now)
        self._has_chat = True
        self._upstream.add(
            "upstream",
            now,
            stream.request.size,
            name=attempt.target.name,
            profile=policy.profile,
            api=policy.api,
            rules=rules_to_config(policy.rules),
            mends=mends_to_config(policy.mends),
            learnt_mends=learnt.mends,
            limits=msgspec.to_builtins(stream.limits),
            detour=learnt.detour._asdict() if learnt.detour else None,
            doubles_first_token=learnt.doubles_first_token,
            doubled_word=learnt.doubled_word,
            wants_usage=stream.request.wants_usage,
            seed=stream.seed,
            created=stream.created,
            drop=list(stream.request.dropped),
            request=stream.request.body,
        )

    def _add_clients_request(self, attempt: ChatAttempt, now: float) -> None:
        """In each form that no other record has."""
        chat = attempt.translation.chat
        original = attempt.translation.original
        as_sent = chat.body
        if original:
            self._upstream.add(self._request.api.name, now, chat.size, request=original)
            as_sent = parse_body(self._request.body, self._request.limits)
        if as_sent != (original or attempt.stream.request.body):
            self._client.add("client", now, len(self._request.body), request=as_sent)

    def asked(self, attempt: ChatAttempt, now: float) -> None:
        call = attempt.call
        asks_for_prompt_again = call.purpose is Purpose.PROMPT and self._purpose is Purpose.PROMPT
        differs_only_in_path = asks_for_prompt_again and attempt.mends == self._mends
        if differs_only_in_path and self._upstream.records[-1]["kind"] == "end":
            self._upstream.records.pop()
        self._purpose = call.purpose
        self._mends = attempt.mends
        if call.purpose is Purpose.PROMPT:  # of such a call, only a failure is recorded
            return

        path = call.path or self._request.chat_path
        if call.body == attempt.stream.request.encode():
            self._upstream.add("ask", now, path=path)
            return
        request = jsonio.read_exactly(call.body.decode())
        self._upstream.add(
            "ask",
            now,
            len(call.body),
            path=path,
            request=request,
            mends=list(attempt.mends),
            mends_from=dict(attempt.mends),
        )

    def replied(self, status: int, headers: Mapping[str, str], now: float) -> None:
        if self._purpose is Purpose.ANSWER:
            kept = [header for header in headers.items() if not SECRET_NAME.search(header[0])]
            self._upstream.add("reply", now, status=status, headers=kept)
        elif self._purpose is Purpose.FORWARD:
            self._own_route.setdefault("status", status)

    def received(self, data: bytes, now: float) -> None:
        if self._purpose is Purpose.ANSWER:
            self._upstream.add("body", now, len(data), data=data)
        elif self._purpose is Purpose.FORWARD and "said" not in self._own_route:
            self._own_route["said"] = data[:_MAX_REFUSAL_BYTES].decode(errors="replace")

    def reply_ended(self, failure: Failure | None, now: float) -> None:
        if self.is_empty:
            if failure:
                self._own_route.setdefault("said", failure.message)
            return
        members = None
        if failure:
            members = {name: getattr(failure, name) for name in _FAILURE_MEMBERS}
        self._upstream.add("end", now, failure=members)

    def tokenized(self, tokens: list[bytes] | None, now: float) -> None:
        lengths = [len(token) for token in tokens or ()]
        self._upstream.add("tokens", now, _BYTES_PER_TOKEN_LENGTH * len(lengths), lengths=lengths)

    def responded(self, status: int, now: float) -> None:
        if self._has_chat:
            self._client.add("response", now, status=status)

    def wrote(self, data: bytes, now: float) -> None:
        if self._has_chat:
            self._client.add("sent", now, len(data), data=data)

    def finished(self, report: Report) -> None:
        self._is_finished = True
        if self._save and not self.is_empty:
            self._save(self, report)

    def masked(self, error: str) -> str:
        return self._mask.in_error(error.encode(errors="replace")).decode(errors="replace")

    def encode(self) -> bytes:
        with self._encoding:
            if not self._is_finished:
                return self._encode()
            if not self._encoded:
                self._encoded = self._encode()
            return self._encoded

    def _encode(self) -> bytes:
        sides = [list(map(dict, side.records.copy())) for side in (self._upstream, self._client)]
        keys = RequestKeys()
        for record in itertools.chain(*sides):
            if "request" in record:
                record["request"] = keys.removed_from(record["request"])
        mask = self._mask.with_keys(keys.found)
        for records in sides:
            _mask_bodies(records, mask)

        lines = [mask.in_text(jsonio.write(self._head))]
        for record in heapq.merge(*sides, key=lambda record: record["t"]):
            line = jsonio.write(record, self.size)
            may_quote_key = record["kind"] in ("own_route", "reply", "end")
            lines.append(mask.in_error(line) if may_quote_key else mask.in_text(line))
        return b"\n".join([*lines, b""])


def _mask_bodies(records: list[Json], mask: KeyMask) -> None:
    """Each body as a whole, since a key may lie across two reads."""
    status = 0
    reads: list[Json] = []
    for record in records:
        if "status" in record:
            _mask_body(reads, status, mask)
            status = record["status"]
            reads = []
        elif "data" in record:
            reads.append(record)
    _mask_body(reads, status, mask)


def _mask_body(reads: list[Json], status: int, mask: KeyMask) -> None:
    masked = io.BytesIO(mask.in_body(b"".join(read["data"] for read in reads), status))
    for read in reads:
        length = len(read.pop("data"))
        read.update(_body_members(masked.read(length)))


def body_bytes(record: Json) -> bytes:
    if "base64" in record:
        return base64.b64decode(record["base64"])
    return str(record["text"]).encode()


def _body_members(data: bytes) -> Json:
    try:
        return {"text": data.decode()}
    except UnicodeDecodeError:
        return {"base64": base64.b64encode(data).decode()}
