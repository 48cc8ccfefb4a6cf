from typing import Any

from proxy.core.model.chunk import Chunk
from proxy.core.model.stream_state import StreamState
from proxy.core.rules.base import Rule, RuleExample
from proxy.core.text.jsonio import Json, as_text

_OBJECT = "chat.completion.chunk"


class Envelope(Rule):
    """Gives every chunk one `id`, and the `object`, `created`, `model`, `index` and `delta` that clients expect.

    Symptom: A typed client rejects chunks, an SDK skips them, or `choices[0]` raises.

    The first id that is not empty stands for the whole stream. `"error": null` goes. A chunk without a choice gets an
    empty one, or hands its fields to the next chunk if it opens the stream without an id.

    Can be wrong: Unless the request asks for several choices, every choice counts as number 0. A server that sends
    several unasked, in separate chunks, has them joined.
    """

    name = "envelope"
    default = True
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
        self._pinned: Json = {}
        self._id: object = object()  # equal to no id, until one is pinned
        self._carried: Json = {}
        self._one_choice = stream.request.choices == 1

    def feed(self, chunk: Chunk) -> list[Chunk]:
        body, choice = chunk.body, chunk.choice
        if chunk.part_of or (
            chunk.index > 0 and not self.stream.request.stream and chunk.raw is None
        ):
            self._one_choice = False
        if not self._pinned:
            if choice is None and (not body.get("id") or body.get("usage")):
                self._carried |= chunk.extras
                return []
            self._pin(body)
        if self._is_whole(body) and not self._carried:
            if choice is None and body.get("usage") and body.get("choices") == []:
                return [chunk]
            if choice is not None and self._is_whole_choice(choice):
                return [chunk]
        return self._mended(chunk)

    def _is_whole(self, body: Json) -> bool:
        return (
            body.get("id") == self._id
            and body.get("object") == _OBJECT
            and type(body.get("created")) is int
            and type(model := body.get("model")) is str
            and model != ""
            and "error" not in body
        )

    def _is_whole_choice(self, choice: Json) -> bool:
        index = choice.get("index")
        return (
            type(index) is int
            and (index == 0 or (index > 0 and not self._one_choice))
            and type(choice.get("delta")) is dict
            and "finish_reason" in choice
        )

    def _pin(self, body: Json) -> None:
        self._pinned = self.stream.envelope()
        if body.get("id"):
            self._pinned["id"] = str(body["id"])
        self._pinned |= self._time_and_model(body)
        self._id = self._pinned["id"]

    def _time_and_model(self, body: Json) -> Json:
        try:
            created = int(float(body["created"]))
        except (KeyError, TypeError, ValueError, OverflowError):
            created = 0
        return {
            "created": created or self._pinned["created"],
            "model": as_text(body.get("model")) or self._pinned["model"],
        }

    def _mended(self, chunk: Chunk) -> list[Chunk]:
        body = {**chunk.body, **self._pinned, **self._time_and_model(chunk.body)}
        body |= {key: value for key, value in self._carried.items() if body.get(key) is None}
        body.pop("error", None)
        self._carried = {}
        index = 0 if self._one_choice else max(chunk.index, 0)
        choice = {
            **(chunk.choice or {}),
            "index": index,
            "delta": chunk.delta,
            "finish_reason": chunk.finish,
        }
        body["choices"] = [] if chunk.choice is None and body.get("usage") else [choice]
        mended = chunk.with_body(body)
        return mended.unless_blank() if chunk.choice is None else [mended]
