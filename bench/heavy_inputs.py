"""The cases of `stalls`. Each is as hard as its size allows."""

import gzip
import json
from collections.abc import Callable
from typing import Any

from bench.stalls import Case
from bench.wire import END, HEAD, ROLE, event, framed

_MIB = 2**20
_RESPONSES = b"/v1/responses"
_BRIDGE = 'responses = "bridge"'
_INSPECT = "[server]\ninspect = true"
_ROWS = {"name": "f", "parameters": {"properties": {"rows": {"type": "array"}}}}
_TOOLS = [{"type": "function", "function": _ROWS}]
_PIECE_CHARACTERS = 8000


def dumps(value: Any) -> bytes:
    return json.dumps(value, separators=(",", ":"), ensure_ascii=False).encode()


def chat(**members: Any) -> bytes:
    return dumps({"model": "m", "stream": True, "messages": [], **members})


def asking(text: str) -> bytes:
    return chat(messages=[{"role": "user", "content": text}])


def response(**members: Any) -> bytes:
    return dumps({"model": "m", "stream": True, "input": "Hi", **members})


def streamed(*events: bytes) -> list[bytes]:
    return [HEAD, framed(ROLE), *map(framed, events), framed(END), framed(b"")]


def whole(status: int, value: Any) -> list[bytes]:
    body = dumps(value)
    return [b"HTTP/1.1 %d X\r\ncontent-length: %d\r\n\r\n%b" % (status, len(body), body)]


def pieces(text: str) -> list[str]:
    return [
        text[start : start + _PIECE_CHARACTERS] for start in range(0, len(text), _PIECE_CHARACTERS)
    ]


def content(text: str) -> list[bytes]:
    return [event(dumps({"content": piece})) for piece in pieces(text)]


def call(arguments: str, index: int = 0) -> list[bytes]:
    opening = {
        "index": index,
        "id": f"c{index}",
        "type": "function",
        "function": {"name": "f", "arguments": ""},
    }
    entries = [
        opening,
        *({"index": index, "function": {"arguments": piece}} for piece in pieces(arguments)),
    ]
    return [event(dumps({"tool_calls": [entry]})) for entry in entries]


