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

_STATUS = re.compile(r"HTTP/[\d.]+ +(\d{3})\b")
_HEADER = re.compile(r"(?!data:|event:|error:)([\w-]+):(.*)")
_EVENT = re.compile(r"(data|event|error):")
_FIELD = re.compile(r"(data|event|error|id|retry):|$")
_PREFIX = re.compile(
    r"""^(?![{":]|data:).*?(?=data: ?(\{"|\[DONE\]\W*$))"""
)  # a log's, a quote's or curl's meter
_NOT_THE_REPLY = re.compile(
    r"```|~~~|[*>] |[{}] \[\d+ bytes data\]|[<>]$"  # fences, and the asides of curl -v
    r"|(data: ?)?[\[(<]?(\.\.\.|…|snip)[\])>]?$|\d+ +\d+\w? .* (--:--:--|\d+:\d\d:\d\d) "  # elisions, and the meter
)
_CURL_ERROR = re.compile(r"curl: \(\d+\).*")
_TOOL_NAME = re.compile(r'(?:"name"\s*:\s*"|<function=|to=functions\.|\[TOOL_CALLS\])([\w.-]+)')


def read_pasted(text: str, request: ChatRequest | None) -> Exchange:
    lines = [
        _PREFIX.sub("", line.removeprefix("< ").lstrip(" \t"))
        for line in re.split(r"\r*\n|\r", text)
    ]
    lines = [line for line in lines if not _NOT_THE_REPLY.match(line)]
    reply = Capture(status=200)
    if cut := next((found for line in lines if (found := _CURL_ERROR.match(line))), None):
        reply.failure = Failure(cut[0], "stream_cut", broke_off=True)
        lines = lines[: lines.index(cut[0])]
    body = "".join(
        f"{line}\n" for line in _as_sent(_after_head(_from_the_reply(lines), reply))
    ).encode()
    if reply.status and not reply.is_answer:
        reply.failure = errors.from_response(reply.status, body)
    else:
        reply.reads = [(0, body)]
    exchange = Exchange(request or ChatRequest({"stream": True}), [reply], has_times=False)
    received = exchange.as_received()
    if (
        reply.is_answer
        and not any(chunk.choice for chunk in received.chunks)
        and not (received.failure and received.failure.quotes)
    ):
        raise ConfigError(
            "there is no chat reply in it; expected a recording, or the output of curl -N or curl -i"
        )
    exchange.request = request or ChatRequest(_likely_request(exchange, body))
    return exchange


def with_likely_tools(exchange: Exchange) -> ChatRequest:
    """A paste lacks its request, so the tools that its text seems to call stand in for the declared ones."""
    names = dict.fromkeys(_TOOL_NAME.findall(exchange.as_received().content))
    return ChatRequest(
        exchange.request.body
        | {"tools": [{"type": "function", "function": {"name": n}} for n in names]}
    )


def _from_the_reply(lines: list[str]) -> list[str]:
    """Skip the command line, which may have JSON of its own, and curl's progress meter."""
    for sign in (_STATUS, _EVENT, re.compile(r"[{\[]")):
        if (
            start := next((number for number, line in enumerate(lines) if sign.match(line)), None)
        ) is not None:
            return lines[start:]
    return lines


def _after_head(lines: list[str], reply: Capture) -> list[str]:
    position = 0
    while position < len(lines) and _STATUS.match(lines[0]):
        line = lines[position]
        if status := _STATUS.match(line):  # several, after "100 Continue" or a redirect
            reply.status = int(status[1])
        elif header := _HEADER.match(line):
            reply.server = header[2].strip() if header[1].lower() == "server" else reply.server
        elif line:
            break
        position += 1
    return lines[position:]


def _as_sent(lines: list[str]) -> Iterator[str]:
    """Undo what pasting does to events: lost blank lines, wrapped lines, and remarks after them."""
    starts = [number for number, line in enumerate(lines) if number == 0 or _FIELD.match(line)]
    for start, end in itertools.pairwise([*starts, len(lines)]):
        first, *rest = lines[start:end]
        if not first.startswith("data:"):
            yield from (first, *rest)
        elif event := _whole_event(first):
            yield from (event, "", *rest)
        elif event := _whole_event("".join([first, *rest])):
            yield from (event, "")
        else:
            yield from (first, *rest)


def _whole_event(line: str) -> str | None:
    payload = line.removeprefix("data:").lstrip()
    end = Brackets().feed(payload) if payload.startswith(("{", "[DONE]")) else None
    if end is None:
        return None
    is_remark = not re.search(r"[{\[]", payload[end:])  # else more values follow
    return f"data: {payload[:end]}" if is_remark else line


def _likely_request(exchange: Exchange, body: bytes) -> Json:
    reader = Reader(StreamState(exchange.request, exchange.limits, "", 0))
    reader.feed(body + b"\n")
    chunks = exchange.as_received().chunks
    finished = {chunk.index for chunk in chunks if chunk.finish}
    return {
        "stream": reader.form != "completion",
        "n": min(max(finished) + 1, MAX_CHOICES) if len(finished) > 1 else 1,
        "stream_options": {
            "include_usage": any(
                chunk.choice is None and chunk.body.get("usage") for chunk in chunks
            )
        },
    }
