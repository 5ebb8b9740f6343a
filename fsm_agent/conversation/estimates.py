"""Token counts for when a provider reports none: about four bytes a token."""

from collections.abc import Iterable

import msgspec
from attrs import evolve

from fsm_agent.conversation.messages import Message, ToolSchema, Usage

BYTES_A_TOKEN = 4

_MESSAGE_BYTES = 4 * BYTES_A_TOKEN
_IMAGE_BYTES = 1_000 * BYTES_A_TOKEN


def text_size(text: str) -> int:
    return len(text) if text.isascii() else len(text.encode(errors="replace"))


def size(message: Message) -> int:
    """The bytes that a message weighs in a request."""
    total = _MESSAGE_BYTES + text_size(message.content) + _IMAGE_BYTES * len(message.images)
    for call in message.tool_calls:
        total += _MESSAGE_BYTES + len(call.name) + text_size(call.arguments)
    return total


def schemas_size(tools: Iterable[ToolSchema]) -> int:
    return sum(len(msgspec.json.encode(tool)) for tool in tools)


def usage(input_bytes: int, output_bytes: int) -> Usage:
    return Usage(
        -(-input_bytes // BYTES_A_TOKEN), -(-output_bytes // BYTES_A_TOKEN), estimated=True
    )


def completed(reported: Usage | None, guess: Usage) -> Usage:
    """What a provider reported, with the guess for whatever it left at zero."""
    if reported is None:
        return guess
    return evolve(
        reported,
        input_tokens=reported.input_tokens if reported.input_tokens > 0 else guess.input_tokens,
        output_tokens=reported.output_tokens if reported.output_tokens > 0 else guess.output_tokens,
        estimated=True,
    )
