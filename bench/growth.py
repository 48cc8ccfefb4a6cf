"""How the core's time grows with its input. No sockets take part."""

import time
from collections.abc import Callable

from bench.wire import END, ROLE, event
from proxy.core.clients.base import ClientRequest
from proxy.core.clients.chat.api import ChatApi
from proxy.core.model.limits import Limits
from proxy.core.model.upstream_call import CHAT_PATH
from proxy.core.rules.selection import ON
from proxy.core.servers.policy import Policy
from proxy.core.servers.target import Target
from proxy.core.session.memory import Memory
from proxy.core.session.report import Report
from proxy.core.session.session import open_session
from proxy.core.session.states import SessionState
from proxy.core.text import jsonio

_READ_BYTES = 1024
_TRIES = 3
_TOOLS = [{"type": "function", "function": {"name": "write"}}]
_TEXT_RULES = Policy(
    rules=dict.fromkeys(("think_tags", "text_tool_calls", "special_tokens", "final_replay"), ON)
)


def _text(size: int) -> list[bytes]:
    return [event(b'{"content":" word"}')] * (size // 5)


def _one_event(size: int) -> list[bytes]:
    whole = event(b'{"content":"%b"}' % (b"word " * (size // 5)))
    return [whole[start : start + _READ_BYTES] for start in range(0, len(whole), _READ_BYTES)]


def _arguments(size: int) -> list[bytes]:
    opener = (
        rb'{"tool_calls":[{"index":0,"id":"c","type":"function",'
        rb'"function":{"name":"write","arguments":"{\"a\":\""}}]}'
    )
    piece = b'{"tool_calls":[{"index":0,"function":{"arguments":"%b"}}]}'
    return [event(opener), *[event(piece % (b"x" * 16))] * (size // 16), event(piece % rb"\"}")]


def _call_as_text(size: int) -> list[bytes]:
    opener = event(rb'{"content":"<tool_call>{\"name\":\"write\",\"arguments\":{\"a\":\""}')
    return [
        opener,
        *[event(b'{"content":"%b"}' % (b"x" * 16))] * (size // 16),
        event(rb'{"content":"\"}}</tool_call>"}'),
    ]


CASES: dict[str, tuple[Callable[[int], list[bytes]], int, Policy]] = {
    "A stream's text": (_text, 10**5, Policy()),
    "A stream's text, with four text rules on": (_text, 10**5, _TEXT_RULES),
    "One event, in reads of 1 KiB": (_one_event, 10**6, Policy()),
    "A tool call's arguments": (_arguments, 10**5, Policy()),
    "A tool call written as text": (_call_as_text, 10**5, _TEXT_RULES),
}


def seconds(reads: list[bytes], policy: Policy) -> float:
    return min(_once(reads, policy) for _ in range(_TRIES))


def _once(reads: list[bytes], policy: Policy) -> float:
    started = time.process_time()
    body = jsonio.write({"stream": True, "messages": [], "tools": _TOOLS})
    request = ClientRequest(ChatApi(), CHAT_PATH, body, Limits(), seed="", created=0)
    report = Report()
    session = open_session(request, [Target("bench", "", policy)], Memory(), report)
    session.start(0)
    session.receive_head(200, {}, 0)
    for data in (ROLE, *reads, END):
        session.receive_body(data, 0)
    while session.state is not SessionState.DONE:
        session.tick(session.deadline)
    if report.outcome != "ok":
        raise SystemExit(f"the stream did not end well: {report.ending}")
    return time.process_time() - started
