"""Turns TOML tables into typed structs. An error has the key's path and the nearest valid name."""

import difflib
import re
from collections.abc import Collection
from typing import Annotated, Any, Literal, TypeVar, get_args, get_origin

import msgspec
from msgspec import Meta, Struct

S = TypeVar("S", bound=Struct)

QUOTE_DOTS = 'a name with a dot needs quotes, as in "qwen2.5"'

_BARE_KEY = re.compile(r"[A-Za-z0-9_-]+")
_TYPE_IN_MESSAGE = re.compile(r"`(\w+)(?: \| null)?`")
_TOML_WORDS = {
    "str": "a string",
    "int": "a whole number",
    "float": "a number",
    "bool": "true or false",
    "array": "a list",
    "object": "a table",
}


class ConfigError(Exception):
    """A setting is wrong. The message names it, and the cause."""


class FromEnvironment(str):
    """The environment has only strings, so such a value may stand for a number or a boolean."""


def join(path: str, key: str) -> str:
    if not _BARE_KEY.fullmatch(key):
        key = msgspec.json.encode(key).decode()
    return f"{path}.{key}" if path else key


def unknown(path: str, what: str, name: str, known: Collection[str]) -> ConfigError:
    near = difflib.get_close_matches(name.lower(), known, n=1, cutoff=0.65)
    if not near and len(name) > 2:
        near = [each for each in known if name.lower() in each]
    hint = f"choose from {', '.join(known)}"
    if near:
        hint = f"did you mean {' or '.join(map(repr, near))}?"
    return ConfigError(f"{path}: unknown {what} {name!r}; {hint}")


def table(
    value: Any, path: str, keys: Collection[str] | None = None, what: str = "key"
) -> dict[str, Any]:
    """Without `keys`, any key will do."""
    if not isinstance(value, dict):
        raise ConfigError(f"{path}: expected a table")
    if keys is None:
        return value
    if value and not keys:
        raise ConfigError(f"{path}: takes no options")
    for key in value:
        if key not in keys:
            raise unknown(join(path, key), what, key, keys)
    return value


def struct(kind: type[S], value: Any, path: str) -> S:
    fields = {field.name: field for field in msgspec.structs.fields(kind)}
    given = table(value, path, fields)
    for name, field in fields.items():
        if field.required and name not in given:
            raise ConfigError(f"{join(path, name)}: this key is required")
    members = {}
    for name, member in given.items():
        members[name] = convert(member, fields[name].type, join(path, name))
    try:
        return kind(**members)
    except ValueError as error:  # the type's own check
        raise ConfigError(f"{path}: {error}") from None


def convert(value: Any, kind: Any, path: str) -> Any:
    if isinstance(kind, type) and issubclass(kind, Struct):
        return struct(kind, value, path)
    _check_choices(value, _choices(kind), path)
    if get_origin(kind) is dict:
        _, member_kind = get_args(kind)
        members = table(value, path).items()
        return {key: convert(member, member_kind, join(path, key)) for key, member in members}
    try:
        return msgspec.convert(_plain(value), kind, strict=not isinstance(value, FromEnvironment))
    except msgspec.ValidationError as error:
        raise _in_toml_words(error, path) from None


def _in_toml_words(error: msgspec.ValidationError, path: str) -> ConfigError:
    problem, _, inner_path = str(error).partition(" - at `$")
    problem = _TYPE_IN_MESSAGE.sub(lambda found: _TOML_WORDS.get(found[1], found[1]), problem)
    problem = problem[0].lower() + problem[1:]
    if problem == "expected a string, got a table":
        problem += f"; {QUOTE_DOTS}"
    return ConfigError(f"{path}{inner_path.rstrip('`')}: {problem}")


def _plain(value: Any) -> Any:
    """With each `FromEnvironment` as an ordinary string, which msgspec insists on."""
    if isinstance(value, dict):
        return {key: _plain(member) for key, member in value.items()}
    if isinstance(value, list):
        return [_plain(member) for member in value]
    if isinstance(value, FromEnvironment):
        return "".join(value)
    return value


def _check_choices(value: Any, choices: tuple[str, ...], path: str) -> None:
    if not choices:
        return
    members = value if isinstance(value, list) else [value]
    for member in members:
        if isinstance(member, str) and member not in choices:
            raise unknown(path, "value", str(member), choices)


def _choices(kind: Any) -> tuple[str, ...]:
    """The strings that a type is limited to, if it is."""
    if get_origin(kind) is Literal:
        return get_args(kind)
    if get_origin(kind) is Annotated:
        for meta in get_args(kind)[1:]:
            if isinstance(meta, Meta) and meta.extra:
                return tuple(meta.extra["choices"])
    for member in get_args(kind):
        choices = _choices(member)
        if choices:
            return choices
    return ()
