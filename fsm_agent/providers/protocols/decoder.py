"""What the three stream decoders share: framing, limits, and building the reply."""

import codecs
import io
import json
import re
import secrets
from abc import ABC, abstractmethod
from collections.abc import Iterable
from typing import Any, TypeVar

import msgspec
from attrs import define, field

from fsm_agent.conversation.arguments import MAX_DEPTH, nests_deeper
from fsm_agent.conversation.messages import Message, Native, ToolCall, Usage
from fsm_agent.providers.dialects import Dialect
from fsm_agent.providers.model import (
    Chunk,
    Finish,
    ModelError,
    Progress,
    ReasoningDelta,
    Reply,
    TextDelta,
)
from fsm_agent.providers.protocols import failures
from fsm_agent.providers.protocols.sse import EventParser
from fsm_agent.providers.protocols.values import Json, damaged, encode, fix_surrogates, read_usage

T = TypeVar("T")

MAX_CHARACTERS = 8_000_000  # text, reasoning, arguments and provider data together
MAX_PARTS = 4096  # calls, blocks or items

OBJECTS = msgspec.json.Decoder(Json)

_FIELD = re.compile(r"(?m)^(data|event|id|retry|):")
_NO_OUTPUT = Progress()


@define
class Call:
    """A call that is still arriving. `cut` says that the stream never closed it."""

    id: str = ""
    name: str = ""
    arguments: io.StringIO = field(factory=io.StringIO)
    cut: bool = False


