"""Simplifies JSON Schemas to a form that every provider takes, and answers questions on them."""

from collections.abc import Mapping
from typing import Any

import msgspec

from fsm_agent.support.text import preview

Schema = dict[str, Any]

_BY_NAME = ("properties", "patternProperties")  # these map names to schemas
_DATA = ("default", "const", "enum", "examples")  # these hold values, whatever they look like
_DROPPED = ("title", "$defs", "discriminator")  # a discriminator points at the definitions
# pydantic keeps its own names for the limits of a union.
_RENAMED = {"ge": "minimum", "gt": "exclusiveMinimum", "le": "maximum", "lt": "exclusiveMaximum"}


def inlined(schema: Schema, recursive: dict[str, Schema]) -> Schema:
    """The schema with its references written out, and without titles.

    A definition that refers to itself cannot be written out, and is added to `recursive`.
    """
    definitions = schema.get("$defs", {})
    looping: set[str] = set()

    def walk(node: Any, within: tuple[str, ...]) -> Any:
        if isinstance(node, list):
            return [walk(item, within) for item in node]
        if not isinstance(node, dict):
            return node
        kept = (key for key in node if key not in _DROPPED)
        plain = {_RENAMED.get(key, key): member(key, node[key], within) for key in kept}
        if "type" not in plain and {type(each) for each in plain.get("enum", ())} == {str}:
            plain["type"] = "string"  # some providers refuse an enum without it
        name = node.get("$ref", "").removeprefix("#/$defs/")
        if name in within:
            looping.add(name)
        elif name in definitions:
            del plain["$ref"]
            return walk(definitions[name], (*within, name)) | plain
        return plain

    def member(key: str, value: Any, within: tuple[str, ...]) -> Any:
        if key in _BY_NAME:
            return {name: walk(each, within) for name, each in value.items()}
        return value if key in _DATA else walk(value, within)

    result: Schema = walk(schema, ())
    while missing := looping - recursive.keys():
        name = min(missing)
        recursive[name] = walk(definitions[name], (name,))
    return result


def rooted(schema: Schema, recursive: Mapping[str, Schema]) -> Schema:
    """A whole schema, with the definitions that it refers to."""
    return {**schema, "$defs": dict(recursive)} if recursive else schema


def default_keyword(value: object) -> Schema:
    """The keyword that states a default, or none if JSON cannot hold the value."""
    try:
        return {"default": msgspec.json.decode(msgspec.json.encode(value))}
    except (TypeError, ValueError, RecursionError):
        return {}


def constants(schema: Schema) -> dict[str, Any]:
    """The properties of an object that can have only one value, such as a tag."""
    properties = schema["properties"].items()
    values = {
        key: [each["const"]] if "const" in each else each.get("enum") for key, each in properties
    }
    return {key: each[0] for key, each in values.items() if each and len(each) == 1}


def stray_keys(schema: Schema, data: Any) -> str:
    """An error message if a union's member without required keys gets an unknown one, else "".

    Any object would fit such a member, so unknown keys rule it out, unless a tag names it. The same
    goes for a member that is a list or a dict of such records.
    """
    choices = [each for each in schema.get("anyOf", ()) if each.get("type") != "null"]
    if len(choices) == 1:
        return stray_keys(choices[0], data)
    inner = schema.get("items" if isinstance(data, list) else "additionalProperties")
    if isinstance(inner, dict) and isinstance(data, list | dict):
        parts = data if isinstance(data, list) else data.values()
        return next(filter(None, (stray_keys(inner, each) for each in parts)), "")
    if inner or "properties" not in schema or not isinstance(data, dict):
        return ""
    unknown = [key for key in data if key not in schema["properties"]]
    if not unknown or schema.get("required") or data.keys() & constants(schema):
        return ""
    return f"Object contains unknown field `{preview(unknown[0])}`"
