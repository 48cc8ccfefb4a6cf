"""One line per event, as text or JSON. No value can break its line, and keys and prompts never enter."""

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
_MAX_LOGGED_TEXT = 200
# uvicorn's remarks on a cut reply that is passed on as cut, and on an `Upgrade` header that is rightly ignored.
_EXPECTED = (
    "ASGI callable returned without",
    "Unsupported upgrade request",
    "No supported WebSocket library",
)


class RequestLog(Observer):
    def __init__(self, request_id: str) -> None:
        self._id = request_id

    def fell_back(self, failed: Target, fallback: Target, failure: Failure) -> None:
        cause = f"{failed} answered {failure.status}" if failure.quotes else failure.message
        log.warning(
            "%s; asking its fallback %r", cause, fallback.name, extra={"fields": {"id": self._id}}
        )

    def advised(self, advice: str) -> None:
        log.warning("%s", advice)

    def finished(self, report: Report) -> None:
        first_token = report.first_token_seconds
        fields = {
            "id": report.id,
            "method": report.method,
            "path": report.path[:_MAX_LOGGED_TEXT],
            "upstream": report.upstream,
            "model": report.model[:_MAX_LOGGED_TEXT],
            "profile": report.profile,
            "api": report.api,
            "status": report.status,
            "first_token_ms": None if first_token is None else round(first_token * 1000),
            "total_ms": round((time.monotonic() - report.started) * 1000),
            "outcome": report.outcome,
            "finish": report.finish[:_MAX_LOGGED_TEXT],
            "repairs": dict(report.repairs),
            "mends": list(report.mends),
            "hints": [hint.name for hint in report.hints],
            "unrepaired": report.is_unrepaired or None,
            "error": report.error[: 2 * _MAX_LOGGED_TEXT],
        }
        log.log(
            logging.WARNING if report.error else logging.INFO, "request", extra={"fields": fields}
        )


def configure(log_format: str) -> None:
    handler = logging.StreamHandler(sys.stderr)
    handler.setFormatter(_JsonLines() if log_format == "json" else _TextLines())
    handler.addFilter(lambda record: not str(record.msg).startswith(_EXPECTED))
    logging.basicConfig(level=logging.WARNING, handlers=[handler], force=True)
    log.setLevel(logging.INFO)
    logging.logThreads = logging.logProcesses = logging.logMultiprocessing = (
        False  # no line shows them
    )


def silence() -> None:
    """For commands that run a proxy of their own, and report on it themselves."""
    configure("text")
    log.setLevel(logging.ERROR)


def _fields(record: logging.LogRecord) -> dict[str, Any]:
    fields = {
        key: value
        for key, value in getattr(record, "fields", {}).items()
        if value not in (None, "", {}, [])
    }
    if record.exc_info and record.exc_info[0]:
        # Without the exception's own text, which may quote a prompt.
        fields["exception"] = record.exc_info[0].__name__
        fields["traceback"] = "".join(traceback.format_tb(record.exc_info[2]))
    return fields


def _time(record: logging.LogRecord) -> str:
    return (
        time.strftime("%Y-%m-%dT%H:%M:%S", time.gmtime(record.created))
        + f".{int(record.msecs):03d}Z"
    )


class _JsonLines(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        head = {
            "time": _time(record),
            "level": record.levelname.lower(),
            "message": record.getMessage(),
        }
        return json.dumps(head | _fields(record))


class _TextLines(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        pairs = (f" {key}={_text(value)}" for key, value in _fields(record).items())
        return printable(
            f"{_time(record)} {record.levelname.lower()} {record.getMessage()}{''.join(pairs)}"
        )


def _text(value: Any) -> str:
    if isinstance(value, int):
        return str(value).lower()
    if isinstance(value, list):
        return ",".join(value)
    text = (
        ",".join(f"{key}:{count}" for key, count in value.items())
        if isinstance(value, dict)
        else str(value)
    )
    return text if _PLAIN.fullmatch(text) else json.dumps(text, ensure_ascii=False)
