"""What a tool's JSON Schema says of the type of a value."""

from collections.abc import Iterable
from functools import cached_property
from typing import Any

from proxy.core.text.jsonio import Json, as_list, as_object, as_text

# A schema comes from a client, and is consulted for every value, so the work on it is bounded.
_MAX_OPTIONS = 256
_MAX_TYPES = 16
_MAX_REFERENCE_STEPS = 32
_IMPLIED_TYPES = {"items": "array", "properties": "object"}
_TYPE_NAMES = {
    "float": "number",
    "double": "number",
    "int": "integer",
    "bool": "boolean",
    "str": "string",
}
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
    def __init__(self, schemas: list[Json], root: Json) -> None:
        """A value may follow any of `schemas`. `root` is where a `$ref` starts."""
        self._root = root
        self._inner: dict[tuple[int, ...], Schema] = {}  # by the ids of what they are made of
        self.options = self._with_alternatives(schemas)

    @classmethod
    def of(cls, root: Json) -> "Schema":
        return cls([root] if root else [], root)

    @cached_property
    def types(self) -> set[str]:
        given = [option.get("type") for option in self.options]
        stated = (kind for each in given for kind in as_list(each)[:_MAX_TYPES] or [each])
        implied = {
            kind
            for key, kind in _IMPLIED_TYPES.items()
            if any(key in option for option in self.options)
        }
        return implied | {
            _TYPE_NAMES.get(name, name) for kind in stated if (name := as_text(kind).lower())
        }

    @property
    def wants_container(self) -> bool:
        return "string" not in self.types and not self.types.isdisjoint(("array", "object"))

    def allows(self, value: Any) -> bool:
        """Going by its outermost type alone."""
        is_number = isinstance(value, float) and value.is_integer() and "integer" in self.types
        kinds = [_PYTHON_TYPES[kind] for kind in self.types if kind in _PYTHON_TYPES]
        listed = (
            as_list(option.get("enum")) or [option.get("const", ...)] for option in self.options
        )
        return (
            is_number
            or any(isinstance(value, kind) for kind in kinds)
            or any(value in each for each in listed)
        )

    def declares(self, key: str) -> bool:
        return any(key in as_object(option.get("properties")) for option in self.options)

    def member(self, key: str) -> "Schema":
        found = (
            as_object(each.get("properties")).get(key, each.get("additionalProperties"))
            for each in self.options
        )
        return self._of(found)

    @cached_property
    def item(self) -> "Schema":
        tuples = (
            each
            for option in self.options
            for each in as_list(option.get("prefixItems"))[:_MAX_OPTIONS]
        )
        return self._of([*tuples, *(option.get("items") for option in self.options)])

    def _of(self, values: Iterable[Any]) -> "Schema":
        schemas = list(filter(as_object, values))[:_MAX_OPTIONS]
        key = tuple(map(id, schemas))
        if key not in self._inner:
            self._inner[key] = Schema(schemas, self._root)
        return self._inner[key]

    def _with_alternatives(self, schemas: list[Json]) -> list[Json]:
        options = list(schemas)
        followed: set[str] = set()  # references may form a ring
        for option in options:
            if len(options) >= _MAX_OPTIONS:
                break
            for key in ("anyOf", "oneOf", "allOf"):
                options += map(as_object, as_list(option.get(key))[:_MAX_OPTIONS])
            reference = as_text(option.get("$ref"))
            if reference and reference not in followed:
                followed.add(reference)
                options.append(self._target(reference))
        return options[:_MAX_OPTIONS]

    def _target(self, reference: str) -> Json:
        target = self._root
        for step in reference.split("/", _MAX_REFERENCE_STEPS)[1:]:
            target = as_object(target.get(step))
        return target or {"type": ["object", "array"]}
