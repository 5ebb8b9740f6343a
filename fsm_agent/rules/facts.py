"""`Facts`: what conditions can know about one call, and their values on it."""

import hashlib
import json
from collections.abc import Callable, Mapping
from typing import Any, Self

import msgspec

from fsm_agent.core.rulebook import Rulebook
from fsm_agent.rules.conditions import (
    AFTER_CALL,
    FaultError,
    Program,
    as_data,
    key_of,
    plain_data,
    plain_memory,
    programs,
)
from fsm_agent.rules.ledger import FULL, Key
from fsm_agent.support.text import clip, describe, encodable

UNKNOWN: Any = object()  # in place of a value that cannot be worked out


class Facts:
    """A condition is worked out once on a call, so the call counts as what it was judged to be.

    `names` has `args`, and those of `said`, `state`, `phase`, `now` and `text` that are known.
    """

    def __init__(
        self, book: Rulebook, memories: Mapping[str, Any], tool: str, **names: Any
    ) -> None:
        self.book, self.tool = book, tool
        self.faults: dict[object, str] = {}  # by condition
        self.excuse = ""  # if set, why no Python function is called
        self._memories, self._names = memories, {"tool": tool, **names}
        self._data: dict[str, Any] = {}  # the names, as CEL takes them
        self._values: dict[object, Any] = {}

    def finished(self, text: str) -> Self:
        """These facts, once the call has this result."""
        self._names["text"] = text
        self._data.pop("state", None)
        return self

    def remembering(self, memories: Mapping[str, Any]) -> "Facts":
        """The same call, with other memories."""
        other = Facts(self.book, memories, **self._names)
        other.faults, other.excuse = self.faults, self.excuse
        other._values = {
            key: value
            for key, value in self._values.items()
            if key is not None and programs(self.book)[key].reads.isdisjoint(memories)
        }
        return other

    def holds(self, condition: str | None) -> bool | None:
        """Whether a condition holds, or None if that cannot be told. An absent one holds."""
        value = True if condition is None else self._as(condition, _truth)
        return None if value is UNKNOWN else value

    def digest(self, expression: str) -> str | None:
        """Equal for equal values of the expression."""
        value = self._as(expression, _digest)
        return None if value is UNKNOWN else value

    def key(self, expression: str) -> Key | None:
        value = self._as(expression, _key)
        return None if value is UNKNOWN else value

    def data(self, expression: str | None) -> Any:
        """The value of the expression, or else the result, as plain data. It may be `UNKNOWN`."""
        return self._as(expression, _storable)

    def cause(self, *conditions: str | None) -> str:
        """Why the first of these that failed on its data did so."""
        causes = (self.faults.get(key_of(each), "") for each in conditions if each)
        return next(filter(None, causes), "")

    def _as(self, condition: str | None, convert: Callable[[Any], Any]) -> Any:
        key = None if condition is None else key_of(condition)
        compiled = None if key is None else programs(self.book)[key]
        if "text" not in self._names and (not compiled or compiled.reads.intersection(AFTER_CALL)):
            return UNKNOWN  # the call has no result
        try:
            if key not in self._values:
                self._values[key] = UNKNOWN
                self._values[key] = self._run(compiled) if compiled else self._name("result")
            return UNKNOWN if self._values[key] is UNKNOWN else convert(self._values[key])
        except (Exception, SystemExit) as error:
            cause = str(error) if isinstance(error, FaultError) else describe(error)
            # `clip` cuts so that a key on either side of the cut can still be blanked.
            self.faults[key] = encodable(f"{clip(condition or 'result', 200)}: {clip(cause, 400)}")
            return UNKNOWN

    def _run(self, compiled: Program) -> Any:
        if compiled.is_python and self.excuse:
            raise FaultError(self.excuse)
        return compiled.run({name: self._input(name, compiled) for name in compiled.reads})

    def _input(self, name: str, compiled: Program) -> Any:
        if name in self._memories:
            if (memory := self._memories[name]) is FULL:
                raise FaultError(f"the memory {name} has outgrown its limit")
            if name in compiled.lookups and self.book.remember[name].key is not None:
                given = [self._name("args").get(each) for each in compiled.lookups[name]]
                keys = [k for x in given if isinstance(x, Key | float) for k in (x, plain_data(x))]
                memory = {_key(key): memory[key] for key in keys if key in memory}
            return memory if compiled.is_python else plain_memory(memory)
        if compiled.is_python or name == "now":
            return self._name(name)
        if name not in self._data:
            value = self._name(name)
            self._data[name] = plain_data(as_data(value) if name == "state" else value)
        return self._data[name]

    def _name(self, name: str) -> Any:
        if name == "result" and name not in self._names:
            try:
                self._names[name] = msgspec.json.decode(self._names["text"])
            except (msgspec.DecodeError, ValueError, RecursionError):
                self._names[name] = self._names["text"]
        if name not in self._names:
            raise FaultError(f"{name} is not known for this call")
        return self._names[name]


def _truth(value: Any) -> bool:
    if not isinstance(value, bool):
        raise FaultError(f"it gave {type(value).__name__}, and not true or false")
    return value


def _key(value: Any) -> Key:
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    if not isinstance(value := as_data(value), Key) or isinstance(value, bool):
        raise FaultError(f"a key must be text or a whole number, not {type(value).__name__}")
    return encodable(value) if isinstance(value, str) else value


def _storable(value: Any) -> Any:
    """The value as it will be after a journal has stored it."""
    stored = msgspec.json.decode(msgspec.json.encode(as_data(value)))
    plain_data(stored)  # raises if it is nested too deeply
    return stored


def _digest(value: Any) -> str:
    same = json.loads(msgspec.json.encode(as_data(value)), parse_float=_number)  # 1.0 is 1
    return hashlib.sha256(json.dumps(same, sort_keys=True).encode()).hexdigest()[:24]


def _number(text: str) -> float:
    return int(number) if (number := float(text)).is_integer() else number
