import re
from typing import Any

from proxy.core.model.chunk import Chunk
from proxy.core.model.schema import Schema
from proxy.core.model.stream_state import StreamState
from proxy.core.rules.base import RuleExample
from proxy.core.rules.markup.call_tags import ends_inside_call
from proxy.core.rules.markup.think_tags import THINK_TAGS, ThinkBlock
from proxy.core.text.embedded_json import EmbeddedValue, embedded_values
from proxy.core.text.jsonio import as_list
from proxy.core.text.scanner import NEWLINES, Markers, Scanner, Step, markers

_FENCE = "```"
_LANGUAGE = re.compile(r"\w*")
_JSON_LANGUAGES = ("", "json", "jsonc", "json5")
_OPENING_FENCE = re.compile(r"```\w*\Z")
_INITIALS_OF_CONSTANTS = "tfn"  # true, false and null
_END_OF_TEXT = Markers([])  # with nothing to find, a search runs to the end
_THINK_OPENERS = Markers(THINK_TAGS)
_THINK_CLOSERS = Markers(THINK_TAGS.values())
# A value that one of these follows is not the last, so its end need not leave the fast path.
_GOES_ON = (",", "]", "}")
_MAY_END_VALUE = re.compile(r"[}\]](?![,\]}])")


class JsonAnswer(ThinkBlock):
    """Under a JSON `response_format`, leaves nothing but the JSON in the content.

    Symptom: The client asked for JSON and cannot parse the answer: it is in a code fence, has prose
    or a think block around it, or is blank.

    A fence goes. A think block, and prose around the one JSON value, move to the reasoning. If the
    model stopped with no content and all of its reasoning is JSON, that is the answer too. An
    answer that opens as JSON, or with a fence of it, streams at once. One that opens with prose
    waits for its end, and leaves as it came unless it has exactly one whole value, of the schema's
    type and with its required members. A value in the tags of a tool call is no answer. A reply
    that goes on from a last assistant message is left alone.

    Can be wrong: A refusal in prose that quotes such a value has it taken as the answer. A fence is
    dropped before it is known whether its JSON is whole, and the only one.
    """

    name = "json_answer"
    default = True
    example = RuleExample(
        ["```json\n", '{"tide": ', '"high"}', "\n```"], {"response_format": {"type": "json_object"}}
    )

    def __init__(self, stream: StreamState, options: Any) -> None:
        super().__init__(stream, options)
        schema = stream.request.json_schema
        # After a prefill the reply is only the rest of a value, which may hold a whole one.
        self.retired = schema is None or stream.request.has_prefill
        self._schema = Schema.of(schema or {})
        self._required = as_list((schema or {}).get("required"))
        self._is_in_value = False
        self._has_answered = False
        self._thoughts: list[str] | None = []  # None once they cannot be the answer
        self._thought_chars = 0
        self._latest: Chunk | None = None

    def feed(self, chunk: Chunk) -> list[Chunk]:
        if self._thoughts is not None:
            self._latest = chunk
            self._note_thought(chunk.reasoning)
        if chunk.delta.get("reasoning") and not chunk.delta.get("reasoning_content"):
            self.thought_key = "reasoning"
        return super().feed(chunk)

    def flush(self, finish: str | None) -> list[Chunk]:
        output = super().flush(finish)
        has_stopped = finish == "stop" and not self.stream.out_of_budget and not self.saw_call
        if not has_stopped or self._has_answered or not self._thoughts or not self._latest:
            return output
        reasoning = "".join(self._thoughts)
        self.stream.note_held(len(reasoning))
        found = self._the_one_value(reasoning)
        if not found or _prose_around(found, reasoning):
            return output
        return [*output, self._latest.sibling({"content": reasoning[found.start : found.end]})]

    def trigger(self, chunk: Chunk) -> re.Pattern[str]:
        if self._is_in_value and chunk.content and not self.is_holding:
            return _MAY_END_VALUE
        return super().trigger(chunk)

    def say(self, text: str) -> None:
        if not self._has_answered and text.strip():
            self._has_answered = True
            self._thoughts = None
        super().say(text)

    def think(self, text: str) -> None:
        self._note_thought(text)
        super().think(text)

    def parse(self, text: Scanner) -> Step[None]:
        blank = yield from text.span()
        opener = yield from text.accept(_THINK_OPENERS)
        if opener:
            yield from text.span(NEWLINES)
            yield from self.read_reasoning(text, THINK_TAGS[opener])
            blank = yield from text.span()
        is_fenced = yield from self._accept_fence(text)
        first = yield from text.peek()
        opens_as_json = first == "{" or (first == "[" and not (yield from _sees_label(text)))
        if is_fenced or opens_as_json:
            if not is_fenced:
                self.say(blank)
            yield from self._stream_value(text, first, is_fenced)
        elif not self._may_be_scalar():
            yield from self._read_prose(text, blank)
        else:
            self.say(blank)

    def _accept_fence(self, text: Scanner) -> Step[bool]:
        """Take the opening of a fence, if an object or an array follows it."""
        text.mark()
        if (yield from text.accept(markers((_FENCE,)))):
            language = yield from text.span(_LANGUAGE)
            yield from text.span()
            first = yield from text.peek()
            if language.lower() in _JSON_LANGUAGES and first in ("{", "["):
                text.unmark()
                return True
        text.rewind()
        return False

    def _stream_value(self, text: Scanner, first: str, is_fenced: bool) -> Step[None]:
        # Prose may open with a bracket too, as in "[1] says so".
        if first == "[" and not is_fenced and "array" not in self._schema.types:
            return
        self._is_in_value = True
        yield from text.copy_json(self.say)
        self._is_in_value = False
        if (yield from text.peek()) in _GOES_ON:
            return
        if not is_fenced:
            while (yield from text.peek()).isspace():
                self.say(text.take(1))
        rest = yield from _read_rest(text)
        prose = rest.strip().removeprefix(_FENCE).strip()
        others = embedded_values(prose)
        has_another_value = any(each.value is None or self._may_answer(each) for each in others)
        if has_another_value or _is_rest_of_json(prose) or (prose and self.saw_call):
            self.say(rest)
        elif rest:
            self.discard(rest)
            self.think(prose)

    def _read_prose(self, text: Scanner, blank: str) -> Step[None]:
        prose = blank + (yield from _read_rest(text))
        found = None
        if self.has_stopped() and not self.saw_call:
            found = self._the_one_value(prose)
        if not found or ends_inside_call(prose[: found.start]):
            self.say(prose)
            return
        self.discard(prose)
        self.think(_prose_around(found, prose))
        self.say(prose[found.start : found.end])

    def _the_one_value(self, text: str) -> EmbeddedValue | None:
        values = embedded_values(text)
        # A template may have opened a think block. What stands before its end was only drafted.
        closer = _THINK_CLOSERS.pattern.search(text)
        if closer and not any(each.start < closer.start() < each.end for each in values):
            values = [each for each in values if each.start >= closer.end()]
        if any(each.value is None for each in values):
            return None
        answers = list(filter(self._may_answer, values))
        if len(answers) != 1:
            return None
        return answers[0]

    def _may_answer(self, found: EmbeddedValue) -> bool:
        """Prose also has such values as `[1]` and `{}`."""
        value = found.value
        if isinstance(value, dict):
            has_required = all(key in value for key in self._required if isinstance(key, str))
            return bool(value) and has_required and self._schema.takes("object")
        if not self._schema.types:
            return any(isinstance(item, dict) for item in as_list(value))
        item = self._schema.item
        has_right_items = not item.types or all(map(item.allows, as_list(value)))
        return "array" in self._schema.types and has_right_items

    def _may_be_scalar(self) -> bool:
        return bool(self._schema.types - {"object", "array", "null"})

    def _note_thought(self, text: str) -> None:
        if self._thoughts is None or not text:
            return
        if not self._thoughts:
            text = text.lstrip()
        self._thought_chars += len(text)
        is_prose = not self._thoughts and text[:1] not in ("", "{", "[", _FENCE[0])
        if is_prose or self._thought_chars > self.stream.limits.max_held_chars:
            self._thoughts = None
        elif text:
            self._thoughts.append(text)


def _sees_label(text: Scanner) -> Step[bool]:
    """Whether the bracket here opens a word such as "[Answer]", as no JSON array does."""
    text.mark()
    text.take(1)
    first_inside = yield from text.peek()
    text.rewind()
    return first_inside.isalpha() and first_inside not in _INITIALS_OF_CONSTANTS


def _read_rest(text: Scanner) -> Step[str]:
    pieces: list[str] = []
    yield from text.until(_END_OF_TEXT, pieces.append)
    return "".join(pieces)


def _is_rest_of_json(text: str) -> bool:
    """A stray quotation mark or bracket makes a value seem to end early."""
    has_spare_closer = text.count("}") > text.count("{") or text.count("]") > text.count("[")
    return has_spare_closer or text.startswith('"')


def _prose_around(found: EmbeddedValue, text: str) -> str:
    """Without the value's own fence, and without the end of a think block before it."""
    before = _OPENING_FENCE.sub("", text[: found.start].rstrip()).strip()
    for closer in _THINK_CLOSERS.all:
        before = before.removesuffix(closer).rstrip()
    after = text[found.end :].strip().removeprefix(_FENCE).strip()
    return "\n\n".join(filter(None, (before, after)))
