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


def read_usage(counts: Json) -> Usage | None:
    """The usage under either OpenAI protocol's names. None if it is absent or all zero."""
    inputs = mapping(counts.get("prompt_tokens_details") or counts.get("input_tokens_details"))
    outputs = counts.get("completion_tokens_details") or counts.get("output_tokens_details")
    prompt = count(counts.get("prompt_tokens") or counts.get("input_tokens"))
    output = count(counts.get("completion_tokens") or counts.get("output_tokens"))
    cached = counts.get("prompt_cache_hit_tokens") or counts.get("cached_tokens")
    written = inputs.get("cache_write_tokens") or counts.get("cache_creation_input_tokens")
    # Gemini and xAI count reasoning in the total, but not in the output.
    unlisted = max(count(counts.get("total_tokens")) - prompt - output, 0) if prompt else 0
    reasoning = count(mapping(outputs).get("reasoning_tokens")) or (unlisted if output else 0)
    usage = Usage(
        prompt,
        output + unlisted,
        count(inputs.get("cached_tokens") or cached),
        reasoning_tokens=reasoning,
        cache_write_tokens=count(written),
    )
    return usage if usage.total_tokens else None
