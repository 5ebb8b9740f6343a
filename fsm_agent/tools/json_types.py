"""Makes the JSON Schema of a Python type, and converts JSON data to a value of that type.

msgspec does the work. A type that it would refuse or read too loosely (records, most unions, paths,
Decimals and pydantic's types) is replaced by a stand-in: a class with its own reader and schema.
"""

import contextvars
import datetime
import functools
import inspect
import os
import re
import types
from collections.abc import Callable, Collection, Iterable, Mapping
from decimal import Decimal
from pathlib import Path, PurePath
from typing import Annotated, Any, get_args, get_origin

import msgspec

from fsm_agent.conversation.arguments import Digits
from fsm_agent.support.text import clip, describe
from fsm_agent.tools import annotations, pydantic_types
from fsm_agent.tools.annotations import (
    NO_DEFAULT,
    OWN_DEFAULT,
    UNION,
    UNIONS,
    RecordField,
    annotate,
)
from fsm_agent.tools.schemas import Schema, constants, default_keyword, inlined, rooted, stray_keys

_Definitions = dict[str, Schema]  # the schemas of the records that hold themselves
_CONTAINERS = ("builtins", "collections")  # the modules of list[T] and its like
_STRUCT_OPTIONS = ("tag", "tag_field", "array_like", "forbid_unknown_fields")
_TWO_PATHS = re.compile(r" - at `\$([^`]*)` - at `\$([^`]*)`")

# msgspec passes its hooks nothing but the data, so what one conversion shares is kept here: the
# digits of its numbers, and what each union has made of each part of the data.
_conversion = contextvars.ContextVar[tuple[Digits, dict[Any, Any]]]("conversion")


class MismatchError(ValueError):
    """Data does not fit. The message says how, for a model to read."""


class JsonType:
    """The schema and converter of an annotation. `TypeError` if JSON cannot express it."""

    def __init__(self, annotation: Any) -> None:
        definitions: _Definitions = {}
        try:
            self._type = _adapted(annotation, {})
            self.schema = rooted(self.schema_within(definitions), definitions)
        except Exception as error:  # pydantic and postponed annotations raise all kinds
            raise TypeError(str(error)) from None

    def schema_within(self, definitions: _Definitions) -> Schema:
        """The schema for use inside a larger one. Recursive types are added to `definitions`."""
        return _schema(self._type, definitions)

    def convert(self, data: object, digits: Digits) -> Any:
        """The data as a value of the type, or a `MismatchError`."""
        if type(data) is self._type and self._type in (str, int, bool):
            return data
        token = _conversion.set((digits, {}))
        try:
            return _convert(self._type, data)
        except msgspec.ValidationError as error:
            raise MismatchError(_join_paths(str(error))) from None
        except Exception as error:  # from the validators of the user's own classes
            raise MismatchError(describe(error)) from None
        finally:
            _conversion.reset(token)


class _StandIn(type):
    read: Callable[[Any], Any]
    schema: Callable[[_Definitions], Schema]

    def __instancecheck__(cls, instance: object) -> bool:
        return True  # msgspec checks what a hook returns against the class


_Records = dict[Any, _StandIn]  # those met so far, so that a record can hold itself


def _stand_in(read: Callable[[Any], Any], schema: Callable[[_Definitions], Schema]) -> _StandIn:
    return _StandIn("value", (), {"read": read, "schema": schema})


def _convert(kind: Any, data: object) -> Any:
    return msgspec.convert(data, kind, str_keys=True, dec_hook=_read)


def _read(kind: Any, data: object) -> Any:
    try:
        return kind.read(data)
    except msgspec.ValidationError as error:  # msgspec adds the place only to other errors
        raise ValueError(_join_paths(str(error))) from None


def _join_paths(reason: str) -> str:
    """Join the outer and the inner path that nested conversions leave in an error message."""
    return _TWO_PATHS.sub(r" - at `$\2\1`", reason)


def _schema(kind: Any, definitions: _Definitions) -> Schema:
    def of_stand_in(each: Any) -> Schema:
        if not isinstance(each, _StandIn):
            raise TypeError(f"JSON cannot express {getattr(each, '__name__', each)}")
        return each.schema(definitions) or {"title": "any"}  # msgspec refuses an empty one

    return inlined(msgspec.json.schema(kind, schema_hook=of_stand_in), definitions)


