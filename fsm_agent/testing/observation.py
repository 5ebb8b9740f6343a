"""The records of what happened in a run, as seen from outside the core."""

from collections.abc import Collection, Mapping
from typing import Any, TypeVar

from attrs import field, frozen

from fsm_agent.conversation.messages import ToolCall, Usage
from fsm_agent.core.settings import Settings
from fsm_agent.errors import JournalError
from fsm_agent.events import Event
from fsm_agent.providers.model import Reply, Request
from fsm_agent.result import ParsedCall, Result
from fsm_agent.tools import Tool

T = TypeVar("T")


@frozen
class Answered:
    """The model gave its whole reply, or failed."""

    reply: Reply | None
    usage: Usage | None


@frozen
class Executed:
    """A tool's own code began to run. `arguments` are the values that it got, as JSON data."""

    call: ToolCall
    arguments: dict[str, Any]


@frozen
class Returned:
    """A tool gave its value."""

    call: ToolCall


@frozen
class Cleared:
    """Every `before_tool_execution` hook let the call through, or one gave its result."""

    call_id: str
    stood_in: bool


@frozen
class Judged:
    """A person decided on a call."""

    call: ParsedCall
    approved: bool


@frozen
class Crashed:
    """The process died."""


@frozen
class Resumed:
    """A run was picked up from its journal."""


Occurrence = Event | Request | Answered | Executed | Returned | Cleared | Judged | Crashed | Resumed


@frozen(kw_only=True)
class Evidence:
    """What the promises are checked on. The timeline goes on for a while after the run's end."""

    settings: Settings
    tools: Mapping[str, Tool]
    hooks: Collection[str]
    first_phase: str | None
    timeline: tuple[tuple[float, Occurrence], ...]
    journal_at_end: bytes
    resumed: Result[Any] | JournalError  # what resuming the finished run gave
    tasks_left: tuple[str, ...]

    def of_kind(self, kind: type[T]) -> list[T]:
        return [each for _, each in self.timeline if isinstance(each, kind)]


@frozen(kw_only=True)
class Observation:
    """One run, through all its pauses and crashes."""

    result: Result[Any]
    requests: tuple[Request, ...] = field(repr=False)  # that the model got
    executions: tuple[ToolCall, ...] = field(repr=False)  # with the arguments that they ran with
    events: tuple[Event, ...] = field(repr=False)
    journal: bytes = field(repr=False)
    _evidence: Evidence = field(repr=False)
