"""Reads type annotations: aliases, generics, the fields of records, and their defaults.

A "note" is an item of metadata in `Annotated[...]`, such as a constraint or a description.
"""

import contextlib
import dataclasses
import inspect
import types
import typing
from collections.abc import Iterator
from typing import Annotated, Any, TypeVar, get_args, get_origin

import attrs
import msgspec

NO_DEFAULT: Any = inspect.Parameter.empty
OWN_DEFAULT: Any = msgspec.UNSET  # the record supplies a default, or does without the field
UNION: Any = typing.Union  # for building a union at run time
UNIONS = (typing.Union, types.UnionType)
LIMITS = ("gt", "ge", "lt", "le", "multiple_of", "pattern", "min_length", "max_length", "tz")

_OTHER_LIMITS = ("min", "max", "minimum", "maximum", "minLength", "maxLength")
_QUALIFIERS = ("Required", "NotRequired", "ReadOnly", "Final")


@attrs.frozen
class RecordField:
    """`key` is what the model writes, and `keyword` is what the record's class takes."""

    key: str
    keyword: str
    annotation: Any
    default: Any


def resolved(kind: Any) -> Any:
    """The type that a NewType, an alias or a bounded type variable stands for."""
    alias = get_origin(kind) or kind
    if isinstance(kind, typing.NewType):
        return resolved(kind.__supertype__)
    if isinstance(kind, TypeVar) and kind.__bound__:
        return resolved(kind.__bound__)
    if type(alias).__name__ == "TypeAliasType":
        bound = dict(zip(alias.__type_params__, get_args(kind), strict=False))
        return resolved(_substituted(alias.__value__, bound))
    return kind


def annotate(kind: Any, notes: list[Any]) -> Any:
    return Annotated[(kind, *notes)] if notes else kind


def is_record(kind: Any) -> bool:
    """Whether it is a dataclass, an attrs class, a Struct, a TypedDict or a NamedTuple."""
    cls = get_origin(kind) or kind
    marks = ("__dataclass_fields__", "__attrs_attrs__", "__struct_fields__", "__required_keys__")
    return isinstance(cls, type) and any(hasattr(cls, mark) for mark in (*marks, "_field_defaults"))


def fields_of(kind: Any) -> Iterator[RecordField]:
    """The fields that a record's class takes, with its type parameters filled in."""
    cls, scopes = get_origin(kind) or kind, dict(_scopes(kind))
    hints = typing.get_type_hints(cls, include_extras=True)
    inherited = {name: value for scope in scopes.values() for name, value in scope.items()}
    for name, key, keyword, default in _declared(cls):
        owner = next((each for each in cls.__mro__ if name in inspect.get_annotations(each)), cls)
        hint = _substituted(hints.get(name, Any), inherited | scopes.get(owner, {}))
        hint, qualifiers = _unqualified(hint)
        if qualifiers & {"Required", "NotRequired"}:  # postponed, they miss `__required_keys__`
            default = NO_DEFAULT if "Required" in qualifiers else OWN_DEFAULT
        yield RecordField(key, keyword, *with_default(_with_limits(hint, cls, name), default))


def with_default(annotation: Any, default: Any) -> tuple[Any, Any]:
    """The annotation and the default, given that a pydantic `Field` may stand in either."""
    if is_field(default):
        annotation, default = Annotated[annotation, default], NO_DEFAULT
    elif isinstance(default, msgspec.Meta) or comes_from(default, "annotated_types"):
        raise TypeError(f"{default!r} is no default. Write it in Annotated[...]")
    if default is NO_DEFAULT:
        fields = filter(is_field, getattr(annotation, "__metadata__", ()))
        default = next((each for each in fields if not each.is_required()), NO_DEFAULT)
    return annotation, default


def default_value(default: Any, earlier: dict[str, Any]) -> Any:
    """The value of a default. A pydantic `Field` may compute it from the earlier values."""
    if not is_field(default):
        return default
    if getattr(default, "default_factory_takes_validated_data", False):
        return default.default_factory(dict(earlier))
    return default.get_default(call_default_factory=True)


def is_field(value: object) -> bool:
    """Whether this is what pydantic's `Field(...)` returns."""
    return any(each.__name__ == "FieldInfo" for each in type(value).__mro__)


def comes_from(value: object, *packages: str) -> bool:
    """Whether the value's class, or one of its bases, belongs to one of these packages."""
    return any(each.__module__.partition(".")[0] in packages for each in type(value).__mro__)


