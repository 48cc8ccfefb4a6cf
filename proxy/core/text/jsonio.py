"""JSON in and out, at orjson's speed, without orjson's losses.

Reading accepts what servers really send, and says whether the bytes were fit to forward. Writing always gives valid
UTF-8 and valid JSON. Numbers keep their value; only what JSON or UTF-8 cannot carry is replaced.
"""

import functools
import json
import json.scanner
import math
import sys
from typing import Annotated, Any, Self, TypeAlias

import msgspec
import orjson

Json: TypeAlias = dict[str, Any]

_DIGITS_AS_ZERO = bytes.maketrans(b"123456789", b"000000000")
_LONG_NUMBER = b"0" * 19  # from here on, orjson may round a number without a word
_VALUES_IN_ONE_GO = (
    200_000  # a C parser keeps every other thread waiting; for this many, about 0.1 s
)
_BYTES_IN_ONE_GO = 2**23
_DEPTH_IN_ONE_GO = 200  # orjson writes no more than 255 levels
_STRIDE = 2**18  # bytes that one call in C goes over
_STAND_INS = {"-Infinity": -9999.0, "Infinity": 9999.0, "NaN": None}


class JsonLimits(msgspec.Struct, frozen=True):
    max_json_values: Annotated[int, msgspec.Meta(gt=0)] = 10_000_000
    # Beyond 800, Python's own JSON module runs out of stack.
    max_depth: Annotated[int, msgspec.Meta(ge=16, le=800)] = 512


_DEFAULT_LIMITS = JsonLimits()


class OverLimit(ValueError):
    def __init__(self, what: str, key: str) -> None:
        self.what, self.key = what, key


def _too_deep() -> OverLimit:
    return OverLimit("the nesting", "max_depth")


class Spelled(float):
    """A number that is written back exactly as it was read."""

    __slots__ = ("spelling",)
    spelling: str

    def __new__(cls, spelling: str) -> Self:
        value = float(spelling)
        number = super().__new__(
            cls, math.copysign(sys.float_info.max, value) if math.isinf(value) else value
        )
        number.spelling = spelling
        return number

    def __str__(self) -> str:
        return self.spelling


def read(data: bytes, limits: JsonLimits = _DEFAULT_LIMITS) -> tuple[Any, bool]:
    """Return the value, and whether `data` is strictly valid. Raise ValueError if it is not JSON at all."""
    values = count_values(data) if len(data) > min(_VALUES_IN_ONE_GO, limits.max_json_values) else 0
    if values > limits.max_json_values:
        raise OverLimit("the number of values", "max_json_values")
    if values > _VALUES_IN_ONE_GO:
        value, valid = _decode(_STEPWISE, data.decode(errors="replace")), is_valid(data)
    else:
        try:
            value, valid = orjson.loads(data), True
        except orjson.JSONDecodeError:
            value, valid = read_exactly(data.decode(errors="replace")), False
        if valid and _has_long_number(data):
            value = read_exactly(data.decode())
    if _may_nest_deeper(data, limits.max_depth):
        _check_depth(value, limits.max_depth)
    return value, valid


def count_values(data: bytes) -> int:
    """About how many values JSON text holds: its commas and opening brackets, outside strings."""
    count = 0
    first_outside = 0  # of a piece's parts between quotation marks
    backslash = b""  # of an escape that the end of a piece has cut
    for start in range(0, len(data), _STRIDE):
        piece = backslash + data[start : start + _STRIDE]
        piece = piece.replace(b"\\\\", b"").replace(b'\\"', b"")
        backslash = b"\\" if piece.endswith(b"\\") else b""
        parts = piece.split(b'"')
        outside = b"".join(parts[first_outside::2])
        count += outside.count(b",") + outside.count(b"[") + outside.count(b"{")
        first_outside = (first_outside + len(parts) - 1) % 2
    return count


def is_valid(data: bytes) -> bool:
    try:
        data.decode()
        msgspec.json.decode(data, type=msgspec.Raw)  # builds nothing
    except (ValueError, RecursionError):
        return False
    return True


def read_exactly(text: str) -> Any:
    """The slow and lenient reader, which keeps each number's spelling."""
    return _decode(_STEPWISE if len(text) > _VALUES_IN_ONE_GO else _LENIENT, text)


def read_object(text: str) -> Json | None:
    try:
        value = read_exactly(text)
    except ValueError:
        return None
    return value if isinstance(value, dict) else None


