"""A strict client of /v1/messages."""

import json

from anthropic.types import Message, RawMessageStreamEvent
from pydantic import TypeAdapter

from tests.support.events import TOOLS

QUESTION = {"role": "user", "content": "When?"}
MESSAGES_TOOLS = [
    {"name": tool["function"]["name"], "input_schema": tool["function"]["parameters"]}
    for tool in TOOLS
]

_EVENT = TypeAdapter(RawMessageStreamEvent)
_DELTAS = {
    "text": {"text_delta": "text"},
    "thinking": {"thinking_delta": "thinking", "signature_delta": "signature"},
    "tool_use": {"input_json_delta": "partial_json"},
}


def events_of(body):
    events = []
    for frame in body.decode().removesuffix("\n\n").split("\n\n"):
        name, data = frame.split("\n")
        event = json.loads(data.removeprefix("data: "))
        assert name == f"event: {event['type']}"
        events.append(event)
    return events


def read_events(body):
    """The message that the events add up to. A call that stays open has `partial_json`."""
    start, *events = [event for event in events_of(body) if event["type"] != "ping"]
    _EVENT.validate_python(start)
    message = start["message"]
    content = message["content"]
    is_open = False
    for event in events:
        if event["type"] == "error":
            assert event is events[-1]
            return message | {"error": event["error"]}
        _EVENT.validate_python(event)
        match event["type"]:
            case "content_block_start":
                assert not is_open and event["index"] == len(content)
                content.append(event["content_block"])
                is_open = True
            case "content_block_delta":
                assert is_open and event["index"] == len(content) - 1
                key = _DELTAS[content[-1]["type"]][event["delta"]["type"]]
                content[-1][key] = content[-1].get(key, "") + event["delta"][key]
            case "content_block_stop":
                assert is_open and event["index"] == len(content) - 1
                _close(content[-1])
                is_open = False
            case "message_delta":
                message |= event["delta"] | {"usage": event["usage"]}
                assert not is_open or message["stop_reason"] in ("max_tokens", "refusal")
    assert [event["type"] for event in events[-2:]] == ["message_delta", "message_stop"]
    Message.model_validate(message)
    return message


def _close(block):
    if block["type"] == "tool_use":
        block["input"] = json.loads(block.pop("partial_json"))
    elif block["type"] == "thinking":
        assert block["thinking"] and block["signature"]
    else:
        assert block["text"]
