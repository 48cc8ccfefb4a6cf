"""JSON in and out, at orjson's speed, without orjson's losses.

Reading accepts what servers really send, and says whether the bytes were fit to forward. Writing
always gives valid UTF-8 and valid JSON. Numbers keep their value; only what JSON or UTF-8 cannot
carry is replaced. A call in C keeps every other thread waiting, so large input is taken in strides.
"""

import json
import json.scanner
import math
import sys
from typing import Annotated, Any, Self, TypeAlias

import msgspec
import orjson

Json: TypeAlias = dict[str, Any]

_STRIDE = 2**18  # bytes that one call in C goes over
_VALUES_IN_ONE_GO = 200_000  # a parser in C takes about 0.1 s for this many
_BYTES_IN_ONE_GO = 2**23
_DEPTH_IN_ONE_GO = 200  # orjson writes no more than 255 levels
_DIGITS_AS_ZERO = bytes.maketrans(b"123456789", b"000000000")
_LONG_NUMBER = b"0" * 19  # from here on, orjson may round a number without a word
_FINITE_STAND_INS = {"-Infinity": -9999.0, "Infinity": 9999.0, "NaN": None}


class JsonLimits(msgspec.Struct, frozen=True):
    max_json_values: Annotated[int, msgspec.Meta(gt=0)] = 10_000_000
    # Beyond 800, Python's own JSON module runs out of stack.
    max_depth: Annotated[int, msgspec.Meta(ge=16, le=800)] = 512


_DEFAULT_LIMITS = JsonLimits()


class OverLimit(ValueError):
    """`what` exceeds the one of the `JsonLimits` that is named `key`."""

    def __init__(self, what: str, key: str) -> None:
        self.what = what
        self.key = key


class Spelled(float):
    """A number that is written back exactly as it was read."""

    __slots__ = ("spelling",)
    spelling: str

    def __new__(cls, spelling: str) -> Self:
        value = float(spelling)
        if math.isinf(value):
            value = math.copysign(sys.float_info.max, value)
        number = super().__new__(cls, value)
        number.spelling = spelling
        return number

    def __str__(self) -> str:
        return self.spelling


# Values of any type, as the type that is wanted


def as_object(value: Any) -> Json:
    return value if isinstance(value, dict) else {}


def as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else []


def as_text(value: Any) -> str:
    return value if isinstance(value, str) else ""


def merged(earlier: Json, later: Json) -> Json:
    """Objects are merged at every depth. Of two other values the later stands, unless null."""
    result = dict(earlier)
    for key, value in later.items():
        if isinstance(value, dict) and isinstance(result.get(key), dict):
            result[key] = merged(result[key], value)
        elif value is not None or key not in result:
            result[key] = value
    return result


# Reading


def read(data: bytes, limits: JsonLimits = _DEFAULT_LIMITS) -> tuple[Any, bool]:
    """Return the value, and whether `data` is strictly valid. Raise ValueError if it is no JSON."""
    count = 0
    if len(data) > _VALUES_IN_ONE_GO or len(data) > limits.max_json_values:
        count = count_values(data)
    if count > limits.max_json_values:
        raise OverLimit("the number of values", "max_json_values")

    if count > _VALUES_IN_ONE_GO:
        value = _decode(_STEPWISE, data.decode(errors="replace"))
        valid = is_valid(data)
    else:
        try:
            value = orjson.loads(data)
            valid = True
        except orjson.JSONDecodeError:
            value = read_exactly(data.decode(errors="replace"))
            valid = False
        if valid and _has_long_number(data):
            value = read_exactly(data.decode())

    if _may_nest_deeper(data, limits.max_depth):
        _check_depth(value, limits.max_depth)
    return value, valid


def read_exactly(text: str) -> Any:
    """The slow and lenient reader, which keeps each number's spelling."""
    if len(text) > _VALUES_IN_ONE_GO:
        return _decode(_STEPWISE, text)
    return _decode(_LENIENT, text)


def read_strictly(text: str) -> Any:
    """None unless the text is strictly valid JSON."""
    if not is_valid(text.encode(errors="surrogatepass")):
        return None
    return read_exactly(text)


def read_object(text: str) -> Json | None:
    try:
        value = read_exactly(text)
    except ValueError:
        return None
    return value if isinstance(value, dict) else None


def is_valid(data: bytes) -> bool:
    try:
        data.decode()
        msgspec.json.decode(data, type=msgspec.Raw)  # builds nothing
    except (ValueError, RecursionError):
        return False
    return True


