"""One `chat.completion` as a stream of chunks, so that the same rules repair both."""

from proxy.core.model.chunk import ENVELOPE_KEYS, PAYLOAD_KEYS, REASONING_KEYS, is_payload
from proxy.core.model.stream_state import StreamState
from proxy.core.text.jsonio import Json, as_object, as_text


def explode(completion: Json, stream: StreamState) -> list[Json]:
    """A healthy completion gives a stream that no rule changes."""
    envelope = {key: value for key, value in completion.items() if key in ENVELOPE_KEYS}
    if envelope.get("object") == "chat.completion":
        envelope["object"] = "chat.completion.chunk"
    else:
        envelope.pop("object", None)
    bodies: list[Json] = []
    for position, choice in enumerate(map(as_object, completion["choices"])):
        index = choice.get("index", position)
        deltas = _deltas(as_object(choice.get("message")))
        entries = [{"index": index, "delta": delta, "finish_reason": None} for delta in deltas]
        rest = {key: value for key, value in choice.items() if key != "message"}
        if rest.get("logprobs") and len(entries) > 1:
            entries[-1]["logprobs"] = rest.pop("logprobs")
        entries.append({"finish_reason": None, **rest, "index": index, "delta": {}})
        bodies += [{**envelope, "choices": [entry]} for entry in entries]
    totals = {
        key: value
        for key, value in completion.items()
        if key not in ENVELOPE_KEYS and key != "choices"
    }
    return [*bodies[:-1], *stream.closing_bodies(bodies[-1], totals)]


def _deltas(message: Json) -> list[Json]:
    opening = {
        key: value
        for key, value in message.items()
        if key not in PAYLOAD_KEYS or not is_payload(key, value)
    }
    payload = {key: message[key] for key in PAYLOAD_KEYS if key in message and key not in opening}
    if isinstance(calls := payload.get("tool_calls"), list):
        payload["tool_calls"] = [
            {**as_object(call), "index": index} for index, call in enumerate(calls)
        ]
    reasoning = {key: payload.pop(key) for key in REASONING_KEYS if key in payload}
    return [
        opening,
        *([reasoning] if reasoning else []),
        *({key: value} for key, value in payload.items()),
    ]


def text_as_chunk(body: Json, opening: bool) -> Json:
    """A `text_completion` event as a chat chunk."""
    choices = []
    for choice in map(as_object, body["choices"]):
        delta = {"role": "assistant"} if opening else {}
        if text := as_text(choice.get("text")):
            delta["content"] = text
        choices.append(
            {key: value for key, value in choice.items() if key != "text"} | {"delta": delta}
        )
    return {**body, "object": "chat.completion.chunk", "choices": choices}
