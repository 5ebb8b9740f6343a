"""Validates with pydantic: its models, and its constraints in `Annotated[...]`."""

import collections.abc
import datetime
import sys
import warnings
from collections.abc import Callable, Iterable
from decimal import Decimal
from typing import Annotated, Any, get_args, get_origin

import msgspec

from fsm_agent.conversation.arguments import Digits
from fsm_agent.tools import annotations
from fsm_agent.tools.annotations import UNION, UNIONS, comes_from, is_record, reachable, resolved
from fsm_agent.tools.json_values import UNTRACED, paired
from fsm_agent.tools.schemas import Schema, inlined, stray_keys

_MARKS = ("__pydantic_core_schema__", "__get_pydantic_core_schema__", "__pydantic_config__")
_STRUCTURE = ("type", "anyOf", "items", "additionalProperties", "default")
_TIMES = (datetime.datetime, datetime.date, datetime.time, datetime.timedelta)
_OUTER = (int, float, str, bytes, Decimal, type(None), list, tuple, set, frozenset, dict, *_TIMES)
_CONCRETE = {collections.abc.Sequence: list, collections.abc.Mapping: dict}


def is_pydantic(kind: Any) -> bool:
    """Whether a type is pydantic's, or is a record with pydantic's settings or validators."""
    if "pydantic" not in sys.modules:
        return False
    cls = get_origin(kind) or kind
    members = (
        [each for base in cls.__mro__ for each in vars(base).values()] if is_record(cls) else []
    )
    validators = (type(each).__name__ == "PydanticDescriptorProxy" for each in members)
    return any(hasattr(cls, mark) for mark in _MARKS) or any(validators)


def is_note(note: object) -> bool:
    """Whether pydantic reads this note of an `Annotated`."""
    marks = ("__get_pydantic_core_schema__", "__is_annotated_types_grouped_metadata__")
    return comes_from(note, "pydantic", "annotated_types") or any(hasattr(note, m) for m in marks)


def only_checks(note: Any) -> bool:
    """Whether a note only checks the converted value, and does not change how data is read."""
    if annotations.is_field(note):
        return note.discriminator is None and all(map(only_checks, note.metadata))
    is_after = type(note).__name__ == "AfterValidator"
    return is_after or not hasattr(note, "__get_pydantic_core_schema__")


def checker(base: Any, notes: Iterable[Any]) -> tuple[Callable[[Any], Any], Schema]:
    """A function that applies notes to a converted value, and the notes' schema keywords."""
    adapter = _adapter(Annotated[(_outer(base), *notes)])
    schema = adapter.json_schema()
    keywords = {key: value for each in schema.get("anyOf", ()) for key, value in each.items()}
    keywords = {key: value for key, value in keywords.items() if key not in _STRUCTURE}
    keywords |= {key: schema[key] for key in schema if key == "default" or key not in _STRUCTURE}
    return lambda value: _with_short_errors(adapter.validate_python, value), keywords


class Reader:
    """Reads JSON data as a type that is wholly left to pydantic."""

    def __init__(self, kind: Any) -> None:
        self._adapter = _adapter(kind)
        self.schema: Schema = self._adapter.json_schema()
        self._members: dict[type, Schema] = {}  # the records that stand in unions
        for _, each in reachable(kind):
            choices = [resolved(one) for one in get_args(each) if one is not type(None)]
            if get_origin(each) in UNIONS and len(choices) > 1:
                for choice in choices:
                    self._add_member(choice)

    def read(self, data: Any, digits: Digits) -> Any:
        """The value. A union's member must not have been chosen by ignoring the data's keys."""
        value = self._with_exact_decimals(data, digits) if digits else self._validated(data)
        for part, source in paired(value, data) if self._members else ():
            for cls, schema in self._members.items():
                is_one = type(part) is cls
                if type(part) is type(source) is dict and issubclass(cls, dict):  # a TypedDict
                    is_one = len(part) < len(source) and part.keys() <= schema["properties"].keys()
                if is_one and (reason := stray_keys(schema, source)):
                    raise ValueError(f"it fits no member of the union: {reason}")
        return value

    def _add_member(self, cls: Any) -> None:
        for inner in get_args(cls):  # such as the record of a list
            self._add_member(resolved(inner))
        if isinstance(cls, type) and (hasattr(cls, "model_fields") or is_record(cls)):
            import pydantic

            schema = inlined(pydantic.TypeAdapter(cls).json_schema(), {})
            if "properties" in schema and not schema.get("additionalProperties"):
                names = dict.fromkeys(getattr(cls, "model_fields", ()), Schema())
                self._members[cls] = schema | {"properties": names | schema["properties"]}

    def _with_exact_decimals(self, data: Any, digits: Digits) -> Any:
        """pydantic reads a number as a float, so those that become Decimals go in as text."""
        try:
            value, is_final = self._validated(data), True
        except ValueError:  # perhaps only because of the rounding
            value, is_final = self._validated(_numbers_as_text(data, digits)), False
        wanted: Digits = {}
        for part, source in paired(value, data):
            if isinstance(part, Decimal) and source is UNTRACED:
                wanted |= {at: each for at, each in digits.items() if each[0] == float(part)}
            elif isinstance(part, Decimal) and id(source) in digits:
                wanted[id(source)] = digits[id(source)]
        return value if is_final and not wanted else self._validated(_numbers_as_text(data, wanted))

    def _validated(self, data: Any) -> Any:
        return _with_short_errors(self._adapter.validate_json, msgspec.json.encode(data))


def _adapter(kind: Any) -> Any:
    """pydantic's validator of a type. Refuses constraints that pydantic would ignore."""
    try:
        import pydantic
    except ImportError:
        raise TypeError("its constraints need pydantic. Install it, or use msgspec.Meta") from None
    with warnings.catch_warnings():  # it warns of a Field's default, which is applied elsewhere
        warnings.filterwarnings("ignore", message=".*'default(_factory)?'")
        adapter = pydantic.TypeAdapter(kind)
    for place, note in reachable(kind):
        is_limit = isinstance(note, msgspec.Meta) and any(
            getattr(note, limit) is not None for limit in annotations.LIMITS
        )
        is_zone = comes_from(note, "annotated_types") and type(note).__name__ == "Timezone"
        if is_limit or is_zone:
            raise TypeError(
                f"{place}{place and ': '}pydantic validates this, and would ignore {note!r}."
                " Use pydantic's own constraint"
            )
    return adapter


def _outer(kind: Any) -> Any:
    """A type without its parameters, such as `list` for `list[T]`: the items are valid already."""
    kind = resolved(kind)
    if get_origin(kind) is Annotated:
        return _outer(get_args(kind)[0])
    if get_origin(kind) in UNIONS:
        return UNION[tuple(map(_outer, get_args(kind)))]
    cls = get_origin(kind) or kind
    return cls if cls in _OUTER else _CONCRETE.get(cls, Any)


def _numbers_as_text(data: Any, digits: Digits) -> Any:
    if isinstance(data, dict):
        return {key: _numbers_as_text(each, digits) for key, each in data.items()}
    if isinstance(data, list):
        return [_numbers_as_text(each, digits) for each in data]
    return digits[id(data)][1] if id(data) in digits else data


def _with_short_errors(validate: Callable[[Any], Any], data: Any) -> Any:
    import pydantic

    try:
        return validate(data)
    except pydantic.ValidationError as error:
        reasons = [(".".join(map(str, each["loc"])), each["msg"]) for each in error.errors()[:10]]
    raise ValueError("; ".join(f"{place}: {text}" if place else text for place, text in reasons))
