"""A Python type as a JSON Schema, and JSON data as a value of that type.

msgspec does the work. What it does not take (paths, pydantic's types, most unions, and records
that hold such unions) reaches it as a stand-in class with a conversion of its own.
"""

import dataclasses
import datetime
import functools
import os
import sys
import types
import typing
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from pathlib import Path, PurePath
from typing import Annotated, Any, NotRequired, Required, get_args, get_origin

import attrs
import msgspec

from fsm_agent.support.text import describe
from fsm_agent.tools.schemas import Schema, inlined, rooted

_Recursive = dict[str, Schema]
_CONTAINERS = ("builtins", "collections")  # the modules of list[T] and its like
_UNION: Any = typing.Union


class MismatchError(ValueError):
    """Data does not fit. The message says how, for a model to read."""


class Shape:
    """One annotation. Making it raises `TypeError` if JSON cannot express the type."""

    def __init__(self, annotation: Any) -> None:
        recursive: _Recursive = {}
        try:
            self._type = _adapted(annotation, ())
            self.schema = rooted(self.schema_within(recursive), recursive)
        except Exception as error:  # pydantic and postponed annotations raise all kinds
            raise TypeError(str(error)) from None

    def schema_within(self, recursive: _Recursive) -> Schema:
        """The schema as a part of another, to whose definitions it adds its own."""
        return _schema(self._type, recursive)

    def convert(self, data: object) -> Any:
        try:
            return _convert(self._type, data)
        except msgspec.ValidationError as error:
            raise MismatchError(str(error)) from None
        except Exception as error:  # from the validators of the user's own classes
            raise MismatchError(describe(error)) from None


class _StandIn(type):
    read: Callable[[Any], Any]
    schema: Callable[[_Recursive], Schema]

    def __instancecheck__(cls, instance: object) -> bool:
        return True  # msgspec checks what a hook returns against the class


def _stand_in(read: Callable[[Any], Any], schema: Callable[[_Recursive], Schema]) -> _StandIn:
    return _StandIn("value", (), {"read": read, "schema": schema})


def _convert(kind: Any, data: object) -> Any:
    return msgspec.convert(data, kind, str_keys=True, dec_hook=_read_custom)


def _read_custom(kind: Any, data: object) -> Any:
    return _custom(kind).read(data)


def _schema(kind: Any, recursive: _Recursive) -> Schema:
    schema = msgspec.json.schema(kind, schema_hook=lambda each: _custom(each).schema(recursive))
    return inlined(schema, recursive)


def _custom(kind: Any) -> _StandIn:
    return kind if isinstance(kind, _StandIn) else _foreign(kind)


@functools.lru_cache(maxsize=256)
def _foreign(kind: Any) -> _StandIn:
    if _is_pydantic(kind):
        return _pydantic(kind)
    cls = get_origin(kind) or kind
    if cls is os.PathLike or (isinstance(cls, type) and issubclass(cls, PurePath)):
        make: Any = Path if cls is os.PathLike else cls
        return _stand_in(lambda data: make(_convert(str, data)), lambda _: {"type": "string"})
    raise TypeError(f"JSON cannot express {getattr(kind, '__name__', kind)}")


def _adapted(kind: Any, within: tuple[Any, ...]) -> Any:
    """The same type, in terms that msgspec takes. `within` are the records being adapted."""
    origin, members = get_origin(kind), get_args(kind)
    if origin is Annotated:
        return _annotated(kind, within)
    if kind is object:
        return Any
    if kind is datetime.datetime:  # msgspec names the format only where a time zone is required
        return Annotated[kind, msgspec.Meta(extra_json_schema={"format": "date-time"})]
    if origin in (Iterable, Collection):
        origin = list
    if _is_pydantic(kind):
        return _foreign(kind)
    if origin in (typing.Union, types.UnionType):
        members = tuple(_adapted(member, within) for member in members)
        union = _UNION[members]
        plain = _is_taken(union) and not any(isinstance(each, _StandIn) for each in members)
        return union if plain else _first_of(members)
    if isinstance(origin, type) and members and origin.__module__.startswith(_CONTAINERS):
        return types.GenericAlias(origin, tuple(_adapted(member, within) for member in members))
    if _is_record(kind) and not _is_taken(kind):
        if kind in within:
            raise TypeError(f"{kind.__name__} holds itself, so its other fields must be plain")
        return _record(kind, (*within, kind))
    if type(kind).__name__ == "TypeAliasType":
        return _adapted(kind.__value__, within)
    return kind


