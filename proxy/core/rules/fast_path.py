"""Lets most events skip parsing and the rules.

Most events differ from the one before only in a few values: their text, and perhaps a time or some
padding. Once the rules treat such events alike, the latest one and what became of it are templates.
An event that fits the first, and whose text triggers no rule, is sent as the second says. The rules
catch up on the skipped text later, in one chunk.
"""

import functools
import re
from typing import Self

import orjson

from proxy.core.model.chunk import ENVELOPE_KEYS, PAYLOAD_KEYS, UPSTREAM, Chunk, is_payload
from proxy.core.rules.event_template import EventTemplate, EventWriter
from proxy.core.rules.pipeline import Pipeline
from proxy.core.text import jsonio
from proxy.core.text.jsonio import as_list, as_object, as_text

_MAX_EVENT_BYTES = 2048
_CREATED_LIMIT = 10**15  # a template's number slot takes 15 digits
# The rules catch up after this many events or characters. Each time costs as much as ten events do.
_CATCH_UP_EVENTS = 256
_CATCH_UP_CHARACTERS = 4096
_BACKSLASH = ord("\\")
_NO_TRIGGER = re.compile(r"\A(?!)")  # anchored, so that a search gives up at once


class FastPath:
    """Handles a run of events that are like one which has just passed the rules."""

    def __init__(
        self,
        event: bytes,
        fed: Chunk,
        sent: Chunk,
        pipeline: Pipeline,
        triggers: list[re.Pattern[str]],
    ) -> None:
        """Raises ValueError if the event cannot serve as a template."""
        text = _only_text(sent)
        free = {key.encode(): value for key, value in fed.body.items() if _is_free(key, value)}
        template = EventTemplate(event, text, free)
        self._match = template.pattern().match
        self._literals = template.literals
        self._text_index = template.text_index
        self._find_trigger = _any_of(tuple(triggers)).search

        self._input_writer = EventWriter(template, template)
        self._output_writer: EventWriter | None = None  # None if events leave as they came
        output = sent.encode()
        if output != event:
            self._output_writer = EventWriter(EventTemplate(output, text, free), template)
        # An edited chunk is encoded anew, which may spell the escapes in its text differently.
        self._reencodes_text = sent.raw is None

        self._pipeline = pipeline
        self._skipped_texts: list[str] = []
        self._skipped_characters = 0
        self._latest_groups: tuple[bytes, ...] = ()

    @classmethod
    def after(cls, event: bytes, fed: Chunk, sent: Chunk, pipeline: Pipeline) -> Self | None:
        """The fast path for events like this one, if there can be one.

        `event` has just been read as `fed`, and has left the rules as `sent`.
        """
        if not fed.raw or len(event) > _MAX_EVENT_BYTES:
            return None
        # A brace or quote outside the JSON, as in a comment, would be mistaken for a part of it.
        for mark in (b"{", b'"'):
            if event.count(mark) != fed.raw.count(mark):
                return None
        triggers = pipeline.triggers(fed)
        if triggers is None:
            return None
        try:
            return cls(event, fed, sent, pipeline, triggers)
        except ValueError:
            return None

    @property
    def was_used(self) -> bool:
        return bool(self._latest_groups)

    def run(self, data: bytes, at: int = 0) -> tuple[bytes, int]:
        """Take events from `at` for as long as they fit. Return what to send, and where they end.

        This runs for every token, so it is one loop that calls as little as it can.
        """
        start = at
        size = len(data)
        written: list[bytes] = []
        while at < size:
            match = self._match(data, at)
            if match is None:
                break
            groups = match.groups()
            if groups[::2] != self._literals:
                break

            # Most tokens have no escapes, and so need no JSON reader or writer.
            quoted = groups[self._text_index]
            has_escapes = _BACKSLASH in quoted
            try:
                text = orjson.loads(quoted) if has_escapes else quoted[1:-1].decode()
            except ValueError:
                break
            if self._find_trigger(text):
                break

            at = match.end()
            if self._output_writer is not None:
                reencoded = None
                if has_escapes and self._reencodes_text:
                    reencoded = orjson.dumps(text)
                written.append(self._output_writer.write(groups, reencoded))

            self._latest_groups = groups
            self._skipped_texts.append(text)
            self._skipped_characters += len(text)
            has_enough_events = len(self._skipped_texts) == _CATCH_UP_EVENTS
            if has_enough_events or self._skipped_characters >= _CATCH_UP_CHARACTERS:
                self.catch_up()

        if written:
            return b"".join(written), at
        return data[start:at], at

    def catch_up(self) -> None:
        """Feed the rules the latest event, with all the text that they have skipped."""
        if not self._skipped_texts:
            return
        text = "".join(self._skipped_texts)
        event = self._input_writer.write(self._latest_groups, orjson.dumps(text))
        raw = event[event.index(b"{") : event.rindex(b"}") + 1]
        chunk = Chunk(jsonio.read(raw)[0], raw, made_by=UPSTREAM)
        chunk.weight = len(self._skipped_texts)
        self._skipped_texts = []
        self._skipped_characters = 0
        self._pipeline.catch_up(chunk)


@functools.lru_cache(maxsize=256)
def _any_of(patterns: tuple[re.Pattern[str], ...]) -> re.Pattern[str]:
    alternatives = "|".join(pattern.pattern for pattern in patterns)
    if not alternatives:
        return _NO_TRIGGER
    return re.compile(alternatives, re.DOTALL)


def _is_free(key: str, value: object) -> bool:
    """Whether this top-level member may vary, because no rule looks at its value."""
    if key == "created":
        return type(value) is int and 0 < value < _CREATED_LIMIT
    if key in ENVELOPE_KEYS or key.startswith("error"):
        return False
    return type(value) in (str, int) and key.isidentifier()


def _only_text(chunk: Chunk) -> str:
    """The one text that is all of a chunk's payload. Raises ValueError if there is none."""
    if chunk.finish:
        raise ValueError("the chunk has a finish")
    payloads = []
    for key, value in chunk.delta.items():
        if key in PAYLOAD_KEYS and is_payload(key, value):
            payloads.append(value)

    calls = as_list(chunk.delta.get("tool_calls"))
    if len(calls) == 1 and len(payloads) == 1:
        function = as_object(as_object(calls[0]).get("function"))
        payloads = [function.get("arguments")]

    text = as_text(payloads[0])
    if not text or payloads.count(text) != len(payloads):
        raise ValueError("the chunk has no single text")
    return text
