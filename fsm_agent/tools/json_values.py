"""Turns validated arguments into the JSON data that policies, approvers and the journal see."""

import collections
import dataclasses
import datetime
import enum
import math
import os
import re
import sys
import types
import uuid
from collections.abc import Iterator, Mapping
from decimal import Decimal
from typing import Any

import attrs
import msgspec

_PLAIN = frozenset({str, int, bool, type(None)})
_SEQUENCES = (list, tuple, collections.deque)
_SCALARS = (bytes, bytearray, datetime.date, datetime.time, datetime.timedelta, uuid.UUID)
_ADDRESS = re.compile(r" at 0x[0-9a-fA-F]+")

_DEFAULT = object()  # the model wrote nothing for this value
UNTRACED = object()  # the model wrote it, but validation moved it


def as_json(values: Mapping[str, Any], written: Mapping[str, Any]) -> dict[str, Any]:
    """The values that `Tool.validate` made of the `written` arguments, as new JSON data.

    A pydantic secret that the model wrote is shown, so that policies can judge it, and any other is
    left out. An object with no JSON form is shown as written, or as `<its.Class>` if a default.
    """
    shown = {}
    for name, value in values.items():
        source = written.get(name, _DEFAULT)
        try:
            if type(value) in _PLAIN or not _is_left_out(value, source):
                shown[name] = _to_json(value, source)
        except Exception:  # it holds itself, or a field cannot be read
            shown[name] = _opaque(value, source)
    return shown


def paired(value: Any, data: Any) -> Iterator[tuple[Any, Any]]:
    """A value and each of its parts, with the JSON data that it was made from."""
    yield value, data
    if isinstance(data, list) and isinstance(value, set | frozenset):
        kinds = {type(each): each for each in value}.values()  # a set has lost the order
        parts = [(each, item) for each in kinds for item in data]
    elif isinstance(data, dict | list) or data is UNTRACED or _is_root_model(value):
        parts = [part[1:] for part in _parts(value, data) or ()]
    else:
        return
    for part in parts:
        yield from paired(*part)


def _to_json(value: Any, written: Any) -> Any:
    """A value as JSON data. `written` is its source data, `_DEFAULT` or `UNTRACED`."""
    if type(value) in _PLAIN:
        return value
    if isinstance(value, enum.Enum):
        return _to_json(value.value, written)
    if isinstance(value, float):
        return float(value) if math.isfinite(value) else str(Decimal(value))
    if isinstance(value, set | frozenset):
        items = [_to_json(each, _source_of_parts(written)) for each in value]
        return sorted(items, key=lambda x: (0, x) if type(x) in (int, float) else (1, _key(x)))
    if _is_root_model(value):
        return _to_json(value.root, written)
    if (parts := _parts(value, written)) is None:
        return _scalar(value, written)
    if isinstance(value, _SEQUENCES) or _is_array(value):
        return [_to_json(each, source) for _, each, source in parts]
    return {
        key if type(key) is str else _key(_to_json(key, _source_of_parts(written))): _to_json(
            each, source
        )
        for key, each, source in parts
        if type(each) in _PLAIN or not _is_left_out(each, source)
    }


def _scalar(value: Any, written: Any) -> Any:
    if isinstance(value, str):
        return str.__str__(value)
    if isinstance(value, int):
        return int(value)
    if isinstance(value, Decimal):
        return written if written == str(value) else _number(value)
    if isinstance(value, os.PathLike):
        return os.fsdecode(value)
    if isinstance(value, bytes) and isinstance(written, str) and written.encode() == value:
        return written  # pydantic reads bytes as UTF-8, and msgspec as base64
    if isinstance(value, _SCALARS):
        return msgspec.to_builtins(value, enc_hook=str)
    if _is_secret(value):
        return "<secret>" if written is _DEFAULT else _to_json(value.get_secret_value(), written)
    if isinstance(value, re.Pattern):
        return _to_json(value.pattern, written)
    has_text = any("__str__" in vars(cls) for cls in type(value).__mro__[:-1])  # such as a URL
    if has_text and not isinstance(value, Iterator):
        return _ADDRESS.sub("", str(value))
    return _opaque(value, written)


