"""Reads a file that `serve --record` wrote."""

from collections.abc import Callable, Iterator
from dataclasses import replace

from proxy.config import checking
from proxy.config.checking import ConfigError
from proxy.config.schema import UpstreamTable
from proxy.config.upstreams import read_mends, read_rules
from proxy.core.clients import BRIDGED_APIS
from proxy.core.decode import errors
from proxy.core.model.failure import Failure
from proxy.core.model.learnt import Detour, Learnt
from proxy.core.model.limits import Limits
from proxy.core.model.request import ChatRequest
from proxy.core.servers.policy import Policy
from proxy.core.text import jsonio
from proxy.core.text.jsonio import Json
from proxy.recording import format as recording
from proxy.recording.exchange import NOT_RECORDED, BridgedRequest, Capture, Exchange

_HEAD_CHARS = 4096
_OF_REPLIES = ("ask", "reply", "body", "end", "full")


def is_recording(text: str) -> bool:
    return f'"{recording.VERSION_KEY}"' in text[:_HEAD_CHARS]


def read_recording(text: str) -> Exchange:
    builder = _ExchangeBuilder()
    for_each_record(text, builder.add)
    return builder.finish()


def for_each_record(text: str, take: Callable[[Json], None]) -> None:
    for number, line in enumerate(_lines(text), 1):
        if not line.lstrip().startswith(("{", "[")):  # a fence or a remark, in a bug report
            continue
        try:
            take(jsonio.read_exactly(line))
        except (ValueError, KeyError, TypeError, IndexError, AttributeError, Failure):
            raise ConfigError(f"line {number} of the recording is damaged") from None


class _ExchangeBuilder:
    """Adds a recording's records up, one at a time."""

    def __init__(self) -> None:
        self._exchange: Exchange | None = None
        self._bridged: BridgedRequest | None = None
        self._is_in_reply = False
        self._asked_at = 0.0

    def add(self, record: Json) -> None:
        if recording.VERSION_KEY in record:
            _check_version(record[recording.VERSION_KEY])
        elif record["kind"] in BRIDGED_APIS:
            self._bridged = BridgedRequest(BRIDGED_APIS[record["kind"]], dict(record["request"]))
        elif record["kind"] == "upstream":  # with fallbacks there are several; the last answered
            self._exchange = replace(_exchange(record), bridged=self._bridged)
            self._is_in_reply = False
        elif self._exchange and record["kind"] == "tokens":
            self._exchange.token_lengths.append([int(length) for length in record["lengths"]])
        elif self._exchange and record["kind"] in _OF_REPLIES:
            self._add_to_replies(self._exchange, record)
            self._is_in_reply = record["kind"] != "end"

    def finish(self) -> Exchange:
        if self._exchange is None or not self._exchange.replies:
            raise ConfigError("the recording holds no reply")
        # Such a reply reached its own end marker, or its client left, or the recording was full.
        if self._is_in_reply:
            failure = Failure("the recording ends here", NOT_RECORDED, broke_off=True)
            self._exchange.replies[-1].failure = failure
        return self._exchange

    def _add_to_replies(self, exchange: Exchange, record: Json) -> None:
        replies = exchange.replies
        match record["kind"]:
            case "ask":
                # Which remembered mends may run ahead differs from release to release.
                if not replies:
                    mends = tuple(record.get("mends", ()))
                    exchange.learnt = replace(exchange.learnt, trusted_mends=mends)
                replies.append(Capture())
                self._asked_at = float(record.get("t", 0))
            case "reply":
                headers = {name.lower(): value for name, value in record["headers"]}
                replies[-1].status = int(record["status"])
                replies[-1].server = headers.get("server", "")
            case "body":
                replies[-1].reads.append((float(record["t"]), recording.body_bytes(record)))
            case "end":
                if self._is_in_reply:
                    replies[-1].seconds = float(record.get("t", 0)) - self._asked_at
                else:  # the attempt failed at /apply-template
                    replies.append(Capture())
                _end_reply(replies[-1], record["failure"])


def _lines(text: str) -> Iterator[str]:
    """Not by a pattern, which would keep other threads waiting while it goes over a large text."""
    for line in text.split("\n"):
        yield from line.rstrip("\r").split("\r")


def _check_version(version: object) -> None:
    if version != recording.VERSION:
        raise ConfigError(
            f"the recording has format {version!r}, and this ssefix reads format"
            f" {recording.VERSION}"
        )


def _exchange(record: Json) -> Exchange:
    request = ChatRequest(record["request"], dropped=record["drop"])
    if record.get("wants_usage"):
        request.wants_usage = True
    return Exchange(
        request,
        replies=[],
        policy=_policy(record),
        learnt=_learnt(record),
        limits=checking.struct(Limits, record["limits"], "recording.limits"),
        seed=record["seed"],
        created=record["created"],
    )


def _policy(record: Json) -> Policy:
    settings = {"url": "", "profile": record["profile"], "api": record["api"]}
    table = checking.struct(UpstreamTable, settings, "recording")
    rules = read_rules(record["rules"], "recording.rules")
    mends = read_mends(record.get("mends", False), "recording.mends")  # early ones have no key
    return Policy(table.profile, table.api, rules, mends)


def _learnt(record: Json) -> Learnt:
    mends = record.get("learnt_mends", {})
    return Learnt(
        detour=Detour(**record["detour"]) if record["detour"] else None,
        doubles_first_token=record.get("doubles_first_token"),
        doubled_word=record.get("doubled_word", ""),
        mends={name: tuple(details) for name, details in mends.items()},
    )


def _end_reply(reply: Capture, failure: Json | None) -> None:
    if failure:
        reply.failure = Failure(**failure)
    if reply.status and not reply.is_answer:
        reply.failure = reply.failure or errors.from_response(reply.status, reply.body)
        reply.reads = []
