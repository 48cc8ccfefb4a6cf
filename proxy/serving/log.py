"""One line per event, as text or JSON. No value can break its line, and keys and prompts never enter."""

import json
import logging
import re
import sys
import time
import traceback
from typing import Any

from proxy.printable import printable

log = logging.getLogger("ssefix")

_PLAIN = re.compile(r"[\w./:@,=+-]+", re.ASCII)
_EXPECTED = "ASGI callable returned without"  # how a cut reply is passed on as cut


def configure(log_format: str) -> None:
    handler = logging.StreamHandler(sys.stderr)
    handler.setFormatter(_JsonLines() if log_format == "json" else _TextLines())
    handler.addFilter(lambda record: not str(record.msg).startswith(_EXPECTED))
    logging.basicConfig(level=logging.WARNING, handlers=[handler], force=True)
    log.setLevel(logging.INFO)


def silence() -> None:
    """For commands that run a proxy of their own, and report on it themselves."""
    configure("text")
    log.setLevel(logging.ERROR)


def _fields(record: logging.LogRecord) -> dict[str, Any]:
    fields = {key: value for key, value in getattr(record, "fields", {}).items() if value not in (None, "", {})}
    if record.exc_info and record.exc_info[0]:
        # Without the exception's own text, which may quote a prompt.
        fields["exception"] = record.exc_info[0].__name__
        fields["traceback"] = "".join(traceback.format_tb(record.exc_info[2]))
    return fields


def _time(record: logging.LogRecord) -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%S", time.gmtime(record.created)) + f".{int(record.msecs):03d}Z"


class _JsonLines(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        head = {"time": _time(record), "level": record.levelname.lower(), "message": record.getMessage()}
        return json.dumps(head | _fields(record))


class _TextLines(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        pairs = (f" {key}={_text(value)}" for key, value in _fields(record).items())
        return printable(f"{_time(record)} {record.levelname.lower()} {record.getMessage()}{''.join(pairs)}")


def _text(value: Any) -> str:
    text = ",".join(f"{key}:{count}" for key, count in value.items()) if isinstance(value, dict) else str(value)
    return text if _PLAIN.fullmatch(text) else json.dumps(text, ensure_ascii=False)
