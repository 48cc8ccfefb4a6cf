from collections import defaultdict
from typing import Any

from proxy.core.model.chunk import PAYLOAD_KEYS, REASONING_KEYS, Chunk, is_payload
from proxy.core.model.stream_state import StreamState
from proxy.core.rules.base import Rule, RuleExample
from proxy.core.rules.structure.surrogates import SurrogateJoiner
from proxy.core.text import jsonio
from proxy.core.text.jsonio import Json, as_object

_TEXT_KEYS = (*REASONING_KEYS, "content", "refusal")
_KINDS = (REASONING_KEYS, ("content",), ("tool_calls",))  # in the order that a reader expects them
_PART_TYPES: dict[str | None, str] = {
    **dict.fromkeys(("text", "output_text", "summary_text", "reasoning_text", None), ""),
    **dict.fromkeys(("thinking", "reasoning"), "reasoning_content"),
    "refusal": "refusal",
}
_PART_BODIES = ("text", "thinking", "reasoning", "summary", "refusal", "content")


class ContentShape(Rule):
    """Makes content and reasoning plain strings, with one kind of payload in each delta.

    Symptom: The answer is blank or reads "[object Object]", digits vanish, or each reasoning token opens a new block.

    A list of parts becomes text, and its thinking parts `reasoning_content`. Parts with no text form are kept under
    `content_parts`. A number becomes its digits as written. The halves of a surrogate pair are joined. Empty members
    beside real payload go. Reasoning, content and tool calls that share a delta are sent in that order. Content
    or calls that come only in a `message` on the finish chunk become deltas.

    Can be wrong: A client made for Mistral's own API expects the list of parts.
    """

    name = "content_shape"
    default = True
    reads_text = False
    example = RuleExample(
        [
            {
                "content": [
                    {"type": "thinking", "thinking": "Look"},
                    {"type": "text", "text": "At "},
                ]
            },
            {"content": 12},
        ]
    )

    def __init__(self, stream: StreamState, options: Any) -> None:
        super().__init__(stream, options)
        self._joiners: defaultdict[str, SurrogateJoiner] = defaultdict(SurrogateJoiner)
        self._latest: Chunk | None = None
        self._opened = False
        self._streamed: set[str] = set()

    def feed(self, chunk: Chunk) -> list[Chunk]:
        if chunk.finish and (parts := self._closing_message_as_delta(chunk)):
            return [*self._shaped(parts[0]), parts[1]]
        return self._shaped(chunk)

    def flush(self, finish: str | None) -> list[Chunk]:
        rests = {key: rest for key, joiner in self._joiners.items() if (rest := joiner.flush())}
        return [self._latest.sibling({key: rest}) for key, rest in rests.items() if self._latest]

    def _closing_message_as_delta(self, finish: Chunk) -> tuple[Chunk, Chunk] | None:
        message = as_object(finish.choice_extras.get("message"))
        keys = (
            ("content", "tool_calls") if self._streamed else PAYLOAD_KEYS
        )  # reasoning has several spellings
        unsaid = {
            key: message[key] for key in keys if message.get(key) and key not in self._streamed
        }
        if not unsaid or finish.has_payload:
            return None
        choice = {key: value for key, value in (finish.choice or {}).items() if key != "message"}
        if rest := {
            key: value for key, value in message.items() if value and key not in (*unsaid, "role")
        }:
            choice["message"] = rest
        return finish.sibling(unsaid), finish.with_body({**finish.body, "choices": [choice]})

    def _shaped(self, chunk: Chunk) -> list[Chunk]:
        self._streamed.update(filter(chunk.delta.get, PAYLOAD_KEYS))
        if (
            chunk.content
            and len(chunk.delta) == 1
            and chunk.content[-1] < "\ud800"
            and not self._joiners
        ):
            self._opened = True
            return [chunk]
        opening, self._opened, self._latest = not self._opened, True, chunk
        if not chunk.delta or (
            opening
            and chunk.delta.keys() <= {"role", "content"}
            and chunk.delta.get("content") in ("", None)
        ):
            return [chunk]  # how nearly every stream opens and ends
        delta = self._with_whole_characters(_with_strings(chunk.delta))
        if not opening:  # an opening chunk states empty members on purpose
            delta = _without_filler(delta)
        kinds = [keys for keys in _KINDS if any(delta.get(key) for key in keys)]
        if len(kinds) < 2:
            return [chunk if delta == chunk.delta else chunk.with_choice(delta=delta)]

        parts = [{key: delta.pop(key) for key in keys if key in delta} for keys in kinds]
        keeper = (
            kinds.index(("content",)) if ("content",) in kinds else 0
        )  # logprobs belong to the content
        output = [chunk.sibling(part) for part in parts]
        output[keeper] = chunk.with_choice(delta=delta | parts[keeper], finish_reason=None)
        if chunk.finish:
            output[-1] = output[-1].with_choice(finish_reason=chunk.finish)
        for part in output:
            part.split_from = "call" if ("tool_calls",) in kinds else chunk.split_from
        return output

    def _with_whole_characters(self, delta: Json) -> Json:
        for key in _TEXT_KEYS:
            text = delta.get(key)
            if text and (key in self._joiners or "\ud800" <= text[-1] <= "\udbff"):
                delta[key] = self._joiners[key].feed(text)
        return delta


def _with_strings(delta: Json) -> Json:
    mended = dict(delta)
    odd = [key for key in _TEXT_KEYS if not isinstance(delta.get(key), str | None)]
    texts: defaultdict[str, list[str]] = defaultdict(list)
    others: list[Any] = []
    for key in odd:
        mended[key] = ""
        _collect(delta[key], key, texts, others)
    for key, pieces in texts.items():
        mended[key] = (mended.get(key) or "") + "".join(pieces)
    return mended | {"content_parts": others} if others else mended


def _collect(value: Any, key: str, texts: defaultdict[str, list[str]], others: list[Any]) -> None:
    if isinstance(value, list):
        for part in value:
            _collect(part, key, texts, others)
    elif isinstance(value, dict):
        kind = value.get("type")
        body = next((name for name in _PART_BODIES if name in value), None)
        if body is None or not isinstance(kind, str | None) or kind not in _PART_TYPES:
            others.append(value)
            return
        _collect(value[body], _PART_TYPES[kind] or key, texts, others)
        if rest := {
            name: item
            for name, item in value.items()
            if item and name not in (body, "type", "closed")
        }:
            others.append({"type": kind, **rest})  # such as a thinking part's signature
    elif value is not None:
        texts[key].append(value if isinstance(value, str) else jsonio.write_text(value))


def _without_filler(delta: Json) -> Json:
    speaks = any(is_payload(key, value) for key, value in delta.items() if key in PAYLOAD_KEYS)
    filler = {key for key in _TEXT_KEYS if speaks and delta.get(key) == ""}
    if delta.get("tool_calls"):  # some servers want it back with the call, empty or not
        filler -= {*REASONING_KEYS}
    if delta.get("tool_calls") == []:
        filler.add("tool_calls")
    if (
        (stub := as_object(delta.get("function_call")))
        and "name" in stub
        and not any(stub.values())
    ):
        filler.add("function_call")
    return {key: value for key, value in delta.items() if key not in filler}
