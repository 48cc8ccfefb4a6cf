"""The recording format, which `docs/recordings.md` describes: JSON lines, one exchange to a file."""

import base64
import threading
import time
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import msgspec

from proxy.config.endpoint import SECRET_NAME
from proxy.core.mends.modes import mends_to_config
from proxy.core.model.failure import Failure
from proxy.core.model.upstream_call import Purpose
from proxy.core.rules.selection import rules_to_config
from proxy.core.session.observe import Observer, Report
from proxy.core.session.retry import Attempt
from proxy.core.text import jsonio
from proxy.core.text.jsonio import Json
from proxy.core.text.secrets import Secrets

VERSION_KEY = "ssefix_recording"
VERSION = 1
MAX_BYTES = 64 * 2**20

_RECORD_OVERHEAD = 100


class Recording(Observer):
    """Collects one exchange in memory. Request headers never enter it, and known keys are masked in the rest."""

    def __init__(
        self,
        report: Report,
        path: str,
        bridged: Json | None,
        keys: Iterable[str],
        max_bytes: int,
        save: Callable[["Recording", Report], None] | None,
    ) -> None:
        self._path, self._started, self._save = path, time.monotonic(), save
        self._secrets = Secrets(keys)
        self._limit = min(max_bytes, MAX_BYTES)
        self.size = 0
        self._is_preparing = False
        self._mends: tuple[str, ...] = ()
        started = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime())
        self._records: list[Json] = [
            {VERSION_KEY: VERSION, "request_id": report.id, "started": started}
        ]
        self._bridged = bridged
        self._encoding = (
            threading.Lock()
        )  # the recorder and the inspector each ask in a thread of their own
        self._encoded = b""
        self._is_finished = False

    def routed(self, attempt: Attempt, now: float) -> None:
        policy, stream, route = attempt.target.policy, attempt.stream, attempt.learnt.detour
        if bridged := self._bridged:
            self._bridged = None
            self._add("responses", now, stream.request.size, request=_without_keys(bridged))
        self._add(
            "upstream",
            now,
            stream.request.size,
            name=attempt.target.name,
            profile=policy.profile,
            api=policy.api,
            rules=rules_to_config(policy.rules),
            mends=mends_to_config(policy.mends),
            learnt_mends=attempt.learnt.mends,
            limits=msgspec.to_builtins(stream.limits),
            detour=route and route._asdict(),
            doubles_first_token=attempt.learnt.doubles_first_token,
            doubled_word=attempt.learnt.doubled_word,
            wants_usage=stream.request.wants_usage,
            seed=stream.seed,
            created=stream.created,
            drop=list(stream.request.dropped),
            request=_without_keys(stream.request.body),
        )

    def asked(self, attempt: Attempt, now: float) -> None:
        call = attempt.call
        is_same_step = (
            self._is_preparing and (call.purpose is Purpose.PROMPT) and attempt.mends == self._mends
        )
        if is_same_step and self._records[-1].get("kind") == "end":
            self._records.pop()  # only the path differs
        self._is_preparing, self._mends = (call.purpose is Purpose.PROMPT), attempt.mends
        if call.purpose is Purpose.PROMPT:
            return
        if call.body == attempt.stream.request.encode():
            self._add("ask", now, path=call.path or self._path)
        else:
            request = _without_keys(jsonio.read_exactly(call.body.decode()))
            self._add(
                "ask",
                now,
                len(call.body),
                path=call.path or self._path,
                request=request,
                mends=attempt.mends,
            )

    def replied(self, status: int, headers: Mapping[str, str], now: float) -> None:
        if not self._is_preparing:
            kept = [
                [name, value] for name, value in headers.items() if not SECRET_NAME.search(name)
            ]
            self._add("reply", now, status=status, headers=kept)

    def received(self, data: bytes, now: float) -> None:
        if not self._is_preparing:
            self._add("body", now, len(data), data=data)

    def reply_ended(self, failure: Failure | None, now: float) -> None:
        members = ("message", "code", "status", "type", "members", "broke_off", "unavailable")
        self._add(
            "end", now, failure=failure and {name: getattr(failure, name) for name in members}
        )

    def tokenized(self, tokens: list[bytes] | None, now: float) -> None:
        self._add("tokens", now, 4 * len(tokens or ()), lengths=list(map(len, tokens or ())))

    def finished(self, report: Report) -> None:
        self._is_finished = True
        if self._save:
            self._save(self, report)

    def masked(self, text: str) -> str:
        return self._secrets.mask(text.encode(errors="replace")).decode(errors="replace")

    def encode(self) -> bytes:
        with self._encoding:
            if not self._is_finished:
                return self._encode(self._records.copy())
            self._encoded = self._encoded or self._encode(self._records)
            return self._encoded

    def _encode(self, records: list[Json]) -> bytes:
        # Masked as a whole, since a key may lie across two reads.
        whole = self._secrets.mask(b"".join(record.get("data", b"") for record in records))
        lines, at = [], 0
        for record in records:
            if "data" in record:
                end = at + len(record["data"])
                record, at = {"t": record["t"], "kind": "body", **_spelled(whole[at:end])}, end
            lines.append(self._secrets.mask(jsonio.write(record, self.size)))
        return b"\n".join([*lines, b""])

    def _add(self, kind: str, now: float, size: int = 0, **members: Any) -> None:
        if self.size > self._limit:
            return
        self.size += size + _RECORD_OVERHEAD
        moment = round(now - self._started, 4)
        self._records.append(
            {"t": moment, "kind": kind, **members}
            if self.size <= self._limit
            else {"t": moment, "kind": "full"}
        )


def body_bytes(record: Json) -> bytes:
    return (
        base64.b64decode(record["base64"]) if "base64" in record else str(record["text"]).encode()
    )


def _spelled(data: bytes) -> Json:
    try:
        return {"text": data.decode()}
    except UnicodeDecodeError:
        return {"base64": base64.b64encode(data).decode()}


def _without_keys(body: Json) -> Json:
    return {
        key: "***" if isinstance(value, str) and SECRET_NAME.search(key) else value
        for key, value in body.items()
    }
