"""The arguments of a tool call, which a model writes as text."""

import json
import re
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
Decoded = tuple[Any, Digits, str]


class Arguments(dict[str, Any]):
    """Parsed arguments, with what parsing lost: digits, and any key that has two values."""

    digits: Digits
    repeated: str


class UnparseableError(ValueError):
    """The text is no JSON object. The message completes "The arguments ..."."""


def parse(text: str) -> dict[str, Any]:
    """The arguments as an object. Nothing is repaired; no text at all means no arguments.

    A repeated key has its last value here, and `Tool.validate` refuses it.
    """
    if len(text) > MAX_CHARACTERS:
        raise UnparseableError(f"are longer than {MAX_CHARACTERS:,} characters")
    if nests_deeper(text, MAX_DEPTH):
        raise UnparseableError(f"are nested more than {MAX_DEPTH} levels deep")
    try:
        value, digits, repeated = decode(text if text.strip() else "{}")
    except (msgspec.DecodeError, UnicodeError) as error:
        raise UnparseableError(f"are not valid JSON ({error})") from None
    if value is not None and not isinstance(value, dict):
        raise UnparseableError("are not a JSON object")
    if digits or repeated:
        value = Arguments(value or {})
        value.digits, value.repeated = digits, repeated
    return value or {}


def decode(text: str) -> Decoded:
    """JSON data, the digits that its floats lose, and a complaint if a key has two values."""
    value = msgspec.json.decode(text)
    if msgspec.json.encode(value).replace(b" ", b"") == text.encode().replace(b" ", b""):
        return value, {}, ""  # nothing was lost, so the slower parser is not needed
    digits: Digits = {}
    repeated: list[str] = []

    def to_float(spelling: str) -> float:
        if repr(number := float(spelling)) != spelling:
            digits[id(number)] = number, spelling
        return number

    def to_object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        if len(last := dict(pairs)) < len(pairs):
            final = {key: spelled(each) for key, each in last.items()}
            repeated.extend(key for key, each in pairs if spelled(each) != final[key])
        return last

    def spelled(value: object) -> str:
        return digits[id(value)][1] if id(value) in digits else repr(value)

    value = json.loads(text, parse_float=to_float, object_pairs_hook=to_object)
    complaint = f"the key {preview(repeated[0])!r} has two different values" if repeated else ""
    return value, digits, complaint


def canonical(text: str) -> str:
    """One spelling for equal arguments: sorted keys, no spaces. Other text stays as it is."""
    try:
        value = parse(text)
        if isinstance(value, Arguments):
            if value.repeated:
                return text
            value = json.loads(text, parse_float=_exact)
        return _SORTED.encode(value).decode()
    except (UnparseableError, ArithmeticError):  # an exponent can be too large for a Decimal
        return text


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
