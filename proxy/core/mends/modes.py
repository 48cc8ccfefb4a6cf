"""When each mend may be used, as the config's `mends` says."""

import enum
from collections.abc import Mapping
from typing import TypeAlias

from proxy.core.mends import MENDS


class MendMode(enum.Enum):
    """ON_REFUSAL is the default. It lets a mend run from memory too, if that changes no meaning."""

    OFF = enum.auto()
    ON_REFUSAL = enum.auto()
    ALWAYS = enum.auto()


MendModes: TypeAlias = Mapping[str, MendMode]


def mends_from_config(value: bool | Mapping[str, bool]) -> dict[str, MendMode]:
    """In a config it is `true` or `false` for all mends, or a table of some."""
    if value is True:
        return dict.fromkeys(MENDS, MendMode.ON_REFUSAL)
    if value is False:
        return dict.fromkeys(MENDS, MendMode.OFF)
    return {name: MendMode.ALWAYS if is_on else MendMode.OFF for name, is_on in value.items()}


def mends_to_config(modes: MendModes) -> bool | dict[str, bool]:
    for value in (True, False):
        if modes == mends_from_config(value):
            return value
    return {name: mode is MendMode.ALWAYS for name, mode in modes.items()}
