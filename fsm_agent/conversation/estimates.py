"""Token counts for when a provider reports none: about four bytes a token."""

from collections.abc import Iterable, Sequence

import msgspec
from attrs import evolve

from fsm_agent.conversation.messages import Message, ToolSchema, Usage

BYTES_A_TOKEN = 4

_MESSAGE_BYTES = 4 * BYTES_A_TOKEN
_IMAGE_BYTES = 1_000 * BYTES_A_TOKEN
_BLOCK = 64  # messages compared at a time


def text_size(text: str) -> int:
    return len(text) if text.isascii() else len(text.encode(errors="replace"))


def size(message: Message) -> int:
    """About how many bytes a message takes in a request."""
    total = _MESSAGE_BYTES + text_size(message.content) + _IMAGE_BYTES * len(message.images)
    for call in message.tool_calls:
        total += _MESSAGE_BYTES + len(call.name) + text_size(call.arguments)
    return total


class Sizer:
    """Sums the sizes of one request after another, measuring only the parts that have changed."""

    def __init__(self) -> None:
        self._last: Sequence[Message] = ()
        self._total = 0

    def total(self, messages: Sequence[Message]) -> int:
        for at in range(0, max(len(messages), len(self._last)), _BLOCK):
            old, new = self._last[at : at + _BLOCK], messages[at : at + _BLOCK]
            if old != new:
                self._total += sum(map(size, new)) - sum(map(size, old))
        self._last = messages
        return self._total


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
