"""Lets most events skip parsing and the rules.

Most events differ from the one before only in a few values: their text, and perhaps a time or some padding. Once the
rules treat such events alike, the latest one and what became of it are a template. An event that fits it, and whose
text triggers no rule, is sent as the template says. The rules hear of that text later, in one chunk.
"""

import functools
import re

import orjson

from proxy.core.model.chunk import ENVELOPE_KEYS, PAYLOAD_KEYS, REASONING_KEYS, Chunk, is_payload
from proxy.core.rules.pipeline import Pipeline
from proxy.core.text import jsonio
from proxy.core.text.jsonio import as_list, as_object, as_text

_MAX_EVENT_BYTES = 2048
# The rules hear of skipped text after this many events or characters. Each time costs as much as ten events do.
_CATCH_UP_EVENTS = 256
_CATCH_UP_CHARACTERS = 4096
_BACKSLASH = ord("\\")
_TEXT = b""  # the name of the slot that holds the text
_TEXT_KEYS = {
    key.encode()
    for key in ("content", *REASONING_KEYS, "reasoning_text", "thinking", "text", "arguments")
}
_IN_STRING = rb'[^"\\]*+(?:\\.[^"\\]*+)*+'
_MEMBER = re.compile(rb'"(%b)"(?:\s*:\s*("%b"|\d++(?![.eE]))?)?' % (_IN_STRING, _IN_STRING))
_SLOT_PATTERNS = {
    "text": rb'("(?!")[^"\\\0-\x1f]{0,400}+(?:\\.[^"\\]{0,40}+){0,32}+")',
    "padding": rb'("[ !#-\[\]-~]{0,100}+")',
    "number": rb"([1-9]\d{0,14}+)",
}

_Slot = tuple[bytes, str]  # its name and its kind


class _Template:
    """An event, cut at the values that may vary."""

    def __init__(self, event: bytes, text: str, free: dict[bytes, object]) -> None:
        """Raises ValueError unless it is certain where the text and the `free` top-level members stand."""
        self.literals: list[bytes] = []
        self.slots: list[_Slot] = []
        at = 0
        for member in _MEMBER.finditer(event):
            key, spelled = member.groups()
            if key in free:
                if (
                    event.count(b'"%b"' % key) > 1
                    or not spelled
                    or orjson.loads(spelled) != free[key]
                ):
                    raise ValueError(key)
                self.slots.append((key, "padding" if spelled.startswith(b'"') else "number"))
            elif key in _TEXT_KEYS and spelled and orjson.loads(spelled) == text:
                self.slots.append((_TEXT, "text"))
            elif spelled and b"\\" in key:
                raise ValueError(key)
            else:
                continue
            self.literals.append(event[at : member.start(2)])
            at = member.end(2)
        self.literals.append(event[at:])
        if (_TEXT, "text") not in self.slots:
            raise ValueError(text)

    def filler(self, source: "_Template") -> tuple[bytes, list[int]]:
        """A format string, and for each of its gaps the group of `source`'s pattern that fills it."""
        groups = [2 + 2 * source.slots.index(slot) for slot in self.slots]
        return b"%b".join(literal.replace(b"%", b"%%") for literal in self.literals), groups


@functools.lru_cache(maxsize=256)
def _pattern(lengths: tuple[int, ...], kinds: tuple[str, ...]) -> re.Pattern[bytes]:
    """Compiling is slow, so the pattern knows only the literals' lengths, and serves every stream of a server."""
    first_text = kinds.index("text")
    slots = [
        rb"(\%d)" % (2 + 2 * first_text)
        if kind == "text" and position > first_text
        else _SLOT_PATTERNS[kind]
        for position, kind in enumerate(kinds)
    ]
    return re.compile(
        b"".join(b"(.{%d})%b" % pair for pair in zip(lengths, [*slots, b""], strict=True)),
        re.DOTALL,
    )


@functools.lru_cache(maxsize=256)
def _any_of(patterns: tuple[re.Pattern[str], ...]) -> re.Pattern[str]:
    return re.compile("|".join(pattern.pattern for pattern in patterns) or r"\A(?!)", re.DOTALL)


