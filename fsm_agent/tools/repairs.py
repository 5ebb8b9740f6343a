"""Repairs arguments of the wrong JSON type, where the tool's schema leaves them one meaning."""

import json
import re
from collections.abc import Iterator
from decimal import Decimal
from typing import Any

import msgspec

from fsm_agent.conversation import arguments
from fsm_agent.tools.schemas import Schema

_INTEGER = re.compile(r"(0|-?[1-9][0-9]{0,99})(?:\.0+)?")
_NUMBER = re.compile(r"-?(?:0|[1-9][0-9]{0,99})(?:\.[0-9]+)?(?:[eE][-+]?[0-9]{1,3})?")
_WORDS = {"true": True, "false": False, "null": None, "none": None}
_EXACT = 2**53  # a float above this may have been rounded before it was written
_TYPES: dict[type, tuple[str, ...]] = {
    str: ("string",),
    bool: ("boolean",),
    int: ("integer", "number"),
    float: ("number",),
    Decimal: ("number",),
    list: ("array",),
    dict: ("object",),
    type(None): ("null",),
}

_encode = msgspec.json.Encoder(decimal_format="number").encode


def repaired(text: str, schema: Schema) -> str:
    """The arguments with their repairs, or `text` itself. They have yet to be validated."""
    try:
        given = _read(text)
        value = _read(given) if isinstance(given, str) else given  # encoded twice
        if isinstance(value, dict) and (new := _Repair(schema).of(value, schema)) is not given:
            return _encode(new).decode()
    except (ValueError, ArithmeticError, RecursionError, LookupError, TypeError, AttributeError):
        pass  # bad JSON, or a schema that is none: validation has the last word
    return text


def _read(text: str) -> Any:
    """JSON data in which no number loses a digit, and no key has two values."""
    if len(text) > arguments.MAX_CHARACTERS or arguments.nests_deeper(text, arguments.MAX_DEPTH):
        raise ValueError("too large")
    arguments.decode_with_digits(text)
    return json.loads(text, parse_float=Decimal)


def _readings(value: Any) -> Iterator[Any]:
    """The values of other types that say the same."""
    if isinstance(value, Decimal) and abs(value) < _EXACT and value == int(value):
        yield int(value)
    if not isinstance(value, str):
        return
    if value.lower() in _WORDS:
        yield _WORDS[value.lower()]
    elif whole := _INTEGER.fullmatch(value):
        yield int(whole[1])
    elif _NUMBER.fullmatch(value) and Decimal(repr(float(value))) == Decimal(value):
        yield Decimal(value)
    elif value.lstrip().startswith(("[", "{")):
        try:
            yield _read(value)
        except ValueError:
            return


class _Repair:
    """Walks data beside its schema. A value that needs no repair stays the same object."""

    def __init__(self, root: Schema) -> None:
        self._root = root
        self._done: dict[tuple[int, int], tuple[Any, Any]] = {}  # or unions take exponential time

    def of(self, value: Any, schema: Any) -> Any:
        if not self._takes(schema, value):
            fitting = (each for each in _readings(value) if self._takes(schema, each))
            value = next(fitting, value)
        if not isinstance(value, dict | list) or not isinstance(schema, dict):
            return value
        if (key := (id(value), id(schema))) not in self._done:
            self._done[key] = self._within(value, schema), value  # holding it keeps its id taken
        return self._done[key][0]

    def _within(self, value: Any, schema: Schema) -> Any:
        for part in self._parts(schema):
            value = self.of(value, part)
        for choices in _unions(schema):
            meant = [self.of(value, each) for each in choices if self._may_be(each, value)]
            if meant and all(each is not value and each == meant[0] for each in meant):
                value = meant[0]
        return self._items(value, schema) if isinstance(value, list) else self._keys(value, schema)

    def _items(self, value: list[Any], schema: Schema) -> list[Any]:
        rest = schema.get("items")
        first = schema.get("prefixItems", rest if isinstance(rest, list) else [])
        new = [self.of(x, first[at] if at < len(first) else rest) for at, x in enumerate(value)]
        return value if all(a is b for a, b in zip(new, value, strict=True)) else new

    def _keys(self, value: dict[str, Any], schema: Schema) -> dict[str, Any]:
        known, new = schema.get("properties", {}), {}
        other = None if "patternProperties" in schema else schema.get("additionalProperties")
        for key, each in value.items():
            is_optional = key in known and key not in schema.get("required", ())
            if not (is_optional and each in (None, "null") and not self._takes(known[key], each)):
                new[key] = self.of(each, known.get(key, other))
            elif self._takes(known[key], None):
                new[key] = None
        is_same = len(new) == len(value) and all(new[key] is value[key] for key in new)
        return value if is_same else new

    def _takes(self, schema: Any, value: Any) -> bool:
        """Whether the schema allows the value's type, and the value if it lists them."""
        if not isinstance(schema, dict) or (value is None and schema.get("nullable") is True):
            return schema is not False
        kinds, named = _TYPES[type(value)], schema.get("type") or _TYPES[type(value)]
        if not any(each in kinds for each in ([named] if isinstance(named, str) else named)):
            return False
        listed = [schema["const"]] if "const" in schema else schema.get("enum")
        if listed and not isinstance(value, dict | list):
            plain = float(value) if isinstance(value, Decimal) else value
            if not any(x == plain and isinstance(x, bool) == (type(value) is bool) for x in listed):
                return False
        return all(self._takes(part, value) for part in self._parts(schema)) and all(
            any(self._takes(each, value) for each in choices) for choices in _unions(schema)
        )

    def _may_be(self, member: Any, value: Any) -> bool:
        """Whether a union's member is left in by the value's type, its keys and its tag."""
        if not (isinstance(member, dict) and isinstance(value, dict)):
            return self._takes(member, value)
        tags = [
            (each, value[key])
            for key, each in member.get("properties", {}).items()
            if key in value and isinstance(each, dict) and each.keys() & {"const", "enum"}
        ]
        return (
            self._takes(member, value)
            and all(key in value for key in member.get("required", ()))
            and all(tag is None or self._takes(each, self.of(tag, each)) for each, tag in tags)
            and all(self._may_be(part, value) for part in self._parts(member))
        )

    def _parts(self, schema: Schema) -> Iterator[Any]:
        """The other schemas that hold wherever this one does."""
        yield from schema.get("allOf", ())
        if (reference := schema.get("$ref", "")) == "#" or reference.startswith("#/"):
            target: Any = self._root
            for step in reference.split("/")[1:]:
                key = step.replace("~1", "/").replace("~0", "~")
                target = target[int(key)] if isinstance(target, list) else target.get(key, {})
            yield target


def _unions(schema: Schema) -> list[list[Any]]:
    return [schema[key] for key in ("anyOf", "oneOf") if key in schema]
