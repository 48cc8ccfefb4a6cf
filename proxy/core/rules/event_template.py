"""Matches and writes events that differ from a known one only in a few values, without parsing.

A template is an event cut into literals, which never vary, and slots (marked here), which may:

    data: {"created":1775500000,"choices":[{"delta":{"content":"High"}}]}
                     ^^^^^^^^^^                                ^^^^^^

The groups of a match alternate in the same way, so the literals have the even indexes in
`match.groups()`, and the slots have the odd ones.
"""

import enum
import functools
import operator
import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import orjson

from proxy.core.model.chunk import REASONING_KEYS

_TEXT_KEYS = {
    key.encode()
    for key in ("content", *REASONING_KEYS, "reasoning_text", "thinking", "text", "arguments")
}

_STRING_BODY = rb'[^"\\]*+(?:\\.[^"\\]*+)*+'
_STRING_OR_INTEGER = rb'"%b"|\d++(?![.eE])' % _STRING_BODY
# Any JSON string. If it is the key of a string or an integer, that value is matched too.
_MEMBER = re.compile(
    rb'"(?P<key>%b)"(?:\s*:\s*(?P<value>%b)?)?' % (_STRING_BODY, _STRING_OR_INTEGER)
)


class _SlotKind(enum.Enum):
    """Each value is the pattern of what may stand in such a slot."""

    # A short JSON string that is not empty. From its first escape on, the JSON reader checks it.
    TEXT = rb'"(?!")[^"\\\0-\x1f]{0,400}+(?:\\.[^"\\]{0,40}+){0,32}+"'
    # A short JSON string of printable ASCII, without escapes.
    PADDING = rb'"[ !#-\[\]-~]{0,100}+"'
    # A positive integer of at most 15 digits.
    NUMBER = rb"[1-9]\d{0,14}+"


class _Slot(NamedTuple):
    kind: _SlotKind
    key: bytes = b""  # the text has none, since it may stand under several keys


_TEXT_SLOT = _Slot(_SlotKind.TEXT)


class EventTemplate:
    """An event, cut at the values that may vary: its text, and its `free` top-level members."""

    def __init__(self, event: bytes, text: str, free: Mapping[bytes, object]) -> None:
        """Raises ValueError unless it is certain where those values stand."""
        literals = []
        self.slots: list[_Slot] = []
        literal_start = 0
        for member in _MEMBER.finditer(event):
            key, value = member.groups()
            if key in free:
                self.slots.append(_free_slot(event, key, value, free[key]))
            elif key in _TEXT_KEYS and value and orjson.loads(value) == text:
                self.slots.append(_TEXT_SLOT)
            elif value and b"\\" in key:
                raise ValueError("a key with escapes may be another spelling of a slot's key")
            else:
                continue
            literals.append(event[literal_start : member.start("value")])
            literal_start = member.end("value")
        literals.append(event[literal_start:])
        self.literals = tuple(literals)
        if _TEXT_SLOT not in self.slots:
            raise ValueError("the text is not in the event")
        self.text_index = self.index_of(_TEXT_SLOT)

    def index_of(self, slot: _Slot) -> int:
        """The slot's first index in the groups of a match. Raises ValueError if it has none."""
        return 2 * self.slots.index(slot) + 1

    def pattern(self) -> re.Pattern[bytes]:
        """It knows only the lengths of the literals, so the caller has to compare them.

        Compiling is slow, and this way one pattern serves every stream of a server.
        """
        lengths = tuple(map(len, self.literals))
        kinds = tuple(slot.kind for slot in self.slots)
        return _compile(lengths, kinds)


class EventWriter:
    """Fills the slots of `template` with the values of an event that has matched `source`."""

    def __init__(self, template: EventTemplate, source: EventTemplate) -> None:
        """Raises ValueError if `template` has a slot that `source` has not."""
        literals = [literal.replace(b"%", b"%%") for literal in template.literals]
        indexes = [source.index_of(slot) for slot in template.slots]
        self._format = b"%b".join(literals)
        self._pick_values = operator.itemgetter(*indexes)
        self._text_index = source.text_index

    def write(self, groups: Sequence[bytes], text: bytes | None = None) -> bytes:
        """`text` is a JSON string to write in place of the matched text."""
        if text is not None:
            groups = list(groups)
            groups[self._text_index] = text
        event: bytes = self._format % self._pick_values(groups)
        return event


def _free_slot(event: bytes, key: bytes, value: bytes | None, expected: object) -> _Slot:
    is_only_use_of_key = event.count(b'"%b"' % key) == 1
    if not is_only_use_of_key or not value or orjson.loads(value) != expected:
        raise ValueError("this may not be the top-level member")
    if value.startswith(b'"'):
        return _Slot(_SlotKind.PADDING, key)
    return _Slot(_SlotKind.NUMBER, key)


@functools.lru_cache(maxsize=256)
def _compile(literal_lengths: tuple[int, ...], kinds: tuple[_SlotKind, ...]) -> re.Pattern[bytes]:
    groups = []
    text_group = None
    for length, kind in zip(literal_lengths[:-1], kinds, strict=True):
        groups.append(b"(.{%d})" % length)
        if kind is _SlotKind.TEXT and text_group is not None:
            groups.append(rb"(\%d)" % text_group)  # a copy has to repeat the first text
            continue
        groups.append(b"(%b)" % kind.value)
        if kind is _SlotKind.TEXT:
            text_group = len(groups)
    groups.append(b"(.{%d})" % literal_lengths[-1])
    return re.compile(b"".join(groups), re.DOTALL)