def count_values(data: bytes) -> int:
    """About how many values JSON text holds: its commas and opening brackets, outside strings."""
    count = 0
    is_in_string = False
    cut_escape = b""  # a backslash at the end of the piece before
    for start in range(0, len(data), _STRIDE):
        piece = cut_escape + data[start : start + _STRIDE]
        piece = piece.replace(b"\\\\", b"").replace(b'\\"', b"")
        cut_escape = b"\\" if piece.endswith(b"\\") else b""
        # Between quotation marks, every other part is outside strings.
        parts = piece.split(b'"')
        outside = b"".join(parts[int(is_in_string) :: 2])
        count += outside.count(b",") + outside.count(b"[") + outside.count(b"{")
        quotation_marks = len(parts) - 1
        if quotation_marks % 2:
            is_in_string = not is_in_string
    return count


def _decode(decoder: json.JSONDecoder, text: str) -> Any:
    try:
        return decoder.decode(text)
    except RecursionError:
        raise _too_deep() from None


def _has_long_number(data: bytes) -> bool:
    for start in range(0, len(data), _STRIDE):
        piece = data[start : start + _STRIDE + len(_LONG_NUMBER)]
        digits = piece.translate(_DIGITS_AS_ZERO)
        at = digits.find(_LONG_NUMBER)
        while at >= 0:
            if piece[at] != ord("0"):  # leading zeros, as in a small logprob, are nothing to lose
                return True
            at = digits.find(_LONG_NUMBER, at + 1)
    return False


def _may_nest_deeper(data: bytes, max_depth: int) -> bool:
    if len(data) <= 2 * max_depth:
        return False
    if len(data) > _STRIDE:
        return True
    # Removing a rare byte is several times as quick as counting it.
    without_openers = data.replace(b"[", b"").replace(b"{", b"")
    return len(data) - len(without_openers) > max_depth


def _check_depth(value: Any, max_depth: int) -> None:
    if not isinstance(value, dict | list):
        return
    level = [value]
    for _ in range(max_depth):
        deeper = []
        for node in level:
            members = node.values() if isinstance(node, dict) else node
            for member in members:
                if isinstance(member, dict | list):
                    deeper.append(member)
        if not deeper:
            return
        level = deeper
    raise _too_deep()


def _too_deep() -> OverLimit:
    return OverLimit("the nesting", "max_depth")


def _lenient_decoder(**hooks: Any) -> json.JSONDecoder:
    constants = _FINITE_STAND_INS.__getitem__
    return json.JSONDecoder(parse_float=Spelled, parse_constant=constants, strict=False, **hooks)


def _stepwise_decoder() -> json.JSONDecoder:
    """It runs in Python, so other threads have their turns.

    The standard library has no public way to ask for that, and its parser in C would hold every
    stream up for 0.8 s on two million strings.
    """

    def make_object(members: list[tuple[str, Any]]) -> Json:
        return {key: value for key, value in members}  # noqa: C416  (dict() would run in C)

    decoder = _lenient_decoder(object_pairs_hook=make_object)
    decoder.scan_once = json.scanner.py_make_scanner(decoder)  # type: ignore[attr-defined]
    return decoder


_LENIENT = _lenient_decoder()
_STEPWISE = _stepwise_decoder()


# Writing


def write(value: Any, size: int = 0) -> bytes:
    """`size` is about how many bytes that may take. If many, long strings go in strides."""
    if size > _BYTES_IN_ONE_GO:
        value = _writable(value)
    try:
        written = orjson.dumps(value, default=_spell)
    except orjson.JSONEncodeError:
        written = orjson.dumps(_writable(value), default=_spell)
    # A copy, since orjson's result holds on to a far larger buffer. A join lets other threads run.
    return b"".join((written, b""))


def write_text(value: Any) -> str:
    return write(value).decode()


def mend_surrogates(text: str) -> str:
    """Join the halves that form a pair, and replace the others by U+FFFD."""
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def _writable(value: Any, depth: int = 0) -> Any:
    """Without what orjson refuses: a big integer, half a surrogate pair, or deep nesting."""
    if isinstance(value, str):
        if len(value) > _STRIDE:
            return _written_in_strides(value)
        return _whole_characters(value)
    if type(value) is int and value.bit_length() >= 64:
        return orjson.Fragment(str(value))

    # These are no comprehensions, whose frames would halve the depth that fits the stack.
    inner_depth = (depth + 1) % _DEPTH_IN_ONE_GO
    copy: Any
    if isinstance(value, dict):
        copy = {}
        for key, member in value.items():
            copy[_whole_characters(key)] = _writable(member, inner_depth)
    elif isinstance(value, list | tuple):
        copy = []
        for member in value:
            copy.append(_writable(member, inner_depth))
    else:
        return value
    if depth == 0:
        return orjson.Fragment(orjson.dumps(copy, default=_spell))
    return copy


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
