"""The events that listeners get, in the order that they happened. Releases may add kinds."""

from typing import Any, Literal

from attrs import frozen

from fsm_agent.conversation.messages import Message, ToolCall, Usage
from fsm_agent.core.rules import Breach
from fsm_agent.providers.model import ReasoningDelta, TextDelta
from fsm_agent.result import ParsedCall, Result

__all__ = [
    "ApprovalRequested",
    "CallRepaired",
    "Compacted",
    "Corrected",
    "Event",
    "InputDelivered",
    "LoopDetected",
    "ModelSwitched",
    "PhaseChanged",
    "ReasoningDelta",
    "ReplyDropped",
    "ReplyReceived",
    "RetryScheduled",
    "RuleBroken",
    "RunFinished",
    "StateChanged",
    "TextDelta",
    "TokensSpent",
    "ToolFinished",
    "ToolProgress",
    "ToolStarted",
]


@frozen
class StateChanged:
    """A row of the spec took the machine to another state."""

    source: str
    target: str
    event: str


@frozen
class ReplyReceived:
    """A whole reply is on record."""

    message: Message
    iteration: int


@frozen
class ReplyDropped:
    """Discard the deltas since the last reply.

    Their attempt failed or was cut. Or their text turned out to begin with reasoning, and they
    follow again, as what they are.
    """


@frozen
class CallRepaired:
    """A call of the last reply is judged and run as `call`, though the model sent `written`.

    `markup` is the text that it was read from, if it was written as text.
    """

    call: ToolCall
    written: ToolCall
    markup: str = ""


@frozen
class TokensSpent:
    """An attempt, or a sub-agent, used this much of the budget."""

    usage: Usage


@frozen
class RetryScheduled:
    """The model call will be made again in `seconds`. `attempt` counts from 1."""

    attempt: int
    seconds: float
    error: str


@frozen
class Compacted:
    """What the model sees was shortened. `summary` stands for what was dropped, if one was made."""

    summary: str = ""


@frozen
class ModelSwitched:
    """The run gave up the model `source`, because of `error`, and goes on with a fallback."""

    source: str
    target: str
    error: str


@frozen
class Corrected:
    """The model was told why its reply cannot be used."""

    text: str


@frozen
class ApprovalRequested:
    calls: tuple[ParsedCall, ...]


@frozen
class ToolStarted:
    call: ToolCall


@frozen
class ToolProgress:
    call: ToolCall
    text: str


@frozen
class ToolFinished:
    """A call has its one result. One that never ran had no `ToolStarted`."""

    call: ToolCall
    result: Message


@frozen
class LoopDetected:
    """A rung of the ladder. `count` is how often the call was seen; `strong` marks later nudges."""

    rung: Literal["nudge", "reprompt", "stop"]
    tool: str
    count: int
    strong: bool = False


@frozen
class RuleBroken:
    """A call, perhaps a sub-agent's, broke a rule. The breach's `action` says what follows."""

    breach: Breach


@frozen
class PhaseChanged:
    """A move was taken. `target` may be "$finish"."""

    source: str
    target: str


@frozen
class InputDelivered:
    """A queued message joined the conversation."""

    queue: Literal["steering", "follow_up"]
    message: Message


@frozen
class RunFinished:
    """The last event, at an ending or at a pause that nobody is there to decide."""

    result: Result[Any]


Event = (
    StateChanged
    | TextDelta
    | ReasoningDelta
    | ReplyReceived
    | ReplyDropped
    | CallRepaired
    | TokensSpent
    | RetryScheduled
    | Compacted
    | ModelSwitched
    | Corrected
    | ApprovalRequested
    | ToolStarted
    | ToolProgress
    | ToolFinished
    | LoopDetected
    | RuleBroken
    | PhaseChanged
    | InputDelivered
    | RunFinished
)