def prose(mebibytes: int) -> str:
    """Not all ASCII, which is the slow kind to read and write."""
    return "潮水, tide.\n" * (mebibytes * _MIB // 15)


def rows(count: int) -> str:
    return dumps([[1.5]] * count).decode()


def many_calls() -> Case:
    arguments = dumps({"rows": rows(9000)}).decode()
    events = [each for index in range(100) for each in call(arguments, index)]
    return Case(chat(tools=_TOOLS), streamed(*events))


def bridged_call() -> Case:
    request = response(tools=[{"type": "function", **_ROWS}])
    return Case(request, streamed(*call(f'{{"rows":{rows(800_000)}}}')), _RESPONSES, config=_BRIDGE)


def text_call() -> Case:
    text = f'<tool_call>{{"name":"f","arguments":{{"rows":{rows(500_000)}}}}}'
    return Case(
        chat(tools=_TOOLS), streamed(*content(text), b": ping\n\n", *content("</tool_call>"))
    )


def abandoned_call() -> Case:
    text = f"<tool_call><function=f><parameter=rows>{rows(500_000)}</parameter>"
    return Case(chat(tools=_TOOLS), streamed(*content(text))[:-2], leaves=True)


def many_tools() -> Case:
    tools = [{"function": {"name": f"f{number}"}} for number in range(7000)]
    return Case(chat(tools=tools), streamed(*content("<function=x" * 2000)))


def ring_of_schemas() -> Case:
    ring = {"$ref": "#/$defs/a"}
    schema = ring | {"$defs": {"a": {"anyOf": [ring] * 5000, "additionalProperties": ring}}}
    tools = [{"function": {"name": "f", "parameters": schema}}]
    arguments = '{"rows":"[]"' + ',"a":1' * 800 + "}"
    return Case(chat(tools=tools), streamed(*call(arguments)), config="rules.argument_types = true")


def refused_references() -> Case:
    properties = {str(number): {"$ref": "#/$defs/a"} for number in range(9)}
    schema = {"properties": properties, "$defs": {"a": {"prefixItems": [{}] * 6000}}}
    tools = [{"function": {"name": "f", "parameters": schema}}]
    return Case(chat(tools=tools), whole(400, {"error": "No."}))


def refused(count: int) -> Case:
    messages = [{"role": role} for role in ("developer", "user")] * (count // 2)
    return Case(chat(messages=messages), whole(400, {"error": "Roles must alternate"}))


def long_cookie() -> Case:
    cookies = "; ".join(f"c{number}={number}{'%.:/+' * 200}" for number in range(100))
    headers = f"cookie: {cookies}\r\n".encode()
    return Case(
        asking("a\n" * 4 * _MIB), whole(400, {"error": "No."}), headers=headers, config=_INSPECT
    )


def tiny_chunks() -> Case:
    body = b"".join(framed(bytes([byte])) for byte in asking("a" * 500_000)) + framed(b"")
    return Case(body, headers=b"transfer-encoding: chunked\r\n")


def tiny_gzip_members() -> Case:
    body = gzip.compress(b"") * 200_000 + gzip.compress(response())
    return Case(body, path=_RESPONSES, headers=b"content-encoding: gzip\r\n", config=_BRIDGE)


def logprobs(tokens: int) -> Case:
    token = {"token": " the", "logprob": -0.0008299724056198792, "bytes": [32, 116, 104, 101]}
    choice = {
        "index": 0,
        "finish_reason": "stop",
        "message": {"role": "assistant", "content": " the" * tokens},
        "logprobs": {"content": [token | {"top_logprobs": [token] * 20}] * tokens},
    }
    completion = {
        "id": "c",
        "object": "chat.completion",
        "created": 1,
        "model": "m",
        "choices": [choice],
    }
    return Case(chat(stream=False), whole(200, completion))


def stored(body: bytes) -> Case:
    return Case(body, path=_RESPONSES, config=_BRIDGE)


def empty_lists(values: int, at_once: int = 1) -> Case:
    return Case(chat(x=[[]] * (values // 2 - 10)), at_once=at_once)


CASES: dict[str, Callable[[], Case]] = {
    "100 calls, each with 54 KB of JSON in a string": many_calls,
    "A bridged call of 5 MB": bridged_call,
    "A call of 3 MB as text, with a comment before its end": text_call,
    "A client that leaves during a call of 3 MB as text": abandoned_call,
    "7,000 tools, and 2,000 openers of a call": many_tools,
    "A schema whose 5,000 references form a ring": ring_of_schemas,
    "A refused schema whose references stand for 54,000 others": refused_references,
    "12,000 messages that are refused and mended": lambda: refused(12_000),
    "400,000 messages that are refused and mended": lambda: refused(400_000),
    "100 KB of cookies and 12 MB of prompt, with the inspector": long_cookie,
    "A body in 500,000 chunks": tiny_chunks,
    "A body in 200,000 gzip members": tiny_gzip_members,
    "500,000 items to store": lambda: stored(
        response(input=[{"role": "user", "content": "a"}] * 500_000)
    ),
    "63 MiB of instructions, which a response repeats": lambda: stored(
        response(instructions=prose(63))
    ),
    "A prompt of 63 MiB": lambda: Case(asking(prose(63))),
    "A prompt of 30 MiB, with the inspector": lambda: Case(asking(prose(30)), config=_INSPECT),
    "A request of 2 million values": lambda: empty_lists(2_000_000),
    "An answer of 10,000 tokens with 20 `top_logprobs`": lambda: logprobs(10_000),
    "Eight requests of 2 million values at once": lambda: empty_lists(2_000_000, at_once=8),
    "A prompt of 127 MiB": lambda: Case(asking(prose(127))),
    "A request of 10 million values": lambda: empty_lists(10_000_000),
    "An answer of 40,000 tokens with 20 `top_logprobs`": lambda: logprobs(40_000),
}
