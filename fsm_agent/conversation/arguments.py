"""Parses the arguments of a tool call, which a model writes as JSON text."""

import json
import re
from collections.abc import Callable, Collection
from decimal import Decimal
from typing import Any

import msgspec

from fsm_agent.support.text import preview

MAX_DEPTH = 64
MAX_CHARACTERS = 4_000_000

_STRUCTURE = re.compile(r'"(?:[^"\\]++|\\.)*+"?|[\[\]{}]', re.DOTALL)
_SORTED = msgspec.json.Encoder(order="sorted", decimal_format="number")

# The floats that do not print as they were written, by their `id`, each with its text.
Digits = dict[int, tuple[float, str]]


class Arguments(dict[str, Any]):
    """Parsed arguments, with the digits that their floats lost."""

    digits: Digits


class UnparseableError(ValueError):
    """The text is no JSON object. The message completes "The arguments ..."."""


class RepeatedKeyError(ValueError):
    """An object has two different values for one key."""


def parse(text: str, decode: Callable[[str], Any] = msgspec.json.decode) -> dict[str, Any]:
    """The arguments as an object. Nothing is repaired; no text at all means no arguments."""
    if len(text) > MAX_CHARACTERS:
        raise UnparseableError(f"are longer than {MAX_CHARACTERS:,} characters")
    if nests_deeper(text, MAX_DEPTH):
        raise UnparseableError(f"are nested more than {MAX_DEPTH} levels deep")
    try:
        value = decode(text if text.strip() else "{}")
    except (msgspec.DecodeError, UnicodeError) as error:
        raise UnparseableError(f"are not valid JSON ({error})") from None
    if value is not None and not isinstance(value, dict):
        raise UnparseableError("are not a JSON object")
    return {} if value is None else value


def parse_for_tool(text: str) -> dict[str, Any]:
    """Like `parse`, but keeps the digits of floats, and refuses a key that has two values."""

    def decode(text: str) -> Any:
        value, digits = decode_with_digits(text)
        if digits and isinstance(value, dict):
            value = Arguments(value)
            value.digits = digits
        return value

    return parse(text, decode)


def decode_with_digits(text: str) -> tuple[Any, Digits]:
    """JSON data, and the digits that its floats lose. A key may not have two different values."""
    value = msgspec.json.decode(text)
    if msgspec.json.encode(value).replace(b" ", b"") == text.encode().replace(b" ", b""):
        return value, {}  # nothing was lost, so the slower parser is not needed
    digits: Digits = {}

    def to_float(spelling: str) -> float:
        if repr(number := float(spelling)) != spelling:
            digits[id(number)] = number, spelling
        return number

    def to_object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        if len(last := dict(pairs)) < len(pairs):
            final = {key: spelled(each) for key, each in last.items()}
            for key in (key for key, each in pairs if spelled(each) != final[key]):
                raise RepeatedKeyError(f"the key {preview(key)!r} has two different values")
        return last

    def spelled(value: object) -> str:
        return digits[id(value)][1] if id(value) in digits else repr(value)

    return json.loads(text, parse_float=to_float, object_pairs_hook=to_object), digits


def canonical(text: str, omit: Collection[str] = ()) -> str:
    """One spelling for equal arguments, without those in `omit`. Bad text stays as it is."""
    try:
        if isinstance(value := parse_for_tool(text), Arguments):
            value = json.loads(text, parse_float=_exact)
    except (ValueError, ArithmeticError):  # an exponent can be too large for a Decimal
        return text
    return _SORTED.encode({key: value[key] for key in value if key not in omit}).decode()


def _exact(spelling: str) -> float | Decimal:
    number = float(spelling)
    return number if Decimal(repr(number)) == Decimal(spelling) else Decimal(spelling)


def nests_deeper(text: str, limit: int) -> bool:
    """Whether JSON text nests beyond `limit`, judged without building it."""
    if text.count("[") + text.count("{") <= limit:
        return False
    depth = 0
    for token in _STRUCTURE.finditer(text):
        first = text[token.start()]
        depth += (first in "[{") - (first in "]}")
        if depth > limit:
            return True
    return False
