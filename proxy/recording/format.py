"""The recording format, which `docs/recordings.md` describes: JSON lines, one exchange a file."""

import base64
import threading
import time
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import msgspec

from proxy.config.endpoint import SECRET_NAME
from proxy.core.clients.base import ClientRequest
from proxy.core.mends.mended import MendSources
from proxy.core.mends.modes import mends_to_config
from proxy.core.model.failure import Failure
from proxy.core.model.upstream_call import Purpose
from proxy.core.rules.selection import rules_to_config
from proxy.core.session.attempts import ChatAttempt
from proxy.core.session.observer import Observer
from proxy.core.session.report import Report
from proxy.core.text import jsonio
from proxy.core.text.jsonio import Json
from proxy.core.text.secrets import Secrets

VERSION_KEY = "ssefix_recording"
VERSION = 1
MAX_BYTES = 64 * 2**20

_RECORD_OVERHEAD = 100
_BYTES_PER_TOKEN_LENGTH = 4
_FAILURE_MEMBERS = ("message", "code", "status", "type", "members", "broke_off", "unavailable")


class Recording(Observer):
    """Collects one request's chat attempts in memory.

    The request's headers never enter it, and known keys are masked in the rest.
    """

    def __init__(
        self,
        request_id: str,
        request: ClientRequest,
        keys: Iterable[str],
        max_bytes: int,
        save: Callable[["Recording", Report], None] | None,
    ) -> None:
        self.size = 0
        self._api_name = request.api.name
        self._chat_path = request.chat_path
        self._secrets = Secrets(keys)
        self._limit = min(max_bytes, MAX_BYTES)
        self._save = save
        self._started = time.monotonic()
        started = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime())
        self._records: list[Json] = [
            {VERSION_KEY: VERSION, "request_id": request_id, "started": started}
        ]
        self._purpose: Purpose | None = None  # of the latest chat attempt
        self._mends: MendSources = {}  # likewise
        self._is_finished = False
        self._encoded = b""
        self._encoding = threading.Lock()  # the recorder and the inspector each have a thread

    @property
    def is_empty(self) -> bool:
        """So it stays if the server's own route answers."""
        return self.size == 0

    def routed(self, attempt: ChatAttempt, now: float) -> None:
        policy = attempt.target.policy
        stream = attempt.stream
        learnt = attempt.learnt
        original = attempt.translation.original
        if original and self.is_empty:
            self._add(self._api_name, now, stream.request.size, request=_without_keys(original))
        self._add(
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
            request=_without_keys(stream.request.body),
        )

    def asked(self, attempt: ChatAttempt, now: float) -> None:
        call = attempt.call
        asks_for_prompt_again = call.purpose is Purpose.PROMPT and self._purpose is Purpose.PROMPT
        differs_only_in_path = asks_for_prompt_again and attempt.mends == self._mends
        if differs_only_in_path and self._records[-1].get("kind") == "end":
            self._records.pop()
        self._purpose = call.purpose
        self._mends = attempt.mends
        if call.purpose is Purpose.PROMPT:  # of such a call, only a failure is recorded
            return

        path = call.path or self._chat_path
        if call.body == attempt.stream.request.encode():
            self._add("ask", now, path=path)
            return
        request = _without_keys(jsonio.read_exactly(call.body.decode()))
        self._add(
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
            self._add("reply", now, status=status, headers=kept)

    def received(self, data: bytes, now: float) -> None:
        if self._purpose is Purpose.ANSWER:
            self._add("body", now, len(data), data=data)

    def reply_ended(self, failure: Failure | None, now: float) -> None:
        if self.is_empty:
            return
        members = None
        if failure:
            members = {name: getattr(failure, name) for name in _FAILURE_MEMBERS}
        self._add("end", now, failure=members)

    def tokenized(self, tokens: list[bytes] | None, now: float) -> None:
        lengths = [len(token) for token in tokens or ()]
        self._add("tokens", now, _BYTES_PER_TOKEN_LENGTH * len(lengths), lengths=lengths)

    def finished(self, report: Report) -> None:
        self._is_finished = True
        if self._save and not self.is_empty:
            self._save(self, report)

    def masked(self, text: str) -> str:
        return self._secrets.mask(text.encode(errors="replace")).decode(errors="replace")

    def encode(self) -> bytes:
        with self._encoding:
            if not self._is_finished:
                return self._encode(self._records.copy())
            if not self._encoded:
                self._encoded = self._encode(self._records)
            return self._encoded

    def _encode(self, records: list[Json]) -> bytes:
        # The bodies are masked as a whole, since a key may lie across two reads.
        bodies = self._secrets.mask(b"".join(record.get("data", b"") for record in records))
        lines = []
        start = 0
        for record in records:
            if "data" in record:
                end = start + len(record["data"])
                record = {"t": record["t"], "kind": "body", **_body_members(bodies[start:end])}
                start = end
            lines.append(self._secrets.mask(jsonio.write(record, self.size)))
        return b"\n".join([*lines, b""])

    def _add(self, kind: str, now: float, size: int = 0, **members: Any) -> None:
        if self.size > self._limit:
            return
        self.size += size + _RECORD_OVERHEAD
        moment = round(now - self._started, 4)
        if self.size > self._limit:
            self._records.append({"t": moment, "kind": "full"})
        else:
            self._records.append({"t": moment, "kind": kind, **members})


def body_bytes(record: Json) -> bytes:
    if "base64" in record:
        return base64.b64decode(record["base64"])
    return str(record["text"]).encode()


def _body_members(data: bytes) -> Json:
    try:
        return {"text": data.decode()}
    except UnicodeDecodeError:
        return {"base64": base64.b64encode(data).decode()}


def _without_keys(body: Json) -> Json:
    masked = dict(body)
    for name, value in body.items():
        if isinstance(value, str) and SECRET_NAME.search(name):
            masked[name] = "***"
    return masked