def _number(value: Decimal) -> int | float | str:
    """A Decimal as a JSON number, or as text if a number would lose digits."""
    if value.is_finite() and abs(value.adjusted()) < 300:
        if value == value.to_integral_value():
            return int(value)
        if Decimal(repr(float(value))) == value:
            return float(value)
    return str(value)


def _opaque(value: Any, written: Any) -> Any:
    """An object with no JSON form: what the model wrote for it, or else its class's name."""
    if written is not _DEFAULT and written is not UNTRACED:
        return _to_json(written, UNTRACED)
    named = value if isinstance(value, type | types.FunctionType) else type(value)
    return f"<{named.__module__}.{named.__qualname__}>".replace("<builtins.", "<")


def _key(data: Any) -> str:
    return data if isinstance(data, str) else msgspec.json.encode(data).decode()


def _source_of_parts(written: Any) -> Any:
    return _DEFAULT if written is _DEFAULT else UNTRACED


def _parts(value: Any, written: Any) -> list[tuple[Any, Any, Any]] | None:
    """The key, value and written form of each part of a container or record; else None."""
    other = _source_of_parts(written)
    sources: dict[Any, Any]
    if isinstance(value, _SEQUENCES):
        sources = dict(enumerate(written)) if isinstance(written, list) else {}
        other = _DEFAULT if hasattr(value, "_fields") and isinstance(written, list) else other
        return [(at, each, sources.get(at, other)) for at, each in enumerate(value)]
    sources = written if isinstance(written, dict) else {}
    # Other mappings are taken apart only if the model gave them: a default may be os.environ.
    if isinstance(value, (dict, types.MappingProxyType) if other is _DEFAULT else Mapping):
        if len(sources) == len(value) and sources.keys() != value.keys():  # keys were converted
            sources = dict(zip(value, sources.values(), strict=True))
        return [(key, each, sources.get(key, other)) for key, each in value.items()]
    if _is_root_model(value):
        return [("root", value.root, written)]
    names = _field_names(type(value))
    if names is None:
        return None
    if isinstance(written, list):
        sources = dict(zip(names, written[_tag(value) is not None :], strict=False))
    # Keys that are not the fields' names may be further aliases, which only pydantic knows.
    is_renamed = other is UNTRACED and (not sources or sources.keys() - names.values())
    renamed = getattr(value, "model_fields_set", ()) if is_renamed else ()
    parts = [] if (tag := _tag(value)) is None else [(*tag, other)]
    for name, key in names.items():
        source = sources.get(key, sources.get(name, UNTRACED if name in renamed else _DEFAULT))
        parts.append((key, getattr(value, name), source))
    return parts + (_parts(getattr(value, "model_extra", None) or {}, written) or [])


def _field_names(cls: Any) -> dict[str, str] | None:
    """The attributes that can be given, each with the key that the model writes."""
    if issubclass(cls, msgspec.Struct):
        return dict(zip(cls.__struct_fields__, cls.__struct_encode_fields__, strict=True))
    if attrs.has(cls):
        return {each.name: each.name for each in attrs.fields(cls) if each.init}
    infos = getattr(cls, "__pydantic_fields__", getattr(cls, "model_fields", None))
    if isinstance(infos, dict):
        given = {name: info for name, info in infos.items() if info.init is not False}
        return {name: _alias(info) or name for name, info in given.items()}
    if dataclasses.is_dataclass(cls):
        return {each.name: each.name for each in dataclasses.fields(cls) if each.init}
    return None


def _alias(info: Any) -> str | None:
    choices = getattr(info.validation_alias, "choices", [info.validation_alias])
    return next((each for each in choices if isinstance(each, str)), None)


def _tag(value: Any) -> tuple[Any, Any] | None:
    config = value.__struct_config__ if isinstance(value, msgspec.Struct) else None
    return (config.tag_field, config.tag) if config and config.tag is not None else None


def _is_array(value: Any) -> bool:
    return isinstance(value, msgspec.Struct) and value.__struct_config__.array_like


def _is_root_model(value: Any) -> bool:
    return getattr(type(value), "__pydantic_root_model__", False) is True


def _is_secret(value: Any) -> bool:
    return "pydantic" in sys.modules and hasattr(type(value), "get_secret_value")


def _is_left_out(value: Any, written: Any) -> bool:
    """A secret default is left out, not masked, so that validating again restores its value."""
    return value is msgspec.UNSET or (written is _DEFAULT and _is_secret(value))
