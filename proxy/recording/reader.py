"""Reads a file that `serve --record` wrote."""

import re
from collections.abc import Iterator
from dataclasses import replace

from proxy.config import checking
from proxy.config.checking import ConfigError
from proxy.config.loading import mend_choices, rule_choices
from proxy.config.schema import UpstreamTable
from proxy.core.clients.responses.request import ResponsesRequest
from proxy.core.decode import errors
from proxy.core.model.failure import Failure
from proxy.core.model.learnt import Detour, Learnt
from proxy.core.model.limits import Limits
from proxy.core.model.request import ChatRequest
from proxy.core.servers.policy import Policy
from proxy.core.text import jsonio
from proxy.core.text.jsonio import Json
from proxy.recording import format as recording
from proxy.recording.exchange import NOT_RECORDED, Capture, Exchange

_HEAD_CHARS = 4096
_NO_RECORD = re.compile(r"(?!\s*[{\[])")  # a fence or a remark, in a bug report


def is_recording(text: str) -> bool:
    return f'"{recording.VERSION_KEY}"' in text[:_HEAD_CHARS]


def read_recording(text: str) -> Exchange:
    exchange: Exchange | None = None
    bridged: ResponsesRequest | None = None
    is_open = False  # the latest reply has not ended
    for number, line in enumerate(_lines(text), 1):
        if _NO_RECORD.match(line):
            continue
        try:
            record = jsonio.read_exactly(line)
            if recording.VERSION_KEY in record:
                _check_version(record[recording.VERSION_KEY])
            elif record["kind"] == "responses":
                bridged = ResponsesRequest(record["request"])
            elif (
                record["kind"] == "upstream"
            ):  # with a fallback there are several, and the last one answered
                exchange, is_open = _exchange(record), False
                exchange.bridged = bridged
            elif exchange is not None:
                is_open = _add(exchange, record, is_open)
        except (ValueError, KeyError, TypeError, IndexError, AttributeError, Failure):
            raise ConfigError(f"line {number} of the recording is damaged") from None
    if exchange is None or not exchange.replies:
        raise ConfigError("the recording holds no reply")
    if is_open:  # such a reply either reached its own end marker, or was left by the client or cut at the size limit
        exchange.replies[-1].failure = Failure(
            "the recording ends here", NOT_RECORDED, broke_off=True
        )
    return exchange


def _lines(text: str) -> Iterator[str]:
    """Not by a pattern, which would keep all other threads waiting while it goes over a large recording."""
    for line in text.split("\n"):
        yield from line.rstrip("\r").split("\r")


def _check_version(version: object) -> None:
    if version != recording.VERSION:
        raise ConfigError(
            f"the recording has format {version!r}, and this ssefix reads format {recording.VERSION}"
        )


def _exchange(record: Json) -> Exchange:
    table = checking.struct(
        UpstreamTable, {"url": "", "profile": record["profile"], "api": record["api"]}, "recording"
    )
    mends = mend_choices(
        record.get("mends", False), "recording.mends"
    )  # the first release had none
    policy = Policy(
        table.profile, table.api, rule_choices(record["rules"], "recording.rules"), mends
    )
    learnt = Learnt(
        detour=Detour(**record["detour"]) if record["detour"] else None,
        doubles_first_token=record.get("doubles_first_token"),
        doubled_word=record.get("doubled_word", ""),
        mends={name: tuple(details) for name, details in record.get("learnt_mends", {}).items()},
    )
    limits = checking.struct(Limits, record["limits"], "recording.limits")
    request = ChatRequest(record["request"], dropped=record["drop"])
    request.wants_usage |= bool(record.get("wants_usage"))
    return Exchange(request, [], policy, learnt, limits, record["seed"], record["created"])


def _add(exchange: Exchange, record: Json, is_open: bool) -> bool:
    kind, replies = record["kind"], exchange.replies
    if kind == "tokens":
        exchange.token_lengths.append(list(map(int, record["lengths"])))
        return is_open
    if kind == "ask":
        if not replies:  # which remembered mends may run ahead differs from release to release
            exchange.learnt = replace(exchange.learnt, trusted_mends=tuple(record.get("mends", ())))
        replies.append(Capture())
    elif kind == "reply":
        replies[-1].status = int(record["status"])
        replies[-1].server = next(
            (value for name, value in record["headers"] if name.lower() == "server"), ""
        )
    elif kind == "body":
        replies[-1].reads.append((float(record["t"]), recording.body_bytes(record)))
    elif kind == "end":
        if not is_open:  # the attempt failed at /apply-template
            replies.append(Capture())
        reply = replies[-1]
        reply.failure = Failure(**record["failure"]) if record["failure"] else None
        if reply.status and not reply.is_answer:
            reply.failure, reply.reads = (
                reply.failure or errors.from_response(reply.status, reply.body),
                [],
            )
    return bool(kind != "end")
