"""What a tool's JSON Schema says of the type of a value."""

import itertools
from collections.abc import Iterable, Iterator
from functools import cached_property
from typing import Any

from proxy.core.jsonio import Json, as_list, as_object, as_text

_MAX_OPTIONS = 256  # references may form a ring
_IMPLIED_TYPES = {"items": "array", "properties": "object"}
_TYPE_NAMES = {"float": "number", "double": "number", "int": "integer", "bool": "boolean", "str": "string"}
_TYPE_NAMES |= {"list": "array", "dict": "object"}
_PYTHON_TYPES = {
    "boolean": bool,
    "integer": int,
    "number": int | float,
    "object": dict,
    "array": list,
    "null": type(None),
}


class Schema:
    def __init__(self, schemas: Iterable[Any], root: Json) -> None:
        """A value may follow any of `schemas`. `root` is where a `$ref` starts."""
        self._root = root
        self.options = list(itertools.islice(self._alternatives(list(filter(as_object, schemas))), _MAX_OPTIONS))

    @classmethod
    def of(cls, root: Json) -> "Schema":
        return cls([root], root)

    @cached_property
    def types(self) -> set[str]:
        stated = (kind for option in self.options for kind in as_list(option.get("type")) or [option.get("type")])
        implied = {kind for key, kind in _IMPLIED_TYPES.items() if any(key in option for option in self.options)}
        return implied | {_TYPE_NAMES.get(name, name) for kind in stated if (name := as_text(kind).lower())}

    @property
    def wants_container(self) -> bool:
        return "string" not in self.types and not self.types.isdisjoint(("array", "object"))

    def allows(self, value: Any) -> bool:
        """Going by its outermost type alone."""
        is_number = isinstance(value, float) and value.is_integer() and "integer" in self.types
        kinds = [_PYTHON_TYPES[kind] for kind in self.types if kind in _PYTHON_TYPES]
        listed = (as_list(option.get("enum")) or [option.get("const", ...)] for option in self.options)
        return is_number or any(isinstance(value, kind) for kind in kinds) or any(value in each for each in listed)

    def declares(self, key: str) -> bool:
        return any(key in as_object(option.get("properties")) for option in self.options)

    def member(self, key: str) -> "Schema":
        found = (as_object(each.get("properties")).get(key, each.get("additionalProperties")) for each in self.options)
        return Schema(found, self._root)

    def item(self) -> "Schema":
        tuples = (each for option in self.options for each in as_list(option.get("prefixItems")))
        return Schema([*tuples, *(option.get("items") for option in self.options)], self._root)

    def _alternatives(self, queue: list[Json]) -> Iterator[Json]:
        for option in queue:
            yield option
            queue += [as_object(each) for key in ("anyOf", "oneOf", "allOf") for each in as_list(option.get(key))]
            if reference := as_text(option.get("$ref")):
                target = self._root
                for step in reference.split("/")[1:]:
                    target = as_object(target.get(step))
                queue.append(target or {"type": ["object", "array"]})
