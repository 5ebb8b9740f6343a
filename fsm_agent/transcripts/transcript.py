"""The outcomes of reading a file: transcripts, journals and unreadable records."""

from collections.abc import Iterator

from attrs import field, frozen

from fsm_agent.conversation.messages import Message, Native, ToolCall, Usage

_UNRECORDED = Native("transcript", "unrecorded")


@frozen
class Transcript:
    """One recorded conversation, whichever agent wrote it.

    In `messages`, each reply is followed directly by one result a call, in call order, and no two
    calls share an id. A reply without calls need not be the last of its run.
    """

    file: str
    line: int
    id: str
    format: str
    messages: tuple[Message, ...]
    usage: tuple[Usage | None, ...]  # one a reply
    success: bool | None = None
    notes: tuple[str, ...] = ()  # what was left out or odd, each with its count
    times: tuple[float | None, ...] = ()  # one a message, in seconds since 1970
    compactions: tuple[int, ...] = ()  # the replies, from 0, that came right after a compaction
    warnings: tuple[str, ...] = ()  # why calls may be missing, each with its place
    blind_spots: tuple[str, ...] = ()  # further warnings, which concern only an audit
    dollars: float = 0.0  # what the log says that it all cost; 0 if it does not say


@frozen
class Unreadable:
    """A record that was not read. `line` is 0 when the cause concerns the whole file."""

    file: str
    line: int
    cause: str

    def __str__(self) -> str:
        place = f"{self.file}, line {self.line}" if self.line else self.file
        return f"{place}: {self.cause}"


@frozen
class JournalFile:
    """A file of fsm_agent's journals, as UTF-8 lines with their endings.

    `lines` raises TranscriptError if the file cannot be read to its end.
    """

    file: str
    lines: Iterator[bytes] = field(repr=False)


def unrecorded(call: ToolCall) -> Message:
    """The empty result given to a call whose result was not recorded."""
    return Message("tool", tool_call_id=call.id, name=call.name, native=_UNRECORDED)


def is_unrecorded(result: Message) -> bool:
    return result.native == _UNRECORDED
