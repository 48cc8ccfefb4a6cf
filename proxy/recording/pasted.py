"""Reads the output of curl, as people paste it into bug reports."""

import itertools
import re
from collections.abc import Iterator

from proxy.config.checking import ConfigError
from proxy.core.decode import errors
from proxy.core.decode.reader import Reader
from proxy.core.model.failure import Failure
from proxy.core.model.request import ChatRequest
from proxy.core.model.stream_state import MAX_CHOICES, StreamState
from proxy.core.text.brackets import Brackets
from proxy.core.text.jsonio import Json
from proxy.recording.exchange import Capture, Exchange
from proxy.recording.transcript import Transcript

_LINE_BREAK = re.compile(r"\r*\n|\r")
_STATUS_LINE = re.compile(r"HTTP/[\d.]+ +(?P<status>\d{3})\b")
_HEADER = re.compile(r"(?!data:|event:|error:)(?P<name>[\w-]+):(?P<value>.*)")
_EVENT_START = re.compile(r"(data|event|error):")
_FIELD_OR_BLANK = re.compile(r"(data|event|error|id|retry):|$")
_JSON_START = re.compile(r"[{\[]")
_CURL_ERROR = re.compile(r"curl: \(\d+\).*")

# What a log, a quotation or curl's progress meter has put before an event, on the same line.
_EVENT_PREFIX = re.compile(r"""^(?![{":]|data:).*?(?=data: ?(\{"|\[DONE\]\W*$))""")

_CODE_FENCE = r"```|~~~"
_VERBOSE_CURL = r"[*>] |[{}] \[\d+ bytes data\]|[<>]$"
_ELISION = r"(data: ?)?[\[(<]?(\.\.\.|…|snip)[\])>]?$"
_PROGRESS_METER = r"\d+ +\d+\w? .* (--:--:--|\d+:\d\d:\d\d) "
_NOT_THE_REPLY = re.compile("|".join([_CODE_FENCE, _VERBOSE_CURL, _ELISION, _PROGRESS_METER]))

# The name in a call that is written as JSON, or in the markup of Qwen, Harmony or Mistral.
_TOOL_NAME = re.compile(r'(?:"name"\s*:\s*"|<function=|to=functions\.|\[TOOL_CALLS\])([\w.-]+)')


def read_pasted(text: str, request: ChatRequest | None) -> Exchange:
    """Without `request`, one is made up that fits the reply."""
    reply = Capture(status=200)
    lines = _clean_lines(text)
    lines = _take_curl_error(lines, reply)
    lines = _skip_to_reply(lines)
    lines = _take_head(lines, reply)
    body = "".join(f"{line}\n" for line in _restore_events(lines)).encode()
    if reply.status and not reply.is_answer:
        reply.failure = errors.from_response(reply.status, body)
    else:
        reply.reads = [(0, body)]

    exchange = Exchange(request or ChatRequest({"stream": True}), [reply], has_times=False)
    received = exchange.as_received()
    if reply.is_answer and not _is_chat_reply(received):
        raise ConfigError(
            "there is no chat reply in it;"
            " expected a recording, or the output of curl -N or curl -i"
        )
    if request is None:
        exchange.request = ChatRequest(_likely_request(exchange, body))
    return exchange


def with_likely_tools(exchange: Exchange) -> ChatRequest:
    """A paste lacks its request, so the tools that its text seems to call count as declared."""
    names = dict.fromkeys(_TOOL_NAME.findall(exchange.as_received().content))
    tools = [{"type": "function", "function": {"name": name}} for name in names]
    return ChatRequest(exchange.request.body | {"tools": tools})


def _clean_lines(text: str) -> list[str]:
    lines = []
    for pasted_line in _LINE_BREAK.split(text):
        line = pasted_line.removeprefix("< ")  # curl -v marks the reply's head so
        line = line.lstrip(" \t")
        line = _EVENT_PREFIX.sub("", line)
        if not _NOT_THE_REPLY.match(line):
            lines.append(line)
    return lines


def _take_curl_error(lines: list[str], reply: Capture) -> list[str]:
    """Notes curl's own error in `reply`, and returns the lines before it."""
    for number, line in enumerate(lines):
        if _CURL_ERROR.match(line):
            reply.failure = Failure(line, "stream_cut", broke_off=True)
            return lines[:number]
    return lines


def _skip_to_reply(lines: list[str]) -> list[str]:
    """Skips the command line, which may have JSON of its own, and curl's progress meter."""
    for sign in (_STATUS_LINE, _EVENT_START, _JSON_START):
        for number, line in enumerate(lines):
            if sign.match(line):
                return lines[number:]
    return lines


def _take_head(lines: list[str], reply: Capture) -> list[str]:
    """Notes the status and the server in `reply`, and returns the lines of the body."""
    if not lines or not _STATUS_LINE.match(lines[0]):
        return lines
    for number, line in enumerate(lines):
        status_line = _STATUS_LINE.match(line)
        header = _HEADER.match(line)
        if status_line:  # there are several after "100 Continue" or a redirect
            reply.status = int(status_line["status"])
        elif header and header["name"].lower() == "server":
            reply.server = header["value"].strip()
        elif line and not header:
            return lines[number:]
    return []


def _restore_events(lines: list[str]) -> Iterator[str]:
    """Undoes what pasting does to events: lost blank lines, wrapped lines, and added remarks."""
    for first, *rest in _group_by_field(lines):
        if not first.startswith("data:"):
            yield from (first, *rest)
            continue
        event = _whole_event(first)
        if event:
            yield from (event, "", *rest)
            continue
        unwrapped = _whole_event(first + "".join(rest))
        if unwrapped:
            yield from (unwrapped, "")
        else:
            yield from (first, *rest)


def _group_by_field(lines: list[str]) -> Iterator[list[str]]:
    """Each field or blank line, together with the other lines that follow it."""
    starts = []
    for number, line in enumerate(lines):
        if number == 0 or _FIELD_OR_BLANK.match(line):
            starts.append(number)
    for start, end in itertools.pairwise([*starts, len(lines)]):
        yield lines[start:end]


def _whole_event(line: str) -> str | None:
    """The line without a remark at its end, or None if its data is incomplete."""
    payload = line.removeprefix("data:").lstrip()
    if not payload.startswith(("{", "[DONE]")):
        return None
    end = Brackets().feed(payload)
    if end is None:
        return None
    has_more_values = _JSON_START.search(payload, end)
    if has_more_values:
        return line
    return f"data: {payload[:end]}"


def _is_chat_reply(received: Transcript) -> bool:
    has_servers_error = received.failure is not None and received.failure.quotes
    return has_servers_error or any(chunk.choice for chunk in received.chunks)


def _likely_request(exchange: Exchange, body: bytes) -> Json:
    reader = Reader(StreamState(exchange.request, exchange.limits, "", 0))
    reader.feed(body + b"\n")
    chunks = exchange.as_received().chunks
    finished = {chunk.index for chunk in chunks if chunk.finish}
    choices = 1
    if len(finished) > 1:
        choices = min(max(finished) + 1, MAX_CHOICES)
    has_usage_chunk = any(chunk.choice is None and chunk.body.get("usage") for chunk in chunks)
    return {
        "stream": reader.form != "completion",
        "n": choices,
        "stream_options": {"include_usage": has_usage_chunk},
    }