def _is_taken(kind: Any) -> bool:
    try:
        msgspec.json.Decoder(kind)
        _schema(kind, {})  # fails at a default that msgspec cannot write, such as a path
    except TypeError:
        return False
    return True


def _annotated(kind: Any, within: tuple[Any, ...]) -> Any:
    base, *notes = get_args(kind)
    homes = {type(note).__module__.partition(".")[0] for note in notes}
    if homes & {"pydantic", "annotated_types"}:
        return _pydantic(kind)
    metas = [note for note in notes if isinstance(note, msgspec.Meta)]
    metas += [msgspec.Meta(description=note) for note in notes if isinstance(note, str)]
    base = _adapted(base, within)
    return Annotated[(base, *metas)] if metas else base


def _first_of(members: tuple[Any, ...]) -> _StandIn:
    def read(data: object) -> Any:
        reasons = []
        # A record ignores unknown keys, so only those that know most of the keys may have a try.
        keys = data.keys() if isinstance(data, dict) else set()
        most = max(len(keys & names) for _, names in known)
        for member in (each for each, names in known if not names or len(keys & names) == most):
            try:
                return _convert(member, data)
            except msgspec.ValidationError as error:
                reasons.append(str(error))
        raise ValueError("; or ".join(reasons))

    known = [(member, set(_schema(member, {}).get("properties", ()))) for member in members]
    return _stand_in(read, lambda found: {"anyOf": [_schema(each, found) for each in members]})


def _is_record(kind: Any) -> bool:
    return isinstance(kind, type) and (
        dataclasses.is_dataclass(kind) or attrs.has(kind) or hasattr(kind, "__required_keys__")
    )


def _record(cls: Any, within: tuple[Any, ...]) -> _StandIn:
    hints, fields, keywords = typing.get_type_hints(cls, include_extras=True), {}, {}
    for name, keyword, required in _fields(cls):
        hint, marker = hints.get(name, Any), get_origin(hints.get(name))
        if marker in (Required, NotRequired):
            hint, required = get_args(hint)[0], marker is Required
        adapted = _adapted(hint, within)
        fields[name], keywords[name] = adapted if required else NotRequired[adapted], keyword
    mirror = typing.TypedDict(cls.__name__, fields)  # type: ignore[misc]

    def read(data: object) -> Any:
        return cls(**{keywords[name]: value for name, value in _convert(mirror, data).items()})

    return _stand_in(read, functools.partial(_schema, mirror))


def _fields(cls: Any) -> Iterator[tuple[str, str, bool]]:
    """The name, the keyword that sets it, and whether it is required."""
    if attrs.has(cls):
        for each in attrs.fields(cls):
            if each.init:
                yield each.name, each.alias, each.default is attrs.NOTHING
    elif dataclasses.is_dataclass(cls):
        for field in dataclasses.fields(cls):
            if field.init:
                unset = field.default is field.default_factory is dataclasses.MISSING
                yield field.name, field.name, unset
    else:
        for name in cls.__annotations__:
            yield name, name, name in cls.__required_keys__


def is_field(value: object) -> bool:
    """Whether this is what pydantic's `Field(...)` returns."""
    return any(each.__name__ == "FieldInfo" for each in type(value).__mro__)


def _is_pydantic(kind: Any) -> bool:
    marks = ("__pydantic_core_schema__", "__get_pydantic_core_schema__")
    return "pydantic" in sys.modules and any(hasattr(kind, mark) for mark in marks)


def _pydantic(kind: Any) -> _StandIn:
    import pydantic

    adapter = pydantic.TypeAdapter(kind)

    def read(data: object) -> Any:
        try:
            return adapter.validate_json(msgspec.json.encode(data))
        except pydantic.ValidationError as error:
            raise ValueError("; ".join(map(_pydantic_reason, error.errors()[:10]))) from None

    return _stand_in(read, lambda recursive: inlined(adapter.json_schema(), recursive))


def _pydantic_reason(error: Mapping[str, Any]) -> str:
    place = ".".join(map(str, error["loc"]))
    return f"{place}: {error['msg']}" if place else str(error["msg"])
