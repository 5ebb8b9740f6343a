"""Validators and converters for the records that users fill in."""

import math
from collections.abc import Callable, Iterable
from types import SimpleNamespace
from typing import Any

from fsm_agent.errors import ConfigError
from fsm_agent.support.text import preview

MAX_COUNT = 2**63 - 1


def refuse(name: str, wanted: str, value: object) -> ConfigError:
    return ConfigError(f"{name} must be {wanted}, not {preview(repr(value), 60)}.")


def count(_: object, field: Any, value: Any) -> None:
    if type(value) is not int or value < 0:
        raise refuse(field.name, "a whole number, 0 or more", value)
    if value > MAX_COUNT:
        raise ConfigError(f"{field.name} must be at most {MAX_COUNT:,}.")


def seconds(_: object, field: Any, value: Any) -> None:
    if isinstance(value, bool) or not isinstance(value, int | float) or not 0 <= value < math.inf:
        raise refuse(field.name, "a number of seconds, 0 or more", value)


def dollars(_: object, field: Any, value: Any) -> None:
    if isinstance(value, bool) or not isinstance(value, int | float) or not 0 <= value < MAX_COUNT:
        raise refuse(field.name, "a number of dollars, 0 or more", value)


def flag(_: object, field: Any, value: Any) -> None:
    if not isinstance(value, bool):
        raise refuse(field.name, "true or false", value)


def name(_: object, field: Any, value: Any) -> None:
    if not isinstance(value, str) or not value:
        raise refuse(field.name, "a name", value)


def texts(_: object, field: Any, value: tuple[object, ...] | None) -> None:
    for each in value or ():
        if not isinstance(each, str):
            raise refuse(f"each item of {field.name}", "text", each)


def text(_: object, field: Any, value: Any) -> None:
    if not isinstance(value, str | None):  # the value may be a key, so it is not quoted
        raise ConfigError(f"{field.name} must be text, not {type(value).__name__}.")


def function(_: object, field: Any, value: Any) -> None:
    if value is not None and not callable(value):
        raise refuse(field.name, "a function", value)


def listed(_: object, field: Any, value: Any) -> None:
    if isinstance(value, str | dict) or not isinstance(value, Iterable):
        raise refuse(field.name, "a list", value)


def arguments(check: Callable[[object, Any, Any], None], **values: object) -> None:
    """Apply one of these checks to the arguments of a function."""
    for key, value in values.items():
        check(None, SimpleNamespace(name=key), value)


def several(value: str | Iterable[str]) -> tuple[str, ...]:
    """Convert a list, or a single value, to a tuple. The field's validator checks the items."""
    lone = isinstance(value, str | dict) or not isinstance(value, Iterable)
    items: Iterable[Any] = [value] if lone else value
    return tuple(items)
