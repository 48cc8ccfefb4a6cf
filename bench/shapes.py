"""How real servers spell a token, and the requests that they answer."""

import json
from typing import NamedTuple

_SCHEMA = {
    "type": "object",
    "properties": {"text": {"type": "string", "description": "What to write. " * 30}},
}
_TOOLS = [
    {"type": "function", "function": {"name": f"tool{number}", "parameters": _SCHEMA}}
    for number in range(20)
]
_HISTORY = [
    {"role": role, "content": "The tide turns. " * 150} for role in ("user", "assistant") * 20
]
_CHAT = {"model": "m", "stream": True, "messages": [{"role": "user", "content": "Go"}]}
_AGENT = _CHAT | {"tools": _TOOLS, "messages": _HISTORY}
_ARGUMENTS = b'{"tool_calls":[{"index":0,"function":{"arguments":"%b"}}]}'
_CALL = (
    rb'{"tool_calls":[{"index":0,"id":"c1","type":"function",'
    rb'"function":{"name":"tool0","arguments":"{\"text\":\""}}]}'
)


class Shape(NamedTuple):
    delta: bytes = b'{"content":"%b"}'
    request: str = json.dumps(_CHAT)
    is_padded: bool = False  # each chunk has a random string
    opening: bytes = b""  # the delta before the tokens
    closing: bytes = b""
    path: str = "/v1/chat/completions"
    end_marker: bytes = b"[DONE]"


PLAIN = Shape()
UNSTREAMED = Shape(request=json.dumps(_CHAT | {"stream": False}))
SHAPES = {
    "plain": PLAIN,
    "ollama": Shape(b'{"role":"assistant","content":"%b"}'),
    "openai": Shape(is_padded=True),
    "reasoning": Shape(b'{"reasoning_content":"%b"}'),
    "json": Shape(
        request=json.dumps(_CHAT | {"response_format": {"type": "json_object"}}),
        opening=rb'{"content":"{\"text\":\""}',
        closing=rb'{"content":"\"}"}',
    ),
    "agent-text": Shape(request=json.dumps(_AGENT)),
    "agent-call": Shape(
        _ARGUMENTS, json.dumps(_AGENT), opening=_CALL, closing=_ARGUMENTS % rb"\"}"
    ),
}
RESPONSES = Shape(
    request=json.dumps({"model": "m", "stream": True, "input": "Go"}), path="/v1/responses"
)
MESSAGES = Shape(
    request=json.dumps(_CHAT | {"max_tokens": 999}), path="/v1/messages", end_marker=b"message_stop"
)
