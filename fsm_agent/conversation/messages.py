"""Messages, tool calls and usage, in the one form that all providers translate to and from."""

import base64
from pathlib import Path
from typing import Any, Literal, Self

from attrs import field, frozen

from fsm_agent.errors import InputError
from fsm_agent.support.files import StrPath

Role = Literal["system", "user", "assistant", "tool"]

HARNESS = "harness"  # the name on a user message that no person wrote
MAX_IMAGE_BYTES = 20 << 20

_IMAGE_MARKS = {
    b"\x89PNG": "image/png",
    b"\xff\xd8\xff": "image/jpeg",
    b"GIF8": "image/gif",
    b"RIFF": "image/webp",
}


@frozen
class Image:
    """A picture: an `https:` address, or the picture itself as a base64 `data:` address."""

    url: str = field(repr=lambda url: repr(url[:60]))

    @classmethod
    def from_bytes(cls, data: bytes) -> Self:
        if len(data) > MAX_IMAGE_BYTES:
            raise InputError(f"An image may have at most {MAX_IMAGE_BYTES:,} bytes.")
        for mark, media_type in _IMAGE_MARKS.items():
            if data.startswith(mark) and (mark != b"RIFF" or data[8:12] == b"WEBP"):
                return cls(f"data:{media_type};base64,{base64.b64encode(data).decode()}")
        raise InputError("An image must be a PNG, JPEG, GIF or WebP.")

    @classmethod
    def from_file(cls, path: StrPath) -> Self:
        try:
            with Path(path).open("rb") as file:
                return cls.from_bytes(file.read(MAX_IMAGE_BYTES + 1))
        except OSError as error:
            raise InputError(f"{path}: cannot be read: {error.strerror}.") from None
        except InputError as error:
            raise InputError(f"{path}: {error}") from None


@frozen
class ToolCall:
    """A call as the model wrote it. `arguments` is text, which may not be valid JSON."""

    id: str
    name: str
    arguments: str = "{}"


@frozen
class ToolSchema:
    """What a model is told about a tool. `parameters` is a JSON Schema."""

    name: str
    description: str
    parameters: dict[str, Any]


@frozen
class Native:
    """A provider's own JSON data, such as signed reasoning. It is sent back only to `origin`."""

    origin: str
    data: Any


@frozen
class Message:
    """One entry of a conversation.

    `name` is the tool's on a result, and "harness" on a user message that the loop wrote.
    `nudge` is what the loop added to a result; the model sees it at the end of `content`.
    `not_run`, on the last reply of a paused run, has the ids of the calls that have not started.
    In a transcript, it has those that are known never to have run.
    `ledger`, on the last messages of a run with rules, is what they have seen. No model gets it.
    """

    role: Role
    content: str = ""
    images: tuple[Image, ...] = field(default=(), converter=tuple[Image, ...])
    tool_calls: tuple[ToolCall, ...] = field(default=(), converter=tuple[ToolCall, ...])
    tool_call_id: str = ""
    name: str = ""
    is_error: bool = False
    nudge: str = ""
    native: Native | None = None
    not_run: tuple[str, ...] = field(default=(), converter=tuple[str, ...], eq=False, repr=False)
    ledger: dict[str, Any] | None = field(default=None, eq=False, repr=False)

    @property
    def from_person(self) -> bool:
        return self.role == "user" and self.name != HARNESS


@frozen
class Usage:
    """Tokens. Input includes those read from or written to a cache; output includes reasoning.

    `dollars` is what they cost, as far as their prices are known. Comparisons leave it out.
    """

    input_tokens: int = 0
    output_tokens: int = 0
    cached_tokens: int = 0
    estimated: bool = False
    reasoning_tokens: int = 0
    cache_write_tokens: int = 0
    dollars: float = field(default=0.0, eq=False)

    @property
    def total_tokens(self) -> int:
        return self.input_tokens + self.output_tokens

    def __add__(self, other: "Usage") -> "Usage":
        return Usage(
            self.input_tokens + other.input_tokens,
            self.output_tokens + other.output_tokens,
            self.cached_tokens + other.cached_tokens,
            self.estimated or other.estimated,
            self.reasoning_tokens + other.reasoning_tokens,
            self.cache_write_tokens + other.cache_write_tokens,
            self.dollars + other.dollars,
        )
