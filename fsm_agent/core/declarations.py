"""Reads the mappings that declare rules and phases. An error names the place that it is about."""

import contextlib
import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, NoReturn, Self, TypeVar

from attrs import NOTHING, fields, has

from fsm_agent.core import checks
from fsm_agent.core.budgets import Limits
from fsm_agent.errors import ConfigError
from fsm_agent.support.text import encodable, preview, snake_case, suggestion

MAX_EXPRESSION = 10_000  # characters
MAX_ITEMS = 1_000  # rules, memories, phases, or names in one list
MAX_DEPTH = 12

Record = TypeVar("Record")
Condition = str | Callable[..., Any]
Names = str | Iterable[str]


class Located(str):
    """Text that knows where it was written."""

    where = ""


class Code(Located):
    """A function or a model object. A journal stores this text, and gives it back with no value."""

    PREFIX = "python:"
    value: Any = None

    @classmethod
    def of(cls, value: object) -> Self:
        """Its name, and a digest of a function's names and constants, which tells of most edits."""
        text = cls.PREFIX + getattr(value, "__name__", type(value).__name__)
        if body := getattr(value, "__code__", None):
            constants = [each for each in body.co_consts if isinstance(each, str | int | float)]
            text += f"#{zlib.crc32(ascii((body.co_names, constants)).encode()):08x}"
        code = cls(text)
        code.value = value
        return code


class _Entries(dict[Any, Any]):
    where = ""


def located(data: Any, path: str, file: str = "", line: int = 0, depth: int = 0) -> Any:
    """A copy of mappings and lists in which every key and text knows its place."""
    where = f"{file}, line {line}, {path}" if file else path
    lines: Any = getattr(data, "lines", None)
    found: Any = data
    if depth > MAX_DEPTH:
        raise ConfigError(f"{where}: this is nested more than {MAX_DEPTH} levels deep.")
    if isinstance(data, Located | _Entries):
        return data
    if isinstance(data, list | tuple):
        return [
            located(each, f"{path}[{at}]", file, lines[at] if lines else line, depth + 1)
            for at, each in enumerate(data)
        ]
    if isinstance(data, Mapping):
        found = _Entries()
        for key, value in data.items():
            place = f"{path}.{preview(str(key))}", file, lines[key] if lines else line, depth + 1
            found[located(key, *place)] = located(value, *place)
    elif isinstance(data, str):
        found = Located(encodable(data))
    else:
        return data
    found.where = where
    return found


def fail(subject: object, cause: str, kind: type[ConfigError] = ConfigError) -> NoReturn:
    """Raise `ConfigError`, with the place of `subject` if it has one."""
    where = getattr(subject, "where", "")
    error = kind(f"{where}: {cause}" if where else cause)
    error.__dict__["placed"] = bool(where)
    raise error from None


@contextlib.contextmanager
def placed(subject: object) -> Iterator[None]:
    """Give the place of `subject` to a `ConfigError` that has none yet."""
    try:
        yield
    except ConfigError as error:
        if vars(error).get("placed"):
            raise
        fail(subject, str(error), type(error))


def build(kind: type[Record], given: object) -> Record:
    """A record from a mapping of its fields. Each field's converter checks its value."""
    if isinstance(given, kind):
        return given
    known = {each.metadata.get("key", each.name): each for each in fields(kind)}  # type: ignore[arg-type]
    if not isinstance(given, Mapping):
        fail(given, f"expected a mapping with keys such as {', '.join([*known][:3])}.")
    values = {}
    for written, value in given.items():
        with placed(written):
            if (part := known.get(key := snake_case(str(written)))) is None:
                raise ConfigError(f"unknown key {preview(key)!r}.{suggestion(key, known)}")
            if part.name in values:
                raise ConfigError(f"{key} is set twice. Keep one.")
            # An empty value would guard nothing, and look as if it did.
            if value is None or (value in ([], (), {}) and not part.metadata.get("may_be_empty")):
                raise ConfigError(f"{key} has no value. Give it one, or remove it.")
            values[part.name] = part.converter(value)
    with placed(given):
        for key, part in known.items():
            if part.default is NOTHING and part.name not in values:
                raise ConfigError(f"the key {key!r} is missing.")
        return kind(**values)


def plain(value: Any) -> Any:
    """A record as JSON data that `build` reads back."""
    if has(type(value)):
        return {
            each.metadata.get("key", each.name): plain(getattr(value, each.name))
            for each in fields(type(value))
            if isinstance(value, Limits) or getattr(value, each.name) != each.default
        }
    if isinstance(value, dict):
        return {str(key): plain(each) for key, each in value.items()}
    if isinstance(value, tuple):
        return [plain(each) for each in value]
    return str(value) if isinstance(value, str) else value


def listed(value: Any) -> tuple[Any, ...]:
    items: tuple[Any, ...] = (value,) if isinstance(value, Mapping) else checks.several(value)
    if len(items) > MAX_ITEMS:
        raise ConfigError(f"a list may have at most {MAX_ITEMS:,} items.")
    return items


def name(value: str) -> str:
    if not isinstance(value, str) or not value.strip():
        raise checks.refuse("a name", "text", value)
    return value


def names(value: Names) -> tuple[str, ...]:
    """Tools, each as a name or a glob."""
    return tuple(map(name, listed(value)))


def some_names(value: Names) -> tuple[str, ...]:
    if not (found := names(value)):
        raise ConfigError("an empty list names no tool. Name one, or write '*' for all.")
    return found


def text(value: str) -> str:
    if not isinstance(value, str):
        raise checks.refuse("this", "text", value)
    return str(value)


def condition(value: Condition | None) -> str | None:
    """An expression's text, or `Code` for a function."""
    if value is None or isinstance(value, Code):
        return value
    if callable(value):
        return Code.of(value)
    if isinstance(value, bool | int | float):  # as YAML reads `true` or `0`
        return str(value).lower()
    if not isinstance(value, str) or not value.strip():
        raise checks.refuse("a condition", "an expression, in quotes if YAML needs them", value)
    if len(value) > MAX_EXPRESSION:
        raise ConfigError(f"an expression may have at most {MAX_EXPRESSION:,} characters.")
    return Code(value) if value.startswith(Code.PREFIX) else value
