"""Tool schemas in the form that providers accept. One refused schema fails the whole request.

Only the request changes: a call's arguments are validated by the tool's own schema.
"""

from typing import Any

from fsm_agent.providers.protocols.values import Json, mapping, mappings

_UNIONS = ("anyOf", "oneOf")
_NOT_AT_THE_ROOT = (*_UNIONS, "allOf", "$ref", "not", "enum")
_MERGED = ("#/anyOf/", "#/oneOf/", "#/allOf/")
# The keywords that hold schemas. Others, such as `default`, hold data, which must stay as it is.
_BY_NAME = {"properties", "patternProperties", "dependentSchemas", "$defs", "definitions"}
_NESTED = {
    *(*_UNIONS, "allOf", "not", "if", "then", "else", "items", "prefixItems", "contains"),
    *("additionalProperties", "additionalItems", "unevaluatedProperties", "unevaluatedItems"),
}


def acceptable(schema: Json) -> Json:
    """A copy in which the root is one object, and every array has a schema for its items."""
    root = {name: value for name, value in schema.items() if name not in _NOT_AT_THE_ROOT}
    if len(root) < len(schema):
        properties, required = _members(schema, schema, {})
        root |= {"type": "object", "properties": properties, "required": required}
    root.setdefault("type", "object")
    return mapping(_repaired(root))


def _members(schema: Json, root: Json, seen: dict[str, Any]) -> tuple[Json, list[str]]:
    """The properties of a schema and all its branches, and the names that every call needs."""
    properties, names = dict(mapping(schema.get("properties"))), schema.get("required")
    required = [each for each in names if isinstance(each, str)] if isinstance(names, list) else []
    parts = [_members(each, root, seen) for each in mappings(schema.get("allOf"))]
    if isinstance(pointer := schema.get("$ref"), str):
        if pointer not in seen:
            seen[pointer] = ({}, [])  # for a definition that refers to itself
            seen[pointer] = _members(_target(pointer, root), root, seen)
        parts.append(seen[pointer])
    for keyword in _UNIONS:
        if branches := [_members(each, root, seen) for each in mappings(schema.get(keyword))]:
            parts.append(_either(branches))
    for more, needed in parts:
        for name, value in more.items():
            properties[name] = {**mapping(value), **mapping(properties.get(name))}
        required += needed
    return properties, list(dict.fromkeys(required))


def _either(branches: list[tuple[Json, list[str]]]) -> tuple[Json, list[str]]:
    """The properties of any branch of a union, and the names that all branches require."""
    forms: dict[str, list[Any]] = {}
    for properties, _ in branches:
        for name, value in properties.items():
            if value not in forms.setdefault(name, []):
                forms[name].append(value)
    merged = {name: each[0] if len(each) == 1 else {"anyOf": each} for name, each in forms.items()}
    return merged, [name for name in branches[0][1] if all(name in each for _, each in branches)]


def _target(pointer: str, root: Json) -> Json:
    """What a reference within the schema points to. Any other gives an empty schema."""
    start, *steps = pointer.split("/")
    found = root if start == "#" else {}
    for step in steps:
        found = mapping(found.get(step.replace("~1", "/").replace("~0", "~")))
    return found


def _repaired(schema: Any) -> Any:
    if isinstance(schema, list):
        return [_repaired(each) for each in schema]
    if not isinstance(schema, dict):
        return schema
    copy = dict(schema)
    for keyword, value in schema.items():
        if keyword in _NESTED:
            copy[keyword] = _repaired(value)
        elif keyword in _BY_NAME and isinstance(value, dict):
            copy[keyword] = {name: _repaired(each) for name, each in value.items()}
    if str(copy.get("$ref")).startswith(_MERGED):
        del copy["$ref"]  # what it points to is not sent
    kind, items = copy.get("type"), copy.get("items")
    if "array" in (kind if isinstance(kind, list) else [kind]) and not isinstance(items, dict):
        copy["items"] = {"anyOf": items} if mappings(items) else {}
    return copy
