from collections import defaultdict
from typing import Any

from proxy.core.model.chunk import PAYLOAD_KEYS, REASONING_KEYS, Chunk, SentWith, is_payload
from proxy.core.model.stream_state import StreamState
from proxy.core.rules.base import Rule, RuleExample
from proxy.core.rules.structure.surrogates import FIRST_HIGH_HALF, LAST_HIGH_HALF, SurrogateJoiner
from proxy.core.text import jsonio
from proxy.core.text.jsonio import Json, as_object

_TEXT_KEYS = (*REASONING_KEYS, "content", "refusal")

# The kinds of payload, each as its delta keys, in the order that a reader expects them.
_CONTENT = ("content",)
_CALLS = ("tool_calls",)
_KINDS: tuple[tuple[str, ...], ...] = (REASONING_KEYS, _CONTENT, _CALLS)

# The delta key that takes the text of a part, by the part's type. With "" it stays where it is.
_KEY_BY_PART_TYPE: dict[str | None, str] = {
    None: "",
    "text": "",
    "output_text": "",
    "summary_text": "",
    "reasoning_text": "",
    "thinking": "reasoning_content",
    "reasoning": "reasoning_content",
    "refusal": "refusal",
}
# The members in which a part may have its text. The first that it has counts.
_PART_TEXT_MEMBERS = ("text", "thinking", "reasoning", "summary", "refusal", "content")


class ContentShape(Rule):
    """Makes content and reasoning plain strings, with one kind of payload in each delta.

    Symptom: The answer is blank or reads "[object Object]", digits vanish, or each reasoning token
    opens a new block.

    A list of parts becomes text, and its thinking parts `reasoning_content`. Parts with no text
    form are kept under `content_parts`. A number becomes its digits as written. The halves of a
    surrogate pair are joined. Empty members beside real payload go. Reasoning, content and tool
    calls that share a delta are sent in that order. Content or calls that come only in a `message`
    on the finish chunk become deltas.

    Can be wrong: A client made for Mistral's own API expects the list of parts.
    """

    name = "content_shape"
    default = True
    tidies = True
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
        self._is_first_chunk = True
        self._streamed_keys: set[str] = set()  # the payload keys that have had a value

    def feed(self, chunk: Chunk) -> list[Chunk]:
        if chunk.finish:
            payload = self._payload_only_in_message(chunk)
            if payload:
                output = self._shaped(chunk.sibling(payload))
                return [*output, _without_in_message(chunk, payload)]
        return self._shaped(chunk)

    def flush(self, finish: str | None) -> list[Chunk]:
        output = []
        for key, joiner in self._joiners.items():
            rest = joiner.flush()
            if rest and self._latest is not None:
                output.append(self._latest.sibling({key: rest}))
        return output

    def _payload_only_in_message(self, finish: Chunk) -> Json:
        """What the finish chunk's `message` has, and no delta had."""
        if finish.has_payload:
            return {}
        keys: tuple[str, ...] = PAYLOAD_KEYS
        if self._streamed_keys:
            # Reasoning has several spellings, so it may have been streamed under another key.
            keys = ("content", "tool_calls")
        message = as_object(finish.choice_extras.get("message"))
        payload = {}
        for key in keys:
            if message.get(key) and key not in self._streamed_keys:
                payload[key] = message[key]
        return payload

    def _shaped(self, chunk: Chunk) -> list[Chunk]:
        self._streamed_keys.update(filter(chunk.delta.get, PAYLOAD_KEYS))
        is_first = self._is_first_chunk
        self._is_first_chunk = False
        is_only_content = chunk.content and len(chunk.delta) == 1
        if is_only_content and chunk.content[-1] < FIRST_HIGH_HALF and not self._joiners:
            return [chunk]

        self._latest = chunk
        # This is how nearly every stream opens and ends.
        if not chunk.delta or (is_first and _has_only_role(chunk.delta)):
            return [chunk]

        delta = self._with_whole_characters(_with_strings(chunk.delta))
        if not is_first:  # a first chunk states empty members on purpose
            delta = _without_filler(delta)
        kinds = [keys for keys in _KINDS if any(map(delta.get, keys))]
        if len(kinds) > 1:
            return _split_by_kind(chunk, delta, kinds)
        if delta == chunk.delta:
            return [chunk]
        return [chunk.with_choice(delta=delta)]

    def _with_whole_characters(self, delta: Json) -> Json:
        for key in _TEXT_KEYS:
            text = delta.get(key)
            if not text:
                continue
            if key in self._joiners or FIRST_HIGH_HALF <= text[-1] <= LAST_HIGH_HALF:
                delta[key] = self._joiners[key].feed(text)
        return delta