def write(value: Any, size: int = 0) -> bytes:
    """`size` is about how many bytes that may take. If they are many, long strings are written in strides."""
    try:
        written = orjson.dumps(
            _writable(value) if size > _BYTES_IN_ONE_GO else value, default=_spell
        )
    except orjson.JSONEncodeError:
        written = orjson.dumps(_writable(value), default=_spell)
    # A copy, since orjson's result holds on to a far larger buffer. A large join lets other threads run.
    return b"".join((written, b""))


def write_text(value: Any) -> str:
    return write(value).decode()


def mend_surrogates(text: str) -> str:
    """Join the halves that form a pair, and replace the others by U+FFFD."""
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def merged(earlier: Json, later: Json) -> Json:
    """Objects are merged at every depth. Of two other values the later stands, unless it is null."""
    result = dict(earlier)
    for key, value in later.items():
        if isinstance(value, dict) and isinstance(result.get(key), dict):
            result[key] = merged(result[key], value)
        elif value is not None or key not in result:
            result[key] = value
    return result


def as_object(value: Any) -> Json:
    return value if isinstance(value, dict) else {}


def as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else []


def as_text(value: Any) -> str:
    return value if isinstance(value, str) else ""


def _has_long_number(data: bytes) -> bool:
    for start in range(0, len(data), _STRIDE):
        piece = data[start : start + _STRIDE + len(_LONG_NUMBER)]
        digits, at = piece.translate(_DIGITS_AS_ZERO), -1
        while (at := digits.find(_LONG_NUMBER, at + 1)) >= 0:
            if piece[at] != ord("0"):  # leading zeros, as in a small logprob, are no digits to lose
                return True
    return False


def _decode(decoder: json.JSONDecoder, text: str) -> Any:
    try:
        return decoder.decode(text)
    except RecursionError:
        raise _too_deep() from None


def _writable(value: Any, depth: int = 0) -> Any:
    """Without what orjson refuses: a big integer, half a surrogate pair, or deep nesting."""
    if isinstance(value, str):
        return _written_in_strides(value) if len(value) > _STRIDE else _whole_characters(value)
    if type(value) is int:
        return value if value.bit_length() < 64 else orjson.Fragment(str(value))
    inner_depth = (depth + 1) % _DEPTH_IN_ONE_GO
    copy: Any
    if isinstance(value, dict):
        copy = {}
        for (
            key,
            member,
        ) in (
            value.items()
        ):  # not a comprehension, whose frame would halve the depth that fits the stack
            copy[_whole_characters(key)] = _writable(member, inner_depth)
    elif isinstance(value, list | tuple):
        copy = []
        for member in value:
            copy.append(_writable(member, inner_depth))
    else:
        return value
    return copy if depth else orjson.Fragment(orjson.dumps(copy, default=_spell))


def _whole_characters(text: str) -> str:
    return text if text.isascii() else mend_surrogates(text)


def _written_in_strides(text: str) -> orjson.Fragment:
    pieces = []
    start = 0
    while start < len(text):
        end = start + _STRIDE
        if "\udc00" <= text[end : end + 1] <= "\udfff":  # it may be the second half of a pair
            end += 1
        quoted = orjson.dumps(_whole_characters(text[start:end]))
        pieces.append(quoted[1:-1])
        start = end
    return orjson.Fragment(b"".join([b'"', *pieces, b'"']))


def _spell(value: Any) -> orjson.Fragment:
    if isinstance(value, Spelled):
        return orjson.Fragment(value.spelling)
    raise TypeError(type(value))


def _may_nest_deeper(data: bytes, max_depth: int) -> bool:
    if len(data) <= 2 * max_depth:
        return False
    return len(data) > _STRIDE or data.count(b"[") + data.count(b"{") > max_depth


def _check_depth(value: Any, max_depth: int) -> None:
    level = [value] if isinstance(value, dict | list) else []
    for _ in range(max_depth):
        members = (
            member
            for node in level
            for member in (node.values() if isinstance(node, dict) else node)
        )
        level = [member for member in members if isinstance(member, dict | list)]
        if not level:
            return
    raise _too_deep()


def _object(members: list[tuple[str, Any]]) -> Json:
    return {key: value for key, value in members}  # noqa: C416  (dict() would not let other threads run)


_Decoder = functools.partial(
    json.JSONDecoder, parse_float=Spelled, parse_constant=_STAND_INS.__getitem__, strict=False
)
_LENIENT, _STEPWISE = _Decoder(), _Decoder(object_pairs_hook=_object)
_STEPWISE.scan_once = json.scanner.py_make_scanner(_STEPWISE)  # type: ignore[attr-defined]  # in Python, not in C
