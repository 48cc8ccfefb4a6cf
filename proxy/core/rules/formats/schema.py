"""What a tool's JSON Schema says of the type of a value."""

from functools import cached_property
from typing import Any

from proxy.core.text.jsonio import Json, as_list, as_object, as_text

# A schema comes from a client, and is consulted for every value, so the work on it is bounded.
_MAX_OPTIONS = 256
_MAX_TYPES = 16
_MAX_REFERENCE_STEPS = 32

_TYPE_ALIASES = {
    "float": "number",
    "double": "number",
    "int": "integer",
    "bool": "boolean",
    "str": "string",
    "list": "array",
    "dict": "object",
}
_PYTHON_TYPES = {
    "boolean": bool,
    "integer": int,
    "number": int | float,
    "object": dict,
    "array": list,
    "null": type(None),
}


class Schema:
    """The options that a value may follow, with `anyOf`, `oneOf`, `allOf` and `$ref` resolved."""

    def __init__(self, schemas: list[Json], root: Json) -> None:
        """A value may follow any of `schemas`. `root` is where a `$ref` starts."""
        self._root = root
        self._children: dict[tuple[int, ...], Schema] = {}  # by the ids of what they are made of
        self.options = self._with_alternatives(schemas)

    @classmethod
    def of(cls, root: Json) -> "Schema":
        if not root:
            return cls([], root)
        return cls([root], root)

    @cached_property
    def types(self) -> set[str]:
        types = set()
        for option in self.options:
            types.update(_stated_types(option))
            if "items" in option:
                types.add("array")
            if "properties" in option:
                types.add("object")
        return types

    @property
    def wants_container(self) -> bool:
        if "string" in self.types:
            return False
        return "array" in self.types or "object" in self.types

    def allows(self, value: Any) -> bool:
        """Judges by the value's outermost type alone."""
        is_whole_float = isinstance(value, float) and value.is_integer()
        if is_whole_float and "integer" in self.types:
            return True
        for name in self.types:
            if name in _PYTHON_TYPES and isinstance(value, _PYTHON_TYPES[name]):
                return True
        return any(value in _listed_values(option) for option in self.options)

    def declares(self, key: str) -> bool:
        return any(key in as_object(option.get("properties")) for option in self.options)

    def member(self, key: str) -> "Schema":
        """The schema of one member of an object."""
        candidates = []
        for option in self.options:
            properties = as_object(option.get("properties"))
            candidates.append(properties.get(key, option.get("additionalProperties")))
        return self._child(candidates)

    @cached_property
    def item(self) -> "Schema":
        """The schema of an array's item, at any position."""
        candidates = []
        for option in self.options:
            candidates.extend(as_list(option.get("prefixItems"))[:_MAX_OPTIONS])
        for option in self.options:
            candidates.append(option.get("items"))
        return self._child(candidates)

    def _child(self, candidates: list[Any]) -> "Schema":
        schemas = [each for each in candidates if as_object(each)][:_MAX_OPTIONS]
        key = tuple(map(id, schemas))
        if key not in self._children:
            self._children[key] = Schema(schemas, self._root)
        return self._children[key]

    def _with_alternatives(self, schemas: list[Json]) -> list[Json]:
        options = list(schemas)
        followed: set[str] = set()  # references may form a ring
        # The list grows during the loop, so that alternatives are resolved in their turn.
        for option in options:
            if len(options) >= _MAX_OPTIONS:
                break
            for key in ("anyOf", "oneOf", "allOf"):
                alternatives = as_list(option.get(key))[:_MAX_OPTIONS]
                options.extend(map(as_object, alternatives))
            reference = as_text(option.get("$ref"))
            if reference and reference not in followed:
                followed.add(reference)
                options.append(self._resolve(reference))
        return options[:_MAX_OPTIONS]

    def _resolve(self, reference: str) -> Json:
        """A reference that leads nowhere counts as an object or an array."""
        target = self._root
        for step in reference.split("/", _MAX_REFERENCE_STEPS)[1:]:
            target = as_object(target.get(step))
        if not target:
            return {"type": ["object", "array"]}
        return target


def _stated_types(option: Json) -> list[str]:
    stated = option.get("type")
    if not isinstance(stated, list):
        stated = [stated]
    names = [as_text(each).lower() for each in stated[:_MAX_TYPES]]
    return [_TYPE_ALIASES.get(name, name) for name in names if name]


def _listed_values(option: Json) -> list[Any]:
    values = as_list(option.get("enum"))
    if not values and "const" in option:
        return [option["const"]]
    return values