def reachable(kind: Any) -> Iterator[tuple[str, Any]]:
    """Every type and note within a type, each with the field where it stands, if any."""
    waiting = [("", kind)]
    seen: list[Any] = []
    while waiting:
        place, each = waiting.pop()
        if any(each is other for other in seen):
            continue
        seen.append(each)
        yield place, (each := resolved(each))
        waiting += [(place, member) for member in get_args(each)]
        cls = get_origin(each) or each
        if isinstance(cls, type) and isinstance(infos := getattr(cls, "model_fields", None), dict):
            for name, info in infos.items():
                members = (info.annotation, *info.metadata)
                waiting += [(f"{cls.__name__}.{name}", member) for member in members]
        elif is_record(cls):
            hints = inspect.get_annotations(cls)
            with contextlib.suppress(NameError):  # pydantic also finds names that are local
                hints = typing.get_type_hints(cls, include_extras=True)
            waiting += [(f"{cls.__name__}.{name}", hint) for name, hint in hints.items()]
            waiting += [(place, base) for base in getattr(cls, "__orig_bases__", ())]


def _declared(cls: Any) -> Iterator[tuple[str, str, str, Any]]:
    """The attribute, key, keyword and default of each field."""
    if issubclass(cls, msgspec.Struct):
        for info in msgspec.structs.fields(cls):
            default = _default(info.default, info.default_factory, msgspec.NODEFAULT)
            yield info.name, info.encode_name, info.name, default
    elif attrs.has(cls):
        for each in filter(lambda each: each.init, attrs.fields(cls)):
            is_factory = type(each.default) is type(attrs.Factory(list))
            factory = each.default.factory if is_factory else attrs.NOTHING
            yield each.name, each.name, each.alias, _default(each.default, factory, attrs.NOTHING)
    elif dataclasses.is_dataclass(cls):
        for field in filter(lambda field: field.init, dataclasses.fields(cls)):
            default = _default(field.default, field.default_factory, dataclasses.MISSING)
            yield field.name, field.name, field.name, default
    elif issubclass(cls, tuple):
        for name in cls._fields:
            yield name, name, name, cls._field_defaults.get(name, NO_DEFAULT)
    else:
        for name in cls.__annotations__:
            yield name, name, name, NO_DEFAULT if name in cls.__required_keys__ else OWN_DEFAULT


def _with_limits(hint: Any, cls: Any, name: str) -> Any:
    """A field's annotation with the limits in its `metadata`, which pydantic would apply too."""
    fields = attrs.fields_dict(cls) if attrs.has(cls) else getattr(cls, "__dataclass_fields__", {})
    metadata = fields[name].metadata if name in fields else {}
    for key in metadata.keys() & _OTHER_LIMITS:
        raise TypeError(f"{cls.__name__}.{name}: {key!r} is none of the limits {', '.join(LIMITS)}")
    if not (limits := {key: metadata[key] for key in LIMITS if metadata.get(key) is not None}):
        return hint
    meta, members = msgspec.Meta(**limits), get_args(hint) if get_origin(hint) in UNIONS else [hint]
    return UNION[tuple(each if each is type(None) else Annotated[each, meta] for each in members)]


def _default(value: Any, factory: Any, missing: Any) -> Any:
    if factory is missing:
        return NO_DEFAULT if value is missing else value
    return factory() if factory in (list, dict, set) else OWN_DEFAULT


def _unqualified(hint: Any) -> tuple[Any, set[str]]:
    """The annotation without `Required` and its like, and the names of those that it had."""
    origin = get_origin(hint)
    name = getattr(origin, "__name__", "")
    if origin is not Annotated and (isinstance(origin, type) or name not in _QUALIFIERS):
        return hint, set()
    base, *notes = get_args(hint)
    base, names = _unqualified(base)
    return annotate(base, notes), names | {name}


def _scopes(kind: Any) -> Iterator[tuple[Any, dict[Any, Any]]]:
    """A class and its generic bases, each with the values of its type parameters."""
    cls = get_origin(kind) or kind
    scope = dict(zip(getattr(cls, "__parameters__", ()), get_args(kind), strict=False))
    yield cls, scope
    for base in vars(cls).get("__orig_bases__", cls.__bases__):
        if is_record(base):
            yield from _scopes(_substituted(base, scope))


def _substituted(hint: Any, scope: dict[Any, Any]) -> Any:
    if isinstance(hint, TypeVar):
        return scope.get(hint, hint)
    free = getattr(hint, "__parameters__", ()) if scope and get_origin(hint) else ()
    return hint[tuple(scope.get(each, each) for each in free)] if free else hint