def _has_only_role(delta: Json) -> bool:
    return delta.keys() <= {"role", "content"} and delta.get("content") in ("", None)


def _without_in_message(finish: Chunk, payload: Json) -> Chunk:
    """The finish chunk, with only what is left of its `message` once `payload` has been sent."""
    choice = dict(finish.choice or {})
    rest = {}
    for key, value in choice.pop("message").items():
        if value and key != "role" and key not in payload:
            rest[key] = value
    if rest:
        choice["message"] = rest
    return finish.with_body({**finish.body, "choices": [choice]})


def _split_by_kind(chunk: Chunk, delta: Json, kinds: list[tuple[str, ...]]) -> list[Chunk]:
    """One chunk for each kind of payload in `delta`."""
    other_members = dict(delta)
    payloads = []
    for keys in kinds:
        payloads.append({key: other_members.pop(key) for key in keys if key in delta})
    output = [chunk.sibling(payload) for payload in payloads]

    # One of them keeps all else that the chunk had. Logprobs belong to the content.
    keeper = 0
    if _CONTENT in kinds:
        keeper = kinds.index(_CONTENT)
    output[keeper] = chunk.with_choice(delta=other_members | payloads[keeper], finish_reason=None)

    if chunk.finish:
        output[-1] = output[-1].with_choice(finish_reason=chunk.finish)
    if _CALLS in kinds:
        for each in output:
            each.sent_with = SentWith.CALL
    return output


def _with_strings(delta: Json) -> Json:
    """A copy in which every text member is a string or null."""
    result = dict(delta)
    texts: defaultdict[str, list[str]] = defaultdict(list)
    other_parts: list[Json] = []
    for key in _TEXT_KEYS:
        value = delta.get(key)
        if value is not None and not isinstance(value, str):
            result[key] = ""
            _collect(value, key, texts, other_parts)
    for key, pieces in texts.items():
        earlier_text = result.get(key) or ""
        result[key] = earlier_text + "".join(pieces)
    if other_parts:
        result["content_parts"] = other_parts
    return result


def _collect(
    value: Any, key: str, texts: defaultdict[str, list[str]], other_parts: list[Json]
) -> None:
    """Add the text in `value` to `texts`, by delta key, and all else to `other_parts`."""
    if isinstance(value, str):
        texts[key].append(value)
    elif isinstance(value, list):
        for part in value:
            _collect(part, key, texts, other_parts)
    elif isinstance(value, dict):
        member = _text_member(value)
        if member is None:
            other_parts.append(value)
            return
        part_type = value.get("type")
        _collect(value[member], _KEY_BY_PART_TYPE[part_type] or key, texts, other_parts)
        used = (member, "type", "closed")
        rest = {name: item for name, item in value.items() if item and name not in used}
        if rest:  # such as a thinking part's signature
            other_parts.append({"type": part_type, **rest})
    elif value is not None:
        texts[key].append(jsonio.write_text(value))


def _text_member(part: Json) -> str | None:
    """The name of the member that has the part's text, or None if it has no text form."""
    part_type = part.get("type")
    if not isinstance(part_type, str | None) or part_type not in _KEY_BY_PART_TYPE:
        return None
    for name in _PART_TEXT_MEMBERS:
        if name in part:
            return name
    return None


def _without_filler(delta: Json) -> Json:
    """Without the empty members that some servers put in every delta."""
    filler: set[str] = set()
    has_payload = any(is_payload(key, value) for key, value in delta.items() if key in PAYLOAD_KEYS)
    if has_payload:
        filler = {key for key in _TEXT_KEYS if delta.get(key) == ""}

    calls = delta.get("tool_calls")
    if calls:
        # Some servers want the reasoning back with the call, empty or not.
        filler.difference_update(REASONING_KEYS)
    elif calls == []:
        filler.add("tool_calls")

    function_call = as_object(delta.get("function_call"))
    if "name" in function_call and not any(function_call.values()):
        filler.add("function_call")
    return {key: value for key, value in delta.items() if key not in filler}