def _adapted(kind: Any, records: _Records) -> Any:
    """The same type, in terms that msgspec takes and enforces."""
    kind = annotations.resolved(kind)
    cls, members = get_origin(kind) or kind, get_args(kind)
    if cls is Annotated:
        return _annotated(kind, records)
    if kind is object:
        return Any
    if kind is datetime.datetime:  # msgspec names the format only where a time zone is required
        return Annotated[kind, msgspec.Meta(extra_json_schema={"format": "date-time"})]
    if kind is Decimal:
        return _stand_in(_decimal, functools.partial(_schema, Decimal))
    if pydantic_types.is_pydantic(kind):
        return _pydantic(kind)
    if cls is os.PathLike or (isinstance(cls, type) and issubclass(cls, PurePath)):
        make: Any = Path if cls is os.PathLike else cls
        return _stand_in(lambda data: make(_convert(str, data)), lambda _: {"type": "string"})
    if cls in UNIONS:
        given = (each for each in members if each is not msgspec.UnsetType)
        return _union(tuple(_adapted(each, records) for each in given))
    if annotations.is_record(kind):
        return records.get(kind) or _record(kind, records)
    if isinstance(cls, type) and members and cls.__module__.startswith(_CONTAINERS):
        if issubclass(cls, Mapping) and len(members) == 2:
            return _mapping(cls, _adapted(members[0], {}), _adapted(members[1], records))
        cls = list if cls in (Iterable, Collection) else cls
        return types.GenericAlias(cls, tuple(_adapted(each, records) for each in members))
    return kind


def _decimal(data: object) -> Any:
    number, text = _conversion.get()[0].get(id(data), (None, ""))
    return Decimal(text) if text and number is data else _convert(Decimal, data)


def _mapping(cls: type, key: Any, value: Any) -> Any:
    mapping, keys = types.GenericAlias(cls, (key, value)), _schema(key, {})
    if isinstance(key, _StandIn) and keys.get("type") == "string" and len(keys) > 1:
        return Annotated[mapping, msgspec.Meta(extra_json_schema={"propertyNames": keys})]
    return mapping


def _pydantic(kind: Any) -> _StandIn:
    reader = pydantic_types.Reader(kind)
    return _stand_in(
        lambda data: reader.read(data, _conversion.get()[0]),
        functools.partial(inlined, reader.schema),
    )


def _annotated(kind: Any, records: _Records) -> Any:
    base, *notes = get_args(kind)
    for note in notes:
        if annotations.comes_from(note, "attr"):
            raise TypeError(f"{note!r} works only in attrs.field(), not in Annotated[...]")
    texts = [msgspec.Meta(description=note) for note in notes if isinstance(note, str)]
    metas = [note for note in notes if isinstance(note, msgspec.Meta)]
    if checks := [note for note in notes if pydantic_types.is_note(note)]:
        adapted = _with_pydantic_checks(annotate(base, metas), checks, records) or _pydantic(kind)
        return annotate(adapted, texts)
    return annotate(_adapted(base, records), metas + texts)


def _with_pydantic_checks(base: Any, notes: list[Any], records: _Records) -> _StandIn | None:
    """A type that msgspec reads and pydantic then checks. None if pydantic is to do both."""
    needs_msgspec = records or any(
        isinstance(each, msgspec.Meta)
        or annotations.is_record(each)
        or get_origin(each) is Iterable
        for _, each in annotations.reachable(base)
    )
    if not (needs_msgspec and all(map(pydantic_types.only_checks, notes))):
        return None
    try:
        adapted = _adapted(base, dict(records))
        _schema(adapted, {})
    except TypeError:  # pydantic knows more types, and refuses what it cannot enforce
        return None
    check, keywords = pydantic_types.checker(base, notes)
    return _stand_in(
        lambda data: check(_convert(adapted, data)),
        lambda definitions: _schema(adapted, definitions) | keywords,
    )


def _union(members: tuple[Any, ...]) -> Any:
    bases = (get_args(each)[0] if get_origin(each) is Annotated else each for each in members)
    if len(members) > 1 and any(isinstance(each, _StandIn) for each in bases):
        return _first_of(members)
    try:
        msgspec.json.Decoder(UNION[members])
    except TypeError:
        return _first_of(members)
    return UNION[members]


def _first_of(members: tuple[Any, ...]) -> _StandIn:
    """A union that msgspec cannot read: the first member that takes the data wins."""

    @functools.cache
    def schemas() -> list[Schema]:  # not before the first call: a member may be unfinished
        return [_schema(each, {}) for each in members]

    def attempt(data: object) -> tuple[Any, str]:
        ruled_out = _ruled_out(schemas(), data) if isinstance(data, dict | list) else {}
        reasons = []
        for member in (each for at, each in enumerate(members) if at not in ruled_out):
            try:
                return _convert(member, data), ""
            except msgspec.ValidationError as error:
                reasons.append(clip(_join_paths(str(error)), 1_000))
        return None, "; or ".join(dict.fromkeys(filter(None, [*reasons, *ruled_out.values()])))

    def read(data: object) -> Any:
        # Without this cache, a union within its own members takes exponential time.
        outcomes, key = _conversion.get()[1], (id(data), read)
        if key not in outcomes:
            outcomes[key] = *attempt(data), data  # holding the data keeps its id taken
        value, reason, _ = outcomes[key]
        if reason:
            raise ValueError(reason)
        return value

    return _stand_in(read, lambda found: {"anyOf": [_schema(each, found) for each in members]})


