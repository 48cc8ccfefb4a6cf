from typing import Any

from proxy.core.model.chunk import Chunk
from proxy.core.model.stream_state import StreamState
from proxy.core.rules.base import Rule, RuleExample
from proxy.core.text.jsonio import Json, as_text

_OBJECT = "chat.completion.chunk"


class Envelope(Rule):
    """Gives every chunk one `id`, and the `object`, `created`, `model`, `index` and `delta` that
    clients expect.

    Symptom: A typed client rejects chunks, an SDK skips them, or `choices[0]` raises.

    The first id that is not empty stands for the whole stream. `"error": null` goes. A chunk
    without a choice gets an empty one, or hands its fields to the next chunk if it opens the stream
    without an id. `logprobs` that has neither `content` nor any value becomes null. Where one
    choice was asked for, calls that come in further choices join the first.

    Can be wrong: Unless the request asks for several choices, every choice counts as number 0. A
    server that sends several unasked, in separate chunks, has them joined.
    """

    name = "envelope"
    default = True
    tidies = True
    per_choice = False
    outlives_attempt = True
    reads_text = False
    example = RuleExample(
        [
            {"id": "a1", "choices": [{"delta": {"content": "No"}}]},
            {"id": "a2", "choices": [{"index": 7}]},
        ]
    )

    def __init__(self, stream: StreamState, options: Any) -> None:
        super().__init__(stream, options)
        self._pinned: Json = {}  # the stream's envelope, once a chunk has settled it
        self._id: object = object()  # equal to no id, until one is pinned
        self._carried: Json = {}  # members of dropped chunks, which the next chunk takes along
        self._has_one_choice = stream.request.choice_count == 1

    def feed(self, chunk: Chunk) -> list[Chunk]:
        body = chunk.body
        choice = chunk.choice
        # Choices that came in one event, or in one whole reply, are really several.
        is_later_choice_of_reply = (
            chunk.index > 0 and not self.stream.request.stream and chunk.raw is None
        )
        if (chunk.part_of or is_later_choice_of_reply) and not self.stream.has_calls_apart:
            self._has_one_choice = False

        if not self._pinned:
            if choice is None and (not body.get("id") or body.get("usage")):
                self._carried |= chunk.extras
                return []
            self._pin(body)

        if self._has_valid_envelope(body) and not self._carried:
            if choice is None and body.get("usage") and body.get("choices") == []:
                return [chunk]
            if choice is not None and self._is_valid_choice(choice):
                return [chunk]

        repaired = self._repaired(chunk)
        if choice is None:
            return repaired.unless_blank()
        return [repaired]

    def _has_valid_envelope(self, body: Json) -> bool:
        model = body.get("model")
        return (
            body.get("id") == self._id
            and body.get("object") == _OBJECT
            and type(body.get("created")) is int
            and type(model) is str
            and model != ""
            and "error" not in body
        )

    def _is_valid_choice(self, choice: Json) -> bool:
        index = choice.get("index")
        if type(index) is not int or index < 0:
            return False
        if index > 0 and self._has_one_choice:
            return False
        if _has_hollow_logprobs(choice):
            return False
        return type(choice.get("delta")) is dict and "finish_reason" in choice

    def _pin(self, body: Json) -> None:
        self._pinned = self.stream.envelope()
        if body.get("id"):
            self._pinned["id"] = str(body["id"])
        self._pinned |= self._time_and_model(body)
        self._id = self._pinned["id"]

    def _time_and_model(self, body: Json) -> Json:
        """The body's own where they are usable, else the pinned ones."""
        try:
            created = int(float(body["created"]))
        except (KeyError, TypeError, ValueError, OverflowError):
            created = 0
        return {
            "created": created or self._pinned["created"],
            "model": as_text(body.get("model")) or self._pinned["model"],
        }

    def _repaired(self, chunk: Chunk) -> Chunk:
        body = {**chunk.body, **self._pinned, **self._time_and_model(chunk.body)}
        for key, value in self._carried.items():
            if body.get(key) is None:
                body[key] = value
        self._carried = {}
        body.pop("error", None)

        if chunk.choice is None and body.get("usage"):
            body["choices"] = []
        else:
            choice = dict(chunk.choice or {})
            choice["index"] = 0 if self._has_one_choice else max(chunk.index, 0)
            choice["delta"] = chunk.delta
            choice["finish_reason"] = chunk.finish
            if _has_hollow_logprobs(choice):
                choice["logprobs"] = None
            body["choices"] = [choice]
        return chunk.with_body(body)


def _has_hollow_logprobs(choice: Json) -> bool:
    """Typed clients want `content` there, and some servers send the old API's members, all null."""
    logprobs = choice.get("logprobs")
    if not logprobs or not isinstance(logprobs, dict):
        return False
    return "content" not in logprobs and not any(logprobs.values())
