"""The tools of a request, found by the names that a model writes."""

import re
from collections.abc import Mapping
from functools import cached_property

from proxy.core.text.jsonio import Json
from proxy.core.text.scanner import Markers

_SEPARATORS = re.compile(r"[\s_\-.:/]+")
_NAMESPACE = re.compile(r"[\w\-]+[.:/]+")


class OfferedTools:
    def __init__(self, schemas: Mapping[str, Json]) -> None:
        self.schemas = schemas  # of the parameters, by the tool's name

    @cached_property
    def names(self) -> Markers:
        return Markers(self.schemas)

    def find(self, written: str) -> str | None:
        """The one name that differs from this in no more than case, separators and a namespace."""
        spellings = [written]
        namespace = _NAMESPACE.match(written)
        if namespace:
            spellings.append(written[namespace.end() :])
        for spelling in spellings:
            if spelling in self.schemas:
                return spelling
            alike = self._by_letters.get(_letters(spelling), [])
            if len(alike) == 1:
                return alike[0]
            if alike:
                return None
        return None

    @cached_property
    def _by_letters(self) -> dict[str, list[str]]:
        by_letters: dict[str, list[str]] = {}
        for name in self.schemas:
            by_letters.setdefault(_letters(name), []).append(name)
        return by_letters


def _letters(name: str) -> str:
    return _SEPARATORS.sub("", name).casefold() or name
