"""The arguments of a tool call, which a model writes as text."""

import re
from typing import Any

import msgspec

MAX_DEPTH = 64
MAX_CHARACTERS = 4_000_000

_STRUCTURE = re.compile(r'"(?:[^"\\]++|\\.)*+"?|[\[\]{}]', re.DOTALL)


class UnparseableError(ValueError):
    """The text is no JSON object. The message completes "The arguments ..."."""


def parse(text: str) -> dict[str, Any]:
    """The arguments as an object. Nothing is repaired; no text at all means no arguments."""
    if len(text) > MAX_CHARACTERS:
        raise UnparseableError(f"are longer than {MAX_CHARACTERS:,} characters")
    if nests_deeper(text, MAX_DEPTH):
        raise UnparseableError(f"are nested more than {MAX_DEPTH} levels deep")
    try:
        value = msgspec.json.decode(text) if text.strip() else None
    except (msgspec.DecodeError, UnicodeError) as error:
        raise UnparseableError(f"are not valid JSON ({error})") from None
    if value is not None and not isinstance(value, dict):
        raise UnparseableError("are not a JSON object")
    return value or {}


def canonical(text: str) -> str:
    """One spelling for equal arguments: sorted keys, no spaces. Other text stays as it is."""
    try:
        return msgspec.json.encode(parse(text), order="sorted").decode()
    except UnparseableError:
        return text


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