class Decoder(ABC):
    """Reads one response. It raises nothing but `ModelError`, whatever it is fed."""

    def __init__(self, origin: str, output_limit: int | None, dialect: Dialect) -> None:
        self.ended = False  # nothing more is to be read
        self.has_output = False
        self._origin, self._output_limit, self._dialect = origin, output_limit, dialect
        self._to_text = codecs.getincrementaldecoder("utf-8-sig")("replace").decode
        self._parser = EventParser()
        self._start: str | None = ""  # kept until the first event shows that this is a stream
        self._chunks: list[Chunk] = []
        self._finish: Finish | None = None
        self._failure: ModelError | None = None
        self._usage: Json = {}
        self._refused = False
        self._characters = self._parts = 0
        self._irregular = False  # some event was not strict JSON, so it may hold surrogates
        self._high_surrogate = self._model = self._id = ""

    @abstractmethod
    def _read(self, data: str) -> None:
        """Take one event."""

    @abstractmethod
    def _contents(self) -> tuple[str, list[Call], Any]:
        """The text, the calls, and any data that only this provider may get back."""

    def usage(self) -> Usage | None:
        """The tokens reported so far."""
        return read_usage(self._usage)

    @property
    def complete(self) -> bool:
        """Whether the server has said that the reply is whole."""
        return self._finish is not None

    def feed(self, piece: bytes) -> list[Chunk]:
        """The chunks in this piece. A failure ends the stream, and `reply` raises it."""
        self._chunks = []
        try:
            text = self._to_text(piece)
            events = self._parser.feed(text)
            if self._start is not None:
                self._start = None if events else _preamble(self._start + text)
            for name, data in events:
                if self.ended:
                    break
                if name == "error":
                    raise failures.from_event(data)
                if data and name != "ping":
                    self._read(data)
        except ModelError as failure:
            self._failure, self.ended = failure, True
        except RecursionError:
            self._failure, self.ended = damaged("an event is nested too deeply."), True
        if self._irregular:
            self._chunks = [self._with_whole_characters(chunk) for chunk in self._chunks]
        if self._chunks:
            self.has_output = True
            return self._chunks
        return [] if self.ended or (self._start and _is_other_body(self._start)) else [_NO_OUTPUT]

    def reply(self) -> Reply:
        """The whole reply, once the stream has no more to give."""
        if self._failure:
            raise self._failure
        if self._start and _is_other_body(self._start):
            raise failures.from_other_body(self._start)
        if self._finish is None:
            raise ModelError("The stream ended before the reply was complete.", "retry")
        text, drafts, data = self._contents()
        calls = tuple(self._calls(drafts))
        finish = self._finish
        if finish != "refused" and not all(call.arguments for call in calls):
            finish = "length"
        if self._irregular:
            text, data = (
                fix_surrogates(text),
                json.loads(encode(data), parse_constant=lambda _: None),
            )
        native = Native(self._origin, data) if data else None
        message = Message("assistant", text, tool_calls=calls, native=native)
        return Reply(message, finish, self.usage(), self._model, self._id)

    def _identify(self, model: object, reply_id: object) -> None:
        """Keep the provider's names for the model and reply, if they are short and printable."""
        self._model, self._id = _label(model) or self._model, _label(reply_id) or self._id

    def _calls(self, drafts: list[Call]) -> Iterable[ToolCall]:
        taken = {""}
        for draft in drafts:
            text = draft.arguments.getvalue()
            if not text.strip():
                text = "" if draft.cut or self._finish == "length" else "{}"
            elif text.strip() == "null":
                text = "{}"
            fields = (draft.id, draft.name, text)
            call_id, name, text = map(fix_surrogates, fields) if self._irregular else fields
            if call_id.strip() in taken:
                call_id = f"call_{secrets.token_hex(12)}"
            taken.add(call_id.strip())
            yield ToolCall(call_id, name, text)

    def _decode(self, data: str, strict: msgspec.json.Decoder[T]) -> T:
        """Parse an event strictly, which is fast, and leniently if that fails."""
        try:
            return strict.decode(data)
        except ValueError:
            self._irregular = True
        try:  # half a character, a control character or an infinite log-probability
            loose = json.loads(data, strict=False)
            event: T = msgspec.convert(loose, strict.type, strict=False)
        except ValueError as error:
            text = data[: failures.MAX_TEXT]
            raise damaged(f"an event cannot be read ({error}): {text}") from None
        return event

    def _with_whole_characters(self, chunk: Chunk) -> Chunk:
        if not isinstance(chunk, TextDelta | ReasoningDelta):
            return chunk
        text, self._high_surrogate = self._high_surrogate + chunk.text, ""
        if "\ud800" <= text[-1] <= "\udbff":
            text, self._high_surrogate = text[:-1], text[-1]
        return type(chunk)(fix_surrogates(text)) if text else _NO_OUTPUT

    def _add_text(self, text: str, into: io.StringIO) -> None:
        if text:
            self._count_characters(into.write(text))
            self._chunks.append(TextDelta(text))

    def _add_reasoning(self, text: str, into: io.StringIO | None = None) -> None:
        if text:
            self._count_characters(into.write(text) if into else 0)
            self._chunks.append(ReasoningDelta(text))

    def _add_arguments(self, text: str, into: io.StringIO) -> None:
        if text:
            self._count_characters(into.write(text))
            self._chunks.append(Progress(len(text)))

    def _checked(self, value: T) -> T:
        """Return data that will be stored, once it is within the limits of size and nesting."""
        text = encode(value).decode()
        self._count_characters(len(text))
        if nests_deeper(text, MAX_DEPTH):
            raise ModelError(f"The reply holds data nested more than {MAX_DEPTH} levels deep.")
        return value

    def _count_characters(self, characters: int) -> None:
        self._characters += characters
        if self._characters > MAX_CHARACTERS:
            raise ModelError(f"The reply is longer than {MAX_CHARACTERS:,} characters.")

    def _count_part(self) -> None:
        self._parts += 1
        if self._parts > MAX_PARTS:
            raise ModelError(f"The reply has more than {MAX_PARTS:,} calls or other parts.")


def argument_text(value: object) -> str:
    """A call's arguments as text. Some servers send the object itself."""
    return value if isinstance(value, str) else "" if value is None else encode(value).decode()


def index(value: object) -> int | None:
    return value if isinstance(value, int) else None


def _label(value: object) -> str:
    return value if isinstance(value, str) and len(value) <= 256 and value.isprintable() else ""


def _preamble(start: str) -> str:
    """What to keep of a body that has had no event yet. A long one must be an event stream."""
    if len(start) > failures.MAX_TEXT and _is_other_body(start):
        raise failures.from_other_body(start)
    return start[: failures.MAX_TEXT]


def _is_other_body(start: str) -> bool:
    """Whether a body that has had no event yet is something other than an event stream."""
    start = start.lstrip()
    if any(field.startswith(start) for field in ("data", "event", "id", "retry")):
        return False
    return start[:1] in "<{[" or not _FIELD.search(start)
