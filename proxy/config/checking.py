"""Turns TOML tables into typed structs, with errors that give the key's path and the nearest valid name."""

import difflib
import re
from collections.abc import Collection, Mapping
from typing import Annotated, Any, Literal, TypeVar, cast, get_args, get_origin

import msgspec
from msgspec import Meta, Struct

S = TypeVar("S", bound=Struct)

QUOTE_DOTS = 'a name with a dot needs quotes, as in "qwen2.5"'

_VARIABLE = re.compile(r"\$(\$?)\{([^}]*)\}")
_BARE_KEY = re.compile(r"[A-Za-z0-9_-]+")
_TOML_WORDS = {
    "str": "a string",
    "int": "a whole number",
    "float": "a number",
    "bool": "true or false",
}
_TOML_WORDS |= {"array": "a list", "object": "a table"}


class ConfigError(Exception):
    pass


class _FromEnvironment(str):
    """The environment has only strings, so such a value may stand for a number or a boolean."""


def join(path: str, key: str) -> str:
    key = key if _BARE_KEY.fullmatch(key) else msgspec.json.encode(key).decode()
    return f"{path}.{key}" if path else key


def unknown(path: str, what: str, name: str, known: Collection[str]) -> ConfigError:
    near = difflib.get_close_matches(name.lower(), known, n=1, cutoff=0.65)
    near = near or [each for each in known if len(name) > 2 and name.lower() in each]
    hint = (
        f"did you mean {' or '.join(map(repr, near))}?"
        if near
        else f"choose from {', '.join(known)}"
    )
    return ConfigError(f"{path}: unknown {what} {name!r}; {hint}")


def expand(value: Any, path: str, environment: Mapping[str, str]) -> Any:
    """Replace `${NAME}` in every string. `$${NAME}` stands for the text `${NAME}`."""
    if isinstance(value, dict):
        return {key: expand(member, join(path, key), environment) for key, member in value.items()}
    if isinstance(value, list):
        return [
            expand(member, f"{path}[{position}]", environment)
            for position, member in enumerate(value)
        ]
    if isinstance(value, str) and "api_key" in path and re.fullmatch(r"\$[A-Z_][A-Z0-9_]*", value):
        raise ConfigError(f"{path}: to read the environment, write ${{{value[1:]}}}")
    if not isinstance(value, str):
        return value if isinstance(value, int | float) else value.isoformat()  # JSON has no dates

    def look_up(found: re.Match[str]) -> str:
        if found[1]:
            return found[0][1:]
        if found[2] not in environment:
            near = difflib.get_close_matches(found[2], environment, n=1, cutoff=0.8)
            hint = f"; did you mean {near[0]}?" if near else ""
            raise ConfigError(f"{path}: the environment variable {found[2]} is not set{hint}")
        return environment[found[2]].strip("\r\n")  # secrets made from files end in a line break

    return _FromEnvironment(_VARIABLE.sub(look_up, value)) if _VARIABLE.search(value) else value


def table(
    value: Any, path: str, keys: Collection[str] | None = None, what: str = "key"
) -> dict[str, Any]:
    if not isinstance(value, dict):
        raise ConfigError(f"{path}: expected a table")
    for key in value:
        if keys is not None and key not in keys:
            raise (
                unknown(join(path, key), what, key, keys)
                if keys
                else ConfigError(f"{path}: takes no options")
            )
    return value


def struct(kind: type[S], value: Any, path: str) -> S:
    fields = {field.name: field for field in msgspec.structs.fields(kind)}
    given = table(value, path, fields)
    for name, field in fields.items():
        if field.required and name not in given:
            raise ConfigError(f"{join(path, name)}: this key is required")
    return kind(
        **{
            name: convert(member, fields[name].type, join(path, name))
            for name, member in given.items()
        }
    )


def convert(value: Any, kind: Any, path: str) -> Any:
    if isinstance(kind, type) and issubclass(kind, Struct):
        return struct(kind, value, path)
    if choices := _choices(kind):
        for member in value if isinstance(value, list) else [value]:
            if isinstance(member, str) and member not in choices:
                raise unknown(path, "value", str(member), choices)
    if get_origin(kind) is dict:
        members = table(value, path).items()
        return {key: convert(member, get_args(kind)[1], join(path, key)) for key, member in members}
    try:
        return msgspec.convert(plain(value), kind, strict=not isinstance(value, _FromEnvironment))
    except msgspec.ValidationError as error:
        problem, _, where = str(error).partition(" - at `$")
        problem = re.sub(
            r"`(\w+)(?: \| null)?`", lambda found: _TOML_WORDS.get(found[1], found[1]), problem
        )
        hint = f"; {QUOTE_DOTS}" if problem == "Expected a string, got a table" else ""
        raise ConfigError(
            f"{path}{where.rstrip('`')}: {problem[0].lower()}{problem[1:]}{hint}"
        ) from None


def plain(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: plain(member) for key, member in value.items()}
    if isinstance(value, list):
        return [plain(member) for member in value]
    return "".join(value) if isinstance(value, _FromEnvironment) else value


def _choices(kind: Any) -> tuple[str, ...]:
    if get_origin(kind) is Literal:
        return get_args(kind)
    if get_origin(kind) is Annotated:
        for meta in get_args(kind)[1:]:
            if isinstance(meta, Meta) and meta.extra:
                return cast(tuple[str, ...], meta.extra["choices"])
    return next((found for member in get_args(kind) if (found := _choices(member))), ())
