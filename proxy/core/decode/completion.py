"""Whole completions and text completions as chat chunks, so that the same rules repair them all."""

from typing import Any

from proxy.core.model.chunk import ENVELOPE_KEYS, PAYLOAD_KEYS, REASONING_KEYS, is_payload
from proxy.core.model.stream_state import StreamState
from proxy.core.text.jsonio import Json, as_object, as_text


def as_chunks(completion: Json, stream: StreamState) -> list[Json]:
    """A `chat.completion` as a stream. A healthy one gives a stream that no rule changes."""
    envelope = {}
    totals = {}  # usage, and the vendor fields beside it
    for key, value in completion.items():
        if key in ENVELOPE_KEYS:
            envelope[key] = value
        elif key != "choices":
            totals[key] = value
    if envelope.get("object") == "chat.completion":
        envelope["object"] = "chat.completion.chunk"
    else:
        envelope.pop("object", None)

    later_choices = completion["choices"][1:]
    stream.has_calls_apart = bool(later_choices) and all(map(_has_only_calls, later_choices))

    bodies = []
    for position, choice in enumerate(completion["choices"]):
        for part in _streamed_choice(as_object(choice), position):
            bodies.append({**envelope, "choices": [part]})
    last_finish = bodies.pop()
    return bodies + stream.closing_bodies(last_finish, totals)


def _has_only_calls(choice: Any) -> bool:
    message = as_object(as_object(choice).get("message"))
    return bool(message.get("tool_calls")) and not message.get("content")


def _streamed_choice(choice: Json, position: int) -> list[Json]:
    """One choice for each chunk. The last has the finish reason."""
    index = choice.get("index", position)
    parts = []
    for delta in _deltas(as_object(choice.get("message"))):
        parts.append({"index": index, "delta": delta, "finish_reason": None})
    rest = {key: value for key, value in choice.items() if key != "message"}
    has_payload = len(parts) > 1
    if has_payload and rest.get("logprobs"):
        parts[-1]["logprobs"] = rest.pop("logprobs")
    parts.append({"finish_reason": None, **rest, "index": index, "delta": {}})
    return parts


def _deltas(message: Json) -> list[Json]:
    """First all that is no payload, such as the role. Then a delta for each kind of payload."""
    first_delta = dict(message)
    reasoning = {}
    other_deltas = []
    for key in PAYLOAD_KEYS:
        if not is_payload(key, message.get(key)):
            continue
        value = first_delta.pop(key)
        if key in REASONING_KEYS:
            reasoning[key] = value
        elif key == "tool_calls" and isinstance(value, list):
            other_deltas.append({key: _with_indexes(value)})
        else:
            other_deltas.append({key: value})
    if reasoning:
        return [first_delta, reasoning, *other_deltas]
    return [first_delta, *other_deltas]


def _with_indexes(calls: list[Any]) -> list[Json]:
    return [{**as_object(call), "index": index} for index, call in enumerate(calls)]


def text_as_chunk(body: Json, is_first: bool) -> Json:
    """A `text_completion` event as a chat chunk."""
    choices = []
    for choice in map(as_object, body["choices"]):
        delta = {}
        if is_first:
            delta["role"] = "assistant"
        text = as_text(choice.get("text"))
        if text:
            delta["content"] = text
        chat_choice = {key: value for key, value in choice.items() if key != "text"}
        chat_choice["delta"] = delta
        choices.append(chat_choice)
    return {**body, "object": "chat.completion.chunk", "choices": choices}
