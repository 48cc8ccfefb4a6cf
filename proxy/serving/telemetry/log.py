"""One line per event, as text or JSON. No value breaks its line; keys and prompts never enter."""

import json
import logging
import re
import sys
import time
import traceback
from typing import Any

from proxy.core.model.failure import Failure
from proxy.core.servers.target import Target
from proxy.core.session.observer import Observer
from proxy.core.session.report import Report
from proxy.core.text.printable import printable

log = logging.getLogger("ssefix")

_PLAIN = re.compile(r"[\w./:@,=+-]+", re.ASCII)
_MAX_NAME_CHARS = 200
_MAX_ERROR_CHARS = 400
# uvicorn's remarks on a cut reply that is passed on as cut, and on an ignored `Upgrade` header.
_EXPECTED_REMARKS = (
    "ASGI callable returned without",
    "Unsupported upgrade request",
    "No supported WebSocket library",
)


class LogLine:
    """A message with fields. As a string it has them all, so any handler shows them."""

    def __init__(self, message: str, **fields: Any) -> None:
        self.message = message
        self.fields = fields

    def __str__(self) -> str:
        return printable(self.message + _as_pairs(self.fields))


class RequestLog(Observer):
    """Writes one request's lines to the log."""

    def __init__(self, request_id: str, failure_level: int = logging.WARNING) -> None:
        self._id = request_id
        self._failure_level = failure_level

    def fell_back(self, failed: Target, fallback: Target, failure: Failure) -> None:
        cause = failure.message
        if failure.quotes:
            cause = f"{failed} answered {failure.status}"
        log.warning(LogLine(f"{cause}; asking its fallback {fallback.name!r}", id=self._id))

    def advised(self, advice: str) -> None:
        log.warning(LogLine(advice))

    def finished(self, report: Report) -> None:
        first_token_ms = None
        if report.first_token_seconds is not None:
            first_token_ms = round(report.first_token_seconds * 1000)
        ended = report.ended or time.monotonic()
        line = LogLine(
            "request",
            id=report.id,
            method=report.method,
            path=report.path[:_MAX_NAME_CHARS],
            upstream=report.upstream,
            model=report.model[:_MAX_NAME_CHARS],
            profile=report.profile,
            api=report.api,
            status=report.status,
            first_token_ms=first_token_ms,
            total_ms=round((ended - report.started) * 1000),
            outcome=report.outcome,
            finish=report.finish[:_MAX_NAME_CHARS],
            condition=report.condition.value,
            prompt_tokens=report.usage.prompt or None,
            cached_tokens=report.usage.cached or None,
            completion_tokens=report.usage.completion or None,
            repairs=dict(report.repairs),
            mends=list(report.mends),
            mends_from={name: source.value for name, source in report.mends.items()},
            hints=[hint.name for hint in report.hints],
            unrepaired=report.is_unrepaired or None,
            error=report.error[:_MAX_ERROR_CHARS],
        )
        log.log(self._failure_level if report.error else logging.INFO, line)


def configure(log_format: str) -> None:
    """For a process that is ssefix's own."""
    handler = _handler(log_format)
    handler.addFilter(_is_unexpected)
    logging.basicConfig(level=logging.WARNING, handlers=[handler], force=True)
    log.setLevel(logging.INFO)
    # No line shows these, and finding them out takes time.
    logging.logThreads = False
    logging.logProcesses = False
    logging.logMultiprocessing = False


def configure_unless_handled(log_format: str) -> None:
    """For a process that is another program's. Its own set-up of logging comes first."""
    if not log.hasHandlers():
        log.addHandler(_handler(log_format))
        log.setLevel(log.level or logging.INFO)
        log.propagate = False


def silence() -> None:
    """For commands that run a proxy of their own, and report on it themselves."""
    configure("text")
    log.setLevel(logging.ERROR)


def _handler(log_format: str) -> logging.Handler:
    handler = logging.StreamHandler(sys.stderr)
    handler.setFormatter(_JsonLines() if log_format == "json" else _TextLines())
    return handler


def _is_unexpected(record: logging.LogRecord) -> bool:
    return not (isinstance(record.msg, str) and record.msg.startswith(_EXPECTED_REMARKS))


class _JsonLines(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        line = _line_of(record)
        head = {"time": _time(record), "level": record.levelname.lower(), "message": line.message}
        return json.dumps(head | _present(line.fields))


class _TextLines(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return f"{_time(record)} {record.levelname.lower()} {_line_of(record)}"


def _line_of(record: logging.LogRecord) -> LogLine:
    if isinstance(record.msg, LogLine):
        return record.msg
    line = LogLine(record.getMessage())
    if record.exc_info and record.exc_info[0]:
        # Without the exception's own text, which may quote a prompt.
        kind, _, stack = record.exc_info
        line.fields["exception"] = kind.__name__
        line.fields["traceback"] = "".join(traceback.format_tb(stack))
    return line


def _time(record: logging.LogRecord) -> str:
    seconds = time.strftime("%Y-%m-%dT%H:%M:%S", time.gmtime(record.created))
    return f"{seconds}.{int(record.msecs):03d}Z"


def _present(fields: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in fields.items() if value not in (None, "", {}, [])}


def _as_pairs(fields: dict[str, Any]) -> str:
    return "".join(f" {key}={_as_word(value)}" for key, value in _present(fields).items())


def _as_word(value: Any) -> str:
    if isinstance(value, int):
        return str(value).lower()
    if isinstance(value, list):
        return ",".join(value)
    text = str(value)
    if isinstance(value, dict):
        text = ",".join(f"{key}:{count}" for key, count in value.items())
    if _PLAIN.fullmatch(text):
        return text
    return json.dumps(text, ensure_ascii=False)
