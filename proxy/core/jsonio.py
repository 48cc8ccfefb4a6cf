"""JSON in and out, at orjson's speed, without orjson's losses.

Reading accepts what servers really send, and says whether the bytes were fit to forward. Writing always gives valid
UTF-8 and valid JSON. Numbers keep their value; only what JSON or UTF-8 cannot carry is replaced.
"""

import json
import math
import sys
from typing import Any, Self, TypeAlias

import orjson

Json: TypeAlias = dict[str, Any]

_DIGITS_AS_ZERO = bytes.maketrans(b"123456789", b"000000000")
_LONG_NUMBER = b"0" * 19  # from here on, orjson may round a number without a word
_STAND_INS = {"-Infinity": -9999.0, "Infinity": 9999.0, "NaN": None}


class TooDeep(ValueError):
    pass


class Spelled(float):
    """A number that is written back exactly as it was read."""

    spelling: str

    def __new__(cls, spelling: str) -> Self:
        value = float(spelling)
        number = super().__new__(cls, math.copysign(sys.float_info.max, value) if math.isinf(value) else value)
        number.spelling = spelling
        return number

    def __str__(self) -> str:
        return self.spelling


def read(data: bytes, max_depth: int) -> tuple[Any, bool]:
    """Return the value, and whether `data` is strictly valid. Raise ValueError if it is not JSON at all."""
    try:
        value, valid = orjson.loads(data), True
    except orjson.JSONDecodeError:
        value, valid = read_exactly(data.decode(errors="replace")), False
    if len(data) > 2 * max_depth and data.count(b"[") + data.count(b"{") > max_depth:
        _check_depth(value, max_depth)
    if valid and _LONG_NUMBER in data.translate(_DIGITS_AS_ZERO):
        value = read_exactly(data.decode())
    return value, valid


def is_valid(data: bytes | bytearray) -> bool:
    try:
        orjson.loads(data)
    except orjson.JSONDecodeError:
        return False
    return True


def read_exactly(text: str) -> Any:
    """The slow and lenient reader, which keeps each number's spelling."""
    try:
        return _LENIENT.decode(text)
    except RecursionError:
        raise TooDeep from None


def read_object(text: str) -> Json | None:
    try:
        value = read_exactly(text)
    except ValueError:
        return None
    return value if isinstance(value, dict) else None


def write(value: Any) -> bytes:
    try:
        return orjson.dumps(value, default=_spell)
    except orjson.JSONEncodeError:  # a big integer, half a surrogate pair, or deep nesting
        return mend_surrogates(json.dumps(value, ensure_ascii=False, separators=(",", ":"))).encode()


def write_text(value: Any) -> str:
    return write(value).decode()


def mend_surrogates(text: str) -> str:
    """Join the halves that form a pair, and replace the others by U+FFFD."""
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def as_object(value: Any) -> Json:
    return value if isinstance(value, dict) else {}


def as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else []


def as_text(value: Any) -> str:
    return value if isinstance(value, str) else ""


def _spell(value: Any) -> orjson.Fragment:
    if isinstance(value, Spelled):
        return orjson.Fragment(value.spelling)
    raise TypeError(type(value))


def _check_depth(value: Any, max_depth: int) -> None:
    level = [value] if isinstance(value, dict | list) else []
    for _ in range(max_depth):
        members = (member for node in level for member in (node.values() if isinstance(node, dict) else node))
        level = [member for member in members if isinstance(member, dict | list)]
        if not level:
            return
    raise TooDeep


_LENIENT = json.JSONDecoder(parse_float=Spelled, parse_constant=_STAND_INS.__getitem__, strict=False)
