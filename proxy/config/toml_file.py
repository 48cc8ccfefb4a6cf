"""Reads a config file as people save it, and fills in the environment's variables."""

import difflib
import json
import os
import re
import tomllib
from pathlib import Path
from typing import Any

from proxy.config.checking import ConfigError, FromEnvironment, join
from proxy.core.text.jsonio import Json

_MAX_FILE_MIB = 4
_VARIABLE = re.compile(r"\$(?P<escape>\$?)\{(?P<name>[^}]*)\}")
_VARIABLE_WITHOUT_BRACES = re.compile(r"\$[A-Z_][A-Z0-9_]*")
# For the line that TOML refuses. The first pattern that is found in it gives the hint.
_SYNTAX_HINTS = {
    r"[“”‘’]": 'the line has curly quotes; use straight ones (")',
    r"[\u00a0\u200b\ufeff]": "the line has an invisible or non-breaking space; use a plain one",
    r'"[^"]*\\': "in a path, use / or put it in single quotes",
    r"=\s*(True|False|TRUE|FALSE)\b": "write true and false in lower case",
    r"=\s*(?!true|false)[A-Za-z$]": "a string needs quotes",
    r"^\s*[\w.-]+\s*:": "write key = value, not key: value",
}


def read_document(file: Path) -> Json:
    text = _read_text(file)
    try:
        document = tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        raise ConfigError(f"not valid TOML: {error}{_syntax_hint(text, str(error))}") from None
    except RecursionError:
        raise ConfigError("not valid TOML: it is nested too deeply") from None
    return {key: _expand(value, join("", key)) for key, value in document.items()}


def _read_text(file: Path) -> str:
    max_bytes = _MAX_FILE_MIB * 2**20
    try:
        with file.open("rb") as opened:
            data = opened.read(max_bytes + 1)
    except OSError as error:
        raise ConfigError(f"cannot read the file: {error.strerror}") from None
    if len(data) > max_bytes:
        raise ConfigError(f"the file is larger than {_MAX_FILE_MIB} MiB, so it is hardly a config")
    try:
        text = data.decode(json.detect_encoding(data))
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise ConfigError(f"line {line} is not UTF-8; save it as UTF-8") from None
    return re.sub(r"\r+\n?", "\n", text)


def _syntax_hint(text: str, error: str) -> str:
    number = re.search(r"line (\d+)", error)
    if number:
        line = text.split("\n")[int(number[1]) - 1]
    else:
        _, _, line = text.rstrip().rpartition("\n")
    for sign, hint in _SYNTAX_HINTS.items():
        if re.search(sign, line):
            return f"; {hint}"
    return ""


def _expand(value: Any, path: str) -> Any:
    """Replace `${NAME}` in every string. `$${NAME}` stands for the text `${NAME}`."""
    if isinstance(value, dict):
        return {key: _expand(member, join(path, key)) for key, member in value.items()}
    if isinstance(value, list):
        return [_expand(member, f"{path}[{position}]") for position, member in enumerate(value)]
    if isinstance(value, int | float):
        return value
    if not isinstance(value, str):
        return value.isoformat()  # JSON has no dates
    if "api_key" in path and _VARIABLE_WITHOUT_BRACES.fullmatch(value):
        raise ConfigError(f"{path}: to read the environment, write ${{{value[1:]}}}")
    if not _VARIABLE.search(value):
        return value
    return FromEnvironment(_VARIABLE.sub(lambda found: _look_up(found, path), value))


def _look_up(variable: re.Match[str], path: str) -> str:
    if variable["escape"]:
        return variable[0].removeprefix("$")
    name = variable["name"]
    if name in os.environ:
        return os.environ[name].strip("\r\n")  # secrets made from files end in a line break
    message = f"{path}: the environment variable {name} is not set"
    near = difflib.get_close_matches(name, os.environ, n=1, cutoff=0.8)
    if near:
        message += f"; did you mean {near[0]}?"
    raise ConfigError(message)