class FastPath:
    def __init__(
        self,
        event: bytes,
        fed: Chunk,
        sent: Chunk,
        pipeline: Pipeline,
        triggers: list[re.Pattern[str]],
    ) -> None:
        text = _only_text(sent)
        free: dict[bytes, object] = {
            key.encode(): value for key, value in fed.body.items() if _is_free(key, value)
        }
        source, output = _Template(event, text, free), sent.encode()
        self._match = _pattern(
            tuple(map(len, source.literals)), tuple(kind for _, kind in source.slots)
        ).match
        self._literals = tuple(source.literals)
        self._input = source.filler(source)
        self._text_group = 2 + 2 * source.slots.index((_TEXT, "text"))
        self._output = None if output == event else _Template(output, text, free).filler(source)
        self._is_rewritten = (
            sent.raw is None
        )  # then the text is spelled anew, as the full way would
        self._is_triggered = _any_of(tuple(triggers)).search
        self._pipeline = pipeline
        self._texts: list[str] = []
        self._characters = 0  # of those texts
        self._latest: tuple[bytes, ...] = ()

    @classmethod
    def after(cls, event: bytes, fed: Chunk, sent: Chunk, pipeline: Pipeline) -> "FastPath | None":
        """`event` has just been read as `fed`, and left the rules as `sent`."""
        if not fed.raw or len(event) > _MAX_EVENT_BYTES or event.count(b"{") != fed.raw.count(b"{"):
            return None
        if event.count(b'"') != fed.raw.count(b'"') or (triggers := pipeline.triggers(fed)) is None:
            return None
        try:
            return cls(event, fed, sent, pipeline, triggers)
        except ValueError:
            return None

    def run(self, data: bytes, at: int = 0) -> tuple[bytes, int]:
        """Take events from `at` for as long as they fit. Return what to send for them, and where they end."""
        start = at
        made: list[bytes] = []
        while (found := self._match(data, at)) and (groups := found.groups())[
            ::2
        ] == self._literals:
            spelled = groups[self._text_group - 1]
            has_escapes = (
                _BACKSLASH in spelled
            )  # most tokens have none, and so need no JSON reader or writer
            try:
                text = orjson.loads(spelled) if has_escapes else spelled[1:-1].decode()
            except ValueError:
                break
            if self._is_triggered(text):
                break
            at, self._latest = found.end(), groups
            if self._output:
                spelled_anew = orjson.dumps(text) if has_escapes and self._is_rewritten else None
                made.append(self._fill(self._output, groups, spelled_anew))
            self._texts.append(text)
            self._characters += len(text)
            if len(self._texts) == _CATCH_UP_EVENTS or self._characters >= _CATCH_UP_CHARACTERS:
                self.catch_up()
            if at == len(data):
                break
        return b"".join(made) if made else data[start:at], at

    @property
    def was_used(self) -> bool:
        return bool(self._latest)

    def catch_up(self) -> None:
        if self._texts:
            event = self._fill(self._input, self._latest, orjson.dumps("".join(self._texts)))
            raw = event[event.index(b"{") : event.rindex(b"}") + 1]
            chunk = Chunk(jsonio.read(raw)[0], raw, "")
            chunk.weight, self._texts = len(self._texts), []
            self._characters = 0
            self._pipeline.catch_up(chunk)

    def _fill(
        self, filler: tuple[bytes, list[int]], groups: tuple[bytes, ...], text: bytes | None
    ) -> bytes:
        form, wanted = filler
        return form % tuple(
            [text if text and group == self._text_group else groups[group - 1] for group in wanted]
        )


def _is_free(key: str, value: object) -> bool:
    """Whether no rule minds this top-level member's value."""
    if key == "created":
        return type(value) is int and 0 < value < 10**15
    return (
        type(value) in (str, int)
        and key not in ENVELOPE_KEYS
        and not key.startswith("error")
        and key.isidentifier()
    )


def _only_text(chunk: Chunk) -> str:
    """The one text that is all of a chunk's payload. Raises ValueError if there is none."""
    payload = [
        value
        for key, value in chunk.delta.items()
        if key in PAYLOAD_KEYS and is_payload(key, value)
    ]
    calls = as_list(chunk.delta.get("tool_calls"))
    if len(calls) == 1 and len(payload) == 1:
        payload = [as_object(as_object(calls[0]).get("function")).get("arguments")]
    if chunk.finish or not as_text(payload[0]) or payload.count(payload[0]) != len(payload):
        raise ValueError("no single text")
    return as_text(payload[0])