def _ruled_out(schemas: list[Schema], data: Any) -> dict[int, str]:
    """The members of a union that may not try to read the data, each with any reason.

    A record ignores unknown keys, so it could take an object that was meant for another member.
    """
    if sum(each.get("type") != "null" for each in schemas) < 2:
        return {}
    ruled_out = {at: why for at, each in enumerate(schemas) if (why := stray_keys(each, data))}
    known = {}
    for at, schema in enumerate(schemas if isinstance(data, dict) else ()):
        if "properties" in schema and not schema.get("additionalProperties"):
            required = schema.get("required", ())
            for key, tag in constants(schema).items():
                if data.get(key, None if key in required else tag) != tag:
                    ruled_out[at] = f"`{key}` must be {tag!r}"
                    break
            else:
                known[at] = len(data.keys() & schema["properties"].keys())
    return {at: "" for at, count in known.items() if count < max(known.values())} | ruled_out


def _record(kind: Any, records: _Records) -> Any:
    """Reads the fields into a Struct of the same shape, and calls the class with them."""
    cls = get_origin(kind) or kind
    name = re.sub(r"\W+", "_", cls.__name__ + "".join(f"_{each}" for each in get_args(kind)))
    if namesakes := sum(each.__name__ == cls.__name__ for each in records):
        name += f"_{namesakes + 1}"
    in_progress = f"{name}?{id(kind)}"  # a key in the definitions, while its schema is written
    fields = list(annotations.fields_of(kind))
    struct: Any = None

    def read(data: object) -> Any:
        values, given = {}, msgspec.structs.astuple(_convert(struct, data))
        for each, value in zip(fields, given, strict=True):
            if value is not msgspec.UNSET:
                values[each.keyword] = value
            elif annotations.is_field(each.default):
                values[each.keyword] = annotations.default_value(each.default, values)
        return cls(**values)

    def schema(definitions: _Definitions) -> Schema:
        if struct is None or in_progress in definitions:  # the record holds itself
            definitions.setdefault(name, {})
            return {"$ref": f"#/$defs/{name}"}
        definitions[in_progress] = {}
        whole = _described(_schema(struct, definitions), cls, fields)
        del definitions[in_progress]
        if definitions.get(name) == {}:
            definitions[name] = whole
        return whole

    records[kind] = stand_in = _stand_in(read, schema)
    adapted = [_field_type(cls, each, records) for each in fields]
    if not _is_callable_with(cls, fields):  # msgspec can fill it without calling it
        if adapted != [each.annotation for each in fields]:
            raise TypeError(f"{cls.__name__} cannot be made by calling it with its fields")
        del records[kind]
        return kind
    struct = _struct_for(cls, fields, adapted)
    return stand_in


def _field_type(cls: type, field: RecordField, records: _Records) -> Any:
    try:
        adapted = _adapted(field.annotation, records)
        msgspec.json.Decoder(adapted)
    except TypeError as error:
        raise TypeError(f"{cls.__name__}.{field.key}: {error}") from None
    return adapted


def _is_callable_with(cls: Any, fields: list[RecordField]) -> bool:
    try:
        if not issubclass(cls, dict | msgspec.Struct):
            inspect.signature(cls).bind(**{each.keyword: None for each in fields})
    except TypeError:
        return False
    return True


def _struct_for(cls: Any, fields: list[RecordField], adapted: list[Any]) -> Any:
    """A Struct with a record's keys and types, in which an omitted field is `OWN_DEFAULT`."""
    options: dict[str, Any] = {"forbid_unknown_fields": getattr(cls, "__closed__", None) is True}
    if issubclass(cls, msgspec.Struct):
        options = {name: getattr(cls.__struct_config__, name) for name in _STRUCT_OPTIONS}
    elif issubclass(cls, tuple):
        options = {"array_like": True, "forbid_unknown_fields": True}
    keys = {f"field{at}": each.key for at, each in enumerate(fields)}
    defaults = [msgspec.NODEFAULT if each.default is NO_DEFAULT else OWN_DEFAULT for each in fields]
    members = zip(keys, adapted, defaults, strict=True)
    return msgspec.defstruct(cls.__name__, members, kw_only=True, rename=keys, **options)


def _described(schema: Schema, cls: type, fields: list[RecordField]) -> Schema:
    """A record's schema with its docstring and its defaults."""
    parts = schema.get("prefixItems") or list(schema.get("properties", {}).values())
    named = schema.get("properties") or {}
    for each, part in zip(reversed(fields), reversed(parts), strict=False):  # a tag comes first
        if each.default is not OWN_DEFAULT:
            named.get(each.key, part).update(default_keyword(each.default))
    text = inspect.cleandoc(cls.__doc__ or "")
    is_written = text and not text.startswith(f"{cls.__name__}(")  # else Python generated it
    return {"description": text} | schema if is_written else schema
