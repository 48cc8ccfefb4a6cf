"""The recording format, which `docs/recordings.md` describes: JSON lines, one exchange to a file."""

import base64
import time
from collections.abc import Iterable
from typing import Any

import msgspec

from proxy.config.endpoint import SECRET_NAME
from proxy.core import jsonio
from proxy.core.apis import Call
from proxy.core.failure import Failure
from proxy.core.jsonio import Json
from proxy.core.profiles import Policy
from proxy.core.repair import Detour
from proxy.core.stream import Stream

VERSION_KEY = "ssefix_recording"
VERSION = 1
MAX_BYTES = 64 * 2**20

_RECORD_OVERHEAD = 100
_SHORTEST_SECRET = 8  # masking a key such as "none" would damage the model's words


class Tape:
    """Collects one exchange in memory. Request headers never enter it, and known keys are masked in the rest."""

    def __init__(self, request_id: str, secrets: Iterable[str], max_bytes: int = MAX_BYTES) -> None:
        self._started = time.monotonic()
        self._secrets = [secret.encode() for secret in secrets if len(secret) >= _SHORTEST_SECRET]
        self._room = min(max_bytes, MAX_BYTES)
        started = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime())
        self._records: list[Json] = [{VERSION_KEY: VERSION, "request_id": request_id, "started": started}]

    def upstream(self, name: str, policy: Policy, detour: Detour | None, stream: Stream) -> None:
        request = _without_keys(stream.request.body)
        self._add(
            "upstream",
            len(stream.request.encode()),
            name=name,
            profile=policy.profile,
            api=policy.api,
            rules=dict(policy.rules),
            limits=msgspec.to_builtins(stream.limits),
            detour=detour and detour._asdict(),
            seed=stream.seed,
            created=stream.created,
            drop=list(stream.request.dropped),
            request=request,
        )

    def ask(self, path: str, call: Call, stream: Stream) -> None:
        if call.body == stream.request.encode():
            self._add("ask", 0, path=path)
        else:
            self._add("ask", len(call.body), path=path, request=_without_keys(jsonio.read_exactly(call.body.decode())))

    def reply(self, status: int, headers: Iterable[tuple[str, str]]) -> None:
        kept = [[name, value] for name, value in headers if not SECRET_NAME.search(name)]
        self._add("reply", 0, status=status, headers=kept)

    def body(self, data: bytes) -> None:
        self._add("body", len(data), data=data)

    def end(self, failure: Failure | None) -> None:
        members = ("message", "code", "status", "type", "broke_off", "unavailable")
        self._add("end", 0, failure=failure and {name: getattr(failure, name) for name in members})

    def encode(self) -> bytes:
        # Masked as a whole, since a key may lie across two reads.
        whole = self._masked(b"".join(record.get("data", b"") for record in self._records))
        lines, at = [], 0
        for record in self._records:
            if "data" in record:
                end = at + len(record["data"])
                record, at = {"t": record["t"], "kind": "body", **_spelled(whole[at:end])}, end
            lines.append(self._masked(jsonio.write(record)) + b"\n")
        return b"".join(lines)

    def _add(self, kind: str, size: int, **members: Any) -> None:
        if self._room < 0:
            return
        self._room -= size + _RECORD_OVERHEAD
        moment = round(time.monotonic() - self._started, 4)
        self._records.append(
            {"t": moment, "kind": kind, **members} if self._room >= 0 else {"t": moment, "kind": "full"}
        )

    def _masked(self, data: bytes) -> bytes:
        for secret in self._secrets:
            data = data.replace(secret, b"*" * len(secret))
        return data


def body_bytes(record: Json) -> bytes:
    return base64.b64decode(record["base64"]) if "base64" in record else str(record["text"]).encode()


def _spelled(data: bytes) -> Json:
    try:
        return {"text": data.decode()}
    except UnicodeDecodeError:
        return {"base64": base64.b64encode(data).decode()}


def _without_keys(body: Json) -> Json:
    return {key: "***" if isinstance(value, str) and SECRET_NAME.search(key) else value for key, value in body.items()}
