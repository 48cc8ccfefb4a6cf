"""XML has only text, so the tool's schema says what a parameter's value is."""

import itertools
from collections.abc import Iterator
from typing import Any

from proxy.core import jsonio
from proxy.core.jsonio import Json, as_list, as_object, as_text

_MAX_SCHEMAS = 256  # references may form a ring
_PYTHON_SPELLINGS = {"True": "true", "False": "false", "None": "null"}
_IMPLIED_TYPES = {"items": "array", "properties": "object"}
_JSON_TYPES = {
    "boolean": bool,
    "integer": int,
    "number": int | float,
    "object": dict,
    "array": list,
    "null": type(None),
}


def typed(value: str, schema: Json, root: Json) -> Any:
    """`root` is the tool's whole schema, where a `$ref` starts."""
    spelled = value.strip()
    try:
        parsed = jsonio.read_exactly(_PYTHON_SPELLINGS.get(spelled, spelled))
    except ValueError:
        return value
    options = list(itertools.islice(_alternatives(schema, root), _MAX_SCHEMAS))
    types = [kind for option in options for kind in as_list(option.get("type")) or [option.get("type")]]
    types += [kind for key, kind in _IMPLIED_TYPES.items() if any(key in option for option in options)]
    if "string" in types:
        return None if spelled == "null" and "null" in types else value
    wanted = [_JSON_TYPES[kind] for kind in types if isinstance(kind, str) and kind in _JSON_TYPES]
    fits = any(isinstance(parsed, kind) for kind in wanted) or any(parsed in as_list(o.get("enum")) for o in options)
    return parsed if fits else value


def _alternatives(schema: Json, root: Json) -> Iterator[Json]:
    queue = [schema]
    for option in queue:
        yield option
        queue += [as_object(each) for key in ("anyOf", "oneOf", "allOf") for each in as_list(option.get(key))]
        if reference := as_text(option.get("$ref")):
            target = root
            for step in reference.split("/")[1:]:
                target = as_object(target.get(step))
            queue.append(target or {"type": ["object", "array"]})
