"""Reads the arguments that a parser for GLM's format has left in a call's name."""

import re

from proxy.core.text import jsonio

_VALUE_OPENER = "<arg_value>"
_PAIR = re.compile(r"<arg_key>([^<]*)</arg_key>\s*<arg_value>(.*)", re.DOTALL)


def has_leaked_arguments(name: str) -> bool:
    return _VALUE_OPENER in name


def leaked_arguments(name: str) -> str | None:
    """As JSON in which every value is a string. None unless all of the markup is whole pairs."""
    *pairs, rest = name[name.index("<") :].split("</arg_value>")
    if rest.strip():
        return None
    arguments = {}
    for pair in pairs:
        found = _PAIR.fullmatch(pair.lstrip())
        if not found or _VALUE_OPENER in found[2]:
            return None
        key, value = found.groups()
        arguments[key] = value
    return jsonio.write_text(arguments)
