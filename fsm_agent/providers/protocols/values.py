"""Writes JSON for servers, and reads values that may be missing or of the wrong type."""

import json
from typing import Any

import msgspec

from fsm_agent.conversation.messages import Usage
from fsm_agent.providers.model import ModelError

Json = dict[str, Any]

_encode = msgspec.json.Encoder().encode


def encode(value: Any) -> bytes:
    try:
        return _encode(value)
    except UnicodeEncodeError:
        return fix_surrogates(json.dumps(value, ensure_ascii=False, separators=(",", ":"))).encode()


def fix_surrogates(text: str) -> str:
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
    """A number of tokens. Any other value is 0, so that a negative one cannot refill a budget."""
    return int(value) if isinstance(value, int | float) and 0 < value < 1 << 53 else 0


def read_usage(reported: Json) -> Usage | None:
    """The usage under either OpenAI protocol's names. None if it is absent or all zero."""
    counts: Json = {}
    for part in (*(reported[name] for name in reported if name.endswith("_details")), reported):
        counts |= {name: count(value) for name, value in mapping(part).items() if value}

    def first(*names: str) -> int:
        return next((counts[name] for name in names if name in counts), 0)

    prompt = first("prompt_tokens", "input_tokens")
    output = first("completion_tokens", "output_tokens")
    # Gemini and xAI count reasoning in the total, but not in the output.
    unlisted = max(first("total_tokens") - prompt - output, 0) if prompt else 0
    usage = Usage(
        prompt,
        output + unlisted,
        first("cached_tokens", "prompt_cache_hit_tokens"),
        reasoning_tokens=first("reasoning_tokens") or (unlisted if output else 0),
        cache_write_tokens=first("cache_write_tokens", "cache_creation_input_tokens"),
    )
    return usage if usage.total_tokens else None
