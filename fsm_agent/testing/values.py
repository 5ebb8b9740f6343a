"""JSON values for a schema. Keywords that are not followed here make some of them miss it."""

import math
import re
from collections.abc import Mapping
from typing import Any

from hypothesis import strategies as st

MAX_DEPTH = 4  # below this, nothing optional is added
MAX_ITEMS = 3

TEXT = st.text(max_size=12)
SCALARS = st.none() | st.booleans() | st.integers(-9, 9) | TEXT

_FORMATS: dict[str, st.SearchStrategy[Any]] = {
    "date": st.dates().map(lambda each: each.isoformat()),
    "date-time": st.datetimes().map(lambda each: f"{each.isoformat()}Z"),
    "time": st.times().map(lambda each: each.isoformat()),
    "uuid": st.uuids().map(str),
}


def values(schema: Mapping[str, Any]) -> st.SearchStrategy[Any]:
    return _of(schema, schema.get("$defs", {}), 0)


def _of(schema: Any, definitions: Mapping[str, Any], depth: int) -> st.SearchStrategy[Any]:
    def inner(part: Any) -> st.SearchStrategy[Any]:
        return _of(part, definitions, depth + 1)

    if not isinstance(schema, Mapping) or depth > 3 * MAX_DEPTH:
        return SCALARS
    if "$ref" in schema:
        return inner(definitions.get(schema["$ref"].removeprefix("#/$defs/")))
    if "const" in schema or schema.get("enum"):
        return st.sampled_from(schema.get("enum") or [schema["const"]])
    if choices := schema.get("anyOf") or schema.get("oneOf"):
        flat = [each for each in choices if each == {"type": "null"}] if depth >= MAX_DEPTH else []
        return st.one_of([inner(each) for each in flat or choices])
    kind, room = schema.get("type"), MAX_ITEMS if depth < MAX_DEPTH else 0
    match kind:
        case list():
            return st.one_of([inner({**schema, "type": each}) for each in kind])
        case "object" if schema.get("properties") or not schema.get("additionalProperties"):
            parts, needed = schema.get("properties") or {}, schema.get("required", ())
            return st.fixed_dictionaries(
                {name: inner(parts.get(name)) for name in needed},
                optional={
                    name: inner(parts[name]) for name in parts if room and name not in needed
                },
            )
        case "object":
            return st.dictionaries(TEXT, inner(schema["additionalProperties"]), max_size=room)
        case "array" if "prefixItems" in schema:
            return st.tuples(*map(inner, schema["prefixItems"])).map(list)
        case "array":
            least, most = _sizes(schema, "Items", room)
            items = inner(schema.get("items")) if most else st.nothing()
            return st.lists(items, min_size=least, max_size=most)
    return _scalar(schema)


def _scalar(schema: Mapping[str, Any]) -> st.SearchStrategy[Any]:
    low, high = _bound(schema, "Minimum", math.inf), _bound(schema, "Maximum", -math.inf)
    match schema.get("type"):
        case "string":
            return _strings(schema)
        case "integer":
            least = None if low is None else math.ceil(low)
            most = None if high is None else math.floor(high)
            return st.integers(least, most)
        case "number":
            return st.floats(low, high, allow_nan=False, allow_infinity=False)
        case "boolean":
            return st.booleans()
        case "null":
            return st.none()
    return SCALARS


def _bound(schema: Mapping[str, Any], side: str, inward: float) -> Any:
    """The last number that is still allowed on one side, if there is a bound."""
    excluded = schema.get(f"exclusive{side}")
    return schema.get(side.lower(), None if excluded is None else math.nextafter(excluded, inward))


def _strings(schema: Mapping[str, Any]) -> st.SearchStrategy[Any]:
    if schema.get("format") in _FORMATS:
        return _FORMATS[schema["format"]]
    try:
        return st.from_regex(re.compile(schema["pattern"]), alphabet=st.characters(codec="utf-8"))
    except (KeyError, re.error):
        least, most = _sizes(schema, "Length", 12)
        return st.text(min_size=least, max_size=most)


def _sizes(schema: Mapping[str, Any], unit: str, room: int) -> tuple[int, int]:
    least = schema.get(f"min{unit}", 0)
    return least, min(schema.get(f"max{unit}", least + room), least + room)
