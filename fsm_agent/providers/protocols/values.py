"""Writes JSON for servers, and reads values that may be missing or of the wrong type."""

import json
from typing import Any

import msgspec

from fsm_agent.providers.model import ModelError

Json = dict[str, Any]

_encode = msgspec.json.Encoder().encode


def encode(value: Any) -> bytes:
    try:
        return _encode(value)
    except UnicodeEncodeError:
        return mend(json.dumps(value, ensure_ascii=False, separators=(",", ":"))).encode()


def mend(text: str) -> str:
    """Join the halves of characters that arrived apart, and replace any half that is alone."""
    return text.encode("utf-16-le", "surrogatepass").decode("utf-16-le", "replace")


def damaged(cause: str) -> ModelError:
    return ModelError(f"The stream is damaged: {cause}", "retry")


def string(value: object) -> str:
    """Text that may be absent. Anything else is an error: skipping it would lose output."""
    if isinstance(value, str):
        return value
    if value is None:
        return ""
    raise damaged(f"a {type(value).__name__} stands where text is due.")


def mapping(value: object) -> Json:
    """An object, or an empty one in place of anything else."""
    return value if isinstance(value, dict) else {}


def mappings(value: object) -> list[Json]:
    """The objects in a list."""
    return [each for each in value if isinstance(each, dict)] if isinstance(value, list) else []


def count(value: object) -> int:
    """A number of tokens. Nonsense counts as none, so that it cannot refill a budget."""
    return int(value) if isinstance(value, int | float) and 0 < value < 1 << 53 else 0


def index(value: object) -> int | None:
    return value if isinstance(value, int) else None


def argument_text(value: object) -> str:
    """A call's arguments as text. Some servers send the object itself."""
    return string(value) if isinstance(value, str | None) else encode(value).decode()
