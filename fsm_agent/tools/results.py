"""Turns what a tool returns into the text that a model reads."""

import math
from typing import Any

import msgspec
from attrs import field, frozen

from fsm_agent.conversation.messages import Image
from fsm_agent.errors import FsmAgentError
from fsm_agent.support.text import clip, cut_mark, encodable
from fsm_agent.tools.excerpts import Excerpt

MAX_RESULT_CHARACTERS = 25_000
MAX_WHOLE_CHARACTERS = 10_000_000
HUGE_CHARACTERS = 100_000  # how much of each end is written out, of a value that is cut


@frozen
class ToolResult:
    """The outcome of a call. A tool may return one, to add images or to mark an error."""

    content: str
    is_error: bool = False
    images: tuple[Image, ...] = field(default=(), converter=tuple[Image, ...])


class ToolError(FsmAgentError):
    """Raised by a tool to show the model this message, without the name of an exception."""


def causes(error: BaseException) -> list[BaseException]:
    """The exceptions inside a group, whose own message says nothing; else the one given."""
    if isinstance(error, BaseExceptionGroup):
        return [cause for each in error.exceptions for cause in causes(each)]
    return [error]


def result_of(value: object) -> ToolResult:
    """Any value as a result: valid UTF-8, and at most 25,000 characters of head and tail."""
    result = _result(value, Excerpt(HUGE_CHARACTERS))
    text = encodable(clip(result.content, MAX_RESULT_CHARACTERS))
    return ToolResult(text, result.is_error, result.images)


def whole_result(value: object) -> ToolResult:
    """Any value as a result in valid UTF-8, not cut to the size that a model is shown.

    Text is kept at any length. Another value keeps only its head and tail, as in `result_of`,
    if it holds more than 10,000,000 characters, where an item counts as ten.
    """
    result = _result(value, Excerpt(MAX_WHOLE_CHARACTERS, item_size=10))
    return ToolResult(encodable(result.content), result.is_error, result.images)


def _result(value: object, front: Excerpt) -> ToolResult:
    if isinstance(value, Image):
        return ToolResult("", images=(value,))
    is_error, images = False, tuple[Image, ...]()
    if isinstance(value, ToolResult):
        is_error, images, value = value.is_error, value.images, value.content
    if isinstance(value, bytes | bytearray) and _is_binary(value):
        value = f"[{len(value):,} bytes of binary data]"
    text = _text(value) if isinstance(value, str) else _ends_if_huge(value, front) or _text(value)
    return ToolResult(text, is_error, images)


def _is_binary(data: bytes | bytearray) -> bool:
    """Whether the part that a model would be shown has bytes that are not UTF-8."""
    head = data[:HUGE_CHARACTERS].decode(errors="surrogateescape")[:MAX_RESULT_CHARACTERS]
    return head != encodable(head)


def _ends_if_huge(value: object, front: Excerpt) -> str | None:
    """The head and tail of a value that does not fit into `front`, or else None.

    Writing all of it out, only to cut it, could take many times its memory, or never end.
    """
    try:
        first = front.of(value)
        if not front.is_cut:
            return None
        last = Excerpt(HUGE_CHARACTERS, from_end=True).of(value)
    except Exception:  # it holds itself, or a field cannot be read
        return None
    kept = (MAX_RESULT_CHARACTERS - len(cut_mark(None))) // 2
    return _text(first)[:kept] + cut_mark(None) + _text(last)[-kept:]


def _text(value: object) -> str:
    if value is None:
        return ""
    if isinstance(value, str):
        return str.__str__(value)
    if isinstance(value, bytes | bytearray):
        return value.decode(errors="replace")
    if isinstance(value, float) and not math.isfinite(value):
        return str(value)  # JSON would say null
    try:
        data = _ENCODER.encode(value)
    except Exception:  # it holds itself, or has keys or text that JSON cannot carry
        return _safe_str(value)
    return msgspec.json.decode(data, type=str) if data.startswith(b'"') else data.decode()


def _encodable_form(value: Any) -> object:
    if hasattr(value, "model_dump"):
        return value.model_dump(mode="json")
    size = getattr(value, "size", 0)  # a huge array's own text is a summary
    is_huge = isinstance(size, int) and size > HUGE_CHARACTERS
    return value.tolist() if hasattr(value, "tolist") and not is_huge else str(value)


def _safe_str(value: object) -> str:
    try:
        return str(value)
    except Exception:
        return f"[a {type(value).__name__} that cannot be shown]"


_ENCODER = msgspec.json.Encoder(enc_hook=_encodable_form)
