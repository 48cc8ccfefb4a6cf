"""A strict reader of Responses events. It checks their order and their types, and adds them up."""

import json

from openai.types.responses import ResponseStreamEvent
from pydantic import TypeAdapter

_EVENT = TypeAdapter(ResponseStreamEvent)
_ORDERS = {
    "message": (["content_part.added"], "output_text", ["content_part.done"]),
    "reasoning": (
        ["reasoning_summary_part.added"],
        "reasoning_summary_text",
        ["reasoning_summary_part.done"],
    ),
    "function_call": ([], "function_call_arguments", []),
    "custom_tool_call": ([], "custom_tool_call_input", []),
}


def events_of(body):
    blocks = [
        block.split("\n")
        for block in body.decode().split("\n\n")
        if block and block != "data: [DONE]"
    ]
    events = [json.loads(data.removeprefix("data: ")) for _, data in blocks]
    assert [name for name, _ in blocks] == [f"event: {event['type']}" for event in events]
    assert [event["sequence_number"] for event in events] == list(range(len(events)))
    return events


def text_of(item):
    parts = item.get("content") or item.get("summary") or []
    return item.get("arguments") or item.get("input") or "".join(part["text"] for part in parts)


def read_events(body):
    """The final response, with `done`: the indexes of the items that were marked so."""
    events = [event for event in events_of(body) if event["type"] != "keepalive"]
    response = events[-1]["response"]
    for event in events:
        # Codex needs this code, which the SDK's list lacks.
        if "context_length_exceeded" not in json.dumps(event):
            _EVENT.validate_python(event)
    outer = [
        event["type"].removeprefix("response.") for event in events if "output_index" not in event
    ]
    assert outer == [
        "created",
        "in_progress",
        *["error"] * (response["status"] == "failed"),
        response["status"],
    ]
    assert events[1]["type"] == "response.in_progress" and body.endswith(b"data: [DONE]\n\n")
    added = [
        event["output_index"] for event in events if event["type"] == "response.output_item.added"
    ]
    assert added == list(range(len(response["output"])))
    done = []
    for index, item in enumerate(response["output"]):
        own = [event for event in events if event.get("output_index") == index]
        assert {event.get("item_id") or event["item"]["id"] for event in own} == {item["id"]}
        opening, name, closing = _ORDERS[item["type"]]
        deltas = [event["delta"] for event in own if "delta" in event]
        order = ["output_item.added", *opening, *[f"{name}.delta"] * len(deltas)]
        if own[-1]["type"] == "response.output_item.done":
            order += [f"{name}.done", *closing, "output_item.done"]
            assert own[-1]["item"] == item
            done.append(index)
        else:
            assert item["status"] == "incomplete" and response["status"] != "completed"
        assert [event["type"].removeprefix("response.") for event in own] == order
        assert "".join(deltas) == text_of(item) and not text_of(own[0]["item"])
    return response | {"done": done}
