"""A request with some mends applied to it, and where each of them came from."""

import enum
from collections.abc import Mapping
from typing import NamedTuple, TypeAlias

from proxy.core.mends import MENDS
from proxy.core.mends.base import Details, is_well_formed
from proxy.core.text.jsonio import Json


class MendSource(enum.StrEnum):
    """Why a mend is used."""

    CONFIG = enum.auto()
    MEMORY = enum.auto()
    PHRASE = enum.auto()  # a refusal's words asked for it
    GUESS = enum.auto()


class ChosenMend(NamedTuple):
    source: MendSource
    details: Details = ()


ChosenMends: TypeAlias = Mapping[str, ChosenMend]
MendSources: TypeAlias = Mapping[str, MendSource]


class Mended(NamedTuple):
    """A request's body after the chosen mends."""

    body: Json
    chosen: ChosenMends
    applied: MendSources  # those of them that have changed it, in their order


def apply_mends(body: Json, chosen: ChosenMends) -> Mended:
    applied = {}
    for name, mend in MENDS.items():
        if name not in chosen:
            continue
        mended = mend.apply(body, chosen[name].details)
        if mended != body:
            body = mended
            applied[name] = chosen[name].source
    return Mended(body, chosen, applied)


def would_change(name: str, body: Json, details: Details) -> bool:
    return is_well_formed(body) and MENDS[name].apply(body, details) != body
