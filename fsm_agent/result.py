"""What a caller gets from a run: its `Result`, and a `Snapshot` while it is under way."""

from pathlib import Path
from typing import TYPE_CHECKING, Any, Generic

from attrs import asdict, field, frozen

from fsm_agent.conversation.chat_format import to_chat
from fsm_agent.conversation.messages import Message, Usage
from fsm_agent.core.control import StopReason
from fsm_agent.core.rules import Breach

if TYPE_CHECKING:
    from typing_extensions import TypeVar

    Output = TypeVar("Output", default=str)
else:
    from typing import TypeVar

    Output = TypeVar("Output")


@frozen
class ParsedCall:
    """A valid call, with the arguments that it would run with."""

    id: str
    name: str
    arguments: dict[str, Any]


@frozen(kw_only=True)
class Result(Generic[Output]):
    """How a run ended, or which calls it waits for."""

    stop_reason: StopReason
    text: str  # of the last reply, unless that called tools or was unusable
    iterations: int
    usage: Usage
    seconds: float  # of the duration budget
    path: list[str] = field(repr=False)  # every state entered
    messages: list[Message] = field(repr=False)  # the whole record
    output: Output | None = field(default=None, repr=False)  # the answer, if the run completed
    pending: list[ParsedCall] = field(factory=list)  # the calls that await approval
    undelivered: list[Message] = field(factory=list)  # steering and follow-ups that came too late
    error: str | None = None
    stop_detail: str | None = None  # what a hook passed to `stop`
    journal: Path | None = None
    phase: str | None = None  # the last, if the agent has phases
    violations: list[Breach] = field(factory=list, repr=False)  # each rule that a call broke
    _paused: Any = field(default=None, repr=False, eq=False)  # what `resume` continues

    def to_dict(self) -> dict[str, Any]:
        """Plain JSON data, with the messages in OpenAI's chat format."""
        return {
            "stop_reason": self.stop_reason.value,
            "text": self.text,
            "iterations": self.iterations,
            "usage": asdict(self.usage),
            "seconds": self.seconds,
            "path": list(self.path),
            "messages": [to_chat(message) for message in self.messages],
            "pending": [asdict(call) for call in self.pending],
            "undelivered": [to_chat(message) for message in self.undelivered],
            "error": self.error,
            "stop_detail": self.stop_detail,
            "journal": None if self.journal is None else str(self.journal),
            "phase": self.phase,
            "violations": [asdict(each) for each in self.violations],
        }


@frozen(kw_only=True)
class Snapshot:
    """A run at one moment. It does not change as the run goes on."""

    state: str
    iterations: int
    usage: Usage
    seconds: float
    retry_attempt: int  # 0, or which retry is being waited for or made
    messages: tuple[Message, ...] = field(repr=False)
