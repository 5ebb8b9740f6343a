"""Typed access to recorded JSON. A wrong type is an error that names the field."""

import contextlib
import json
from datetime import UTC, datetime
from typing import Any, NoReturn

from attrs import frozen

from fsm_agent.conversation.arguments import nests_deeper
from fsm_agent.transcripts import limits

_LARGEST = 10**15
_MILLISECONDS_FROM = 1e11  # as seconds this would be the year 5138
_TYPES = {
    dict: "an object",
    list: "a list",
    str: "text",
    bool: "true or false",
    int: "a number",
    float: "a number",
    type(None): "null",
}


class ShapeError(Exception):
    """A record is JSON, but not what its format prescribes."""


@frozen
class Fields:
    """A JSON object, with its path and line. A field that is null counts as absent."""

    data: dict[str, Any]
    path: str = ""
    line: int = 0

    def __contains__(self, key: str) -> bool:
        return self.data.get(key) is not None

    def __bool__(self) -> bool:
        return bool(self.data)

    def peek(self, *keys: str) -> Any:
        """The value at a path, or None. It never fails, which format detection needs."""
        value: Any = self.data
        for key in keys:
            value = value.get(key) if isinstance(value, dict) else None
        return value

    def text(self, key: str) -> str:
        return self._typed(key, str) or ""

    def required(self, key: str) -> str:
        if not (text := self.text(key)):
            raise ShapeError(f"{self.place(key)} is missing.")
        return text

    def speaker(self, key: str) -> str:
        """A role, which data sets also write as "Human" or "USER"."""
        return self.required(key).strip().lower()

    def id(self, key: str) -> str:
        """An identifier, which may be written as a number."""
        value = self.data.get(key)
        return str(value) if type(value) is int else self.text(key)

    def flag(self, key: str) -> bool:
        return bool(self._typed(key, bool))

    def count(self, key: str) -> int:
        value = self.data.get(key)
        if value is not None and not (type(value) in (int, float) and 0 <= value < _LARGEST):
            self.refuse(key, "a count")
        return int(value or 0)

    def amount(self, *keys: str) -> float:
        """A cost or another positive number at a path, perhaps as text. Anything else gives 0."""
        value = self.peek(*keys)
        with contextlib.suppress(TypeError, ValueError, OverflowError):
            if value is not True and 0 < float(value) < _LARGEST:
                return float(value)
        return 0.0

    def json(self, key: str) -> str:
        """Any value as text: text as it is, and the rest as JSON."""
        value = self.data.get(key)
        return "" if value is None else value if isinstance(value, str) else dumps(value)

    def time(self, key: str) -> float | None:
        """Seconds since 1970, if the field holds a time. One without a zone is taken as UTC."""
        value = self.data.get(key)
        if isinstance(value, str):
            try:
                moment = datetime.fromisoformat(value)
            except ValueError:
                return None
            return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
        if isinstance(value, int | float) and 0 < value < _LARGEST:
            return value / 1000 if value > _MILLISECONDS_FROM else float(value)
        return None

    def object(self, key: str) -> "Fields":
        return Fields(self._typed(key, dict) or {}, self.place(key), self.line)

    def objects(self, key: str) -> list["Fields"]:
        return objects_of(self._typed(key, list) or [], self.place(key), self.line)

    def without(self, *keys: str) -> str:
        """The other fields, as JSON."""
        return dumps({key: value for key, value in self.data.items() if key not in keys})

    def place(self, key: str) -> str:
        return f"{self.path}.{key}" if self.path else key

    def refuse(self, key: str, wanted: str) -> NoReturn:
        raise mismatch(self.place(key), wanted, self.data.get(key))

    def _typed(self, key: str, kind: type) -> Any:
        value = self.data.get(key)
        if value is not None and type(value) is not kind:
            self.refuse(key, _TYPES[kind])
        return value


def objects_of(values: list[Any], path: str, line: int) -> list[Fields]:
    for index, value in enumerate(values):
        if not isinstance(value, dict):
            raise mismatch(f"{path}[{index}]", "an object", value)
    return [Fields(value, f"{path}[{index}]", line) for index, value in enumerate(values)]


def mismatch(place: str, wanted: str, value: Any) -> ShapeError:
    found = f"{value:g}" if type(value) is float else _TYPES[type(value)]
    return ShapeError(f"{place} should be {wanted}, not {found}.")


def parsed(value: Any) -> Any:
    """The JSON in a text, or None if it is not JSON. Any other value is returned as it is."""
    if not isinstance(value, str):
        return value
    if value.count(",") > limits.MAX_MARKS or nests_deeper(value, limits.MAX_DEPTH):
        return None
    try:
        return json.loads(value, strict=False)
    except ValueError:
        return None


def dumps(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False)
