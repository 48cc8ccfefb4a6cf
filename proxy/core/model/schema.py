"""What a JSON Schema says of the type of a value."""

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
_KINDS = {
    str: "string",
    bool: "boolean",
    dict: "object",
    list: "array",
    type(None): "null",
}
_COMBINATORS = ("anyOf", "oneOf", "allOf")
_JSON_TYPES = {"number", "integer", *_KINDS.values()}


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
        return set().union(*map(_types_of, self.options))

    @cached_property
    def _kinds(self) -> set[str]:
        """Of the values that may fit. Integers count as numbers here."""
        if not self.options or len(self.options) >= _MAX_OPTIONS or self.types - _JSON_TYPES:
            return _JSON_TYPES
        if any(map(_takes_anything, self.options)):
            return _JSON_TYPES
        kinds = {"number" if name == "integer" else name for name in self.types}
        for option in self.options:
            kinds.update(map(_kind_of, _listed_values(option)))
        return kinds

    def takes(self, kind: str) -> bool:
        """Whether some value of a JSON type, such as "string", may fit."""
        return kind in self._kinds

    @property
    def wants_container(self) -> bool:
        if "string" in self.types:
            return False
        return "array" in self.types or "object" in self.types

    def allows(self, value: Any) -> bool:
        """Judges by the value's outermost type alone."""
        if _has_type(value, self.types):
            return True
        return any(_is_listed(value, option) for option in self.options)

    def fits(self, value: Any) -> bool:
        """Like `allows`, but where the schema lists the values, it must be one of them."""
        for option in self.options:
            if _listed_values(option):
                if _is_listed(value, option):
                    return True
            elif _has_type(value, _types_of(option)):
                return True
        return False

    @property
    def lists_its_members(self) -> bool:
        """Whether it names an object's members, and invites no others."""
        for option in self.options:
            has_others = option.get("additionalProperties", False) is not False
            if has_others or "patternProperties" in option:
                return False
        return any("properties" in option for option in self.options)

    def declares(self, key: str) -> bool:
        return any(key in as_object(option.get("properties")) for option in self.options)

    def member(self, key: str) -> "Schema":
        """The schema of one member of an object."""
        candidates = []
        for option in self.options:
            properties = as_object(option.get("properties"))
            if key in properties:
                candidates.append(properties[key])
            elif "patternProperties" in option:
                candidates.append(True)  # a client's patterns are not run, so any value may fit
            else:
                candidates.append(option.get("additionalProperties"))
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
        schemas = [each for each in candidates if each is True or isinstance(each, dict)]
        del schemas[_MAX_OPTIONS:]
        key = tuple(map(id, schemas))
        if key not in self._children:
            self._children[key] = Schema(list(map(as_object, schemas)), self._root)
        return self._children[key]

    def _with_alternatives(self, schemas: list[Json]) -> list[Json]:
        options = list(schemas)
        followed: set[str] = set()  # references may form a ring
        # The list grows during the loop, so that alternatives are resolved in their turn.
        for option in options:
            if len(options) >= _MAX_OPTIONS:
                break
            for key in _COMBINATORS:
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


def _kind_of(value: Any) -> str:
    return _KINDS.get(type(value), "number")


def _has_type(value: Any, types: set[str]) -> bool:
    kind = _kind_of(value)
    if kind in types:
        return True
    is_whole_number = kind == "number" and (isinstance(value, int) or value.is_integer())
    return is_whole_number and "integer" in types


def _is_listed(value: Any, option: Json) -> bool:
    # To Python, True is 1.
    kind = _kind_of(value)
    return any(each == value and _kind_of(each) == kind for each in _listed_values(option))


def _takes_anything(option: Json) -> bool:
    if _types_of(option) or _listed_values(option):
        return False
    return option.keys().isdisjoint((*_COMBINATORS, "$ref"))


def _types_of(option: Json) -> set[str]:
    types = set(_stated_types(option))
    if "items" in option:
        types.add("array")
    if "properties" in option:
        types.add("object")
    return types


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
