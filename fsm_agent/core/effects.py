"""What a step asks for. The record applies some of these, and a host performs the rest."""

from typing import Literal

from attrs import frozen

from fsm_agent.core.control import StopReason

Queue = Literal["steering", "follow_up"]
Cause = Literal["invalid", "policy", "denied", "not_started", "interrupted", "crashed"]


@frozen
class Begin:
    """Run what precedes the first turn, then raise `next`."""


@frozen
class CallModel:
    """Call the model. `allowance` is what is left of the token budget, if there is one."""

    operation: int
    allowance: int | None


@frozen
class ReviewReply:
    """Show the reply to the hooks, then raise `replied`."""

    operation: int


@frozen
class BackOff:
    """Wait, then raise `retry_due`. `attempt` counts from 1."""

    operation: int
    attempt: int
    retry_after: float | None


@frozen
class Ask:
    """Ask a person about these calls, then raise `decided`."""

    operation: int
    slots: tuple[int, ...]


@frozen
class StartTool:
    """Run a call. The hooks have already seen one that is `amended`."""

    operation: int
    slot: int
    amended: bool = False
    allowance: int | None = None  # a sub-agent's share of the token budget


@frozen
class ScoreBatch:
    """Run the detector and end the turn, then raise `scored`."""

    operation: int


@frozen
class KeepResult:
    """Answer a call with the result that came with this event."""

    slot: int


@frozen
class ShareResult:
    """Answer a call with the result of an identical one."""

    slot: int
    source: int


@frozen
class Decline:
    """Answer a call that has no result of its own with the reason."""

    slot: int
    cause: Cause
    policy: int | None = None


@frozen
class Enqueue:
    """Hold the message that came with this event."""

    queue: Queue


@frozen
class Deliver:
    """Add all steering, or the oldest follow-up, to the conversation."""

    queue: Queue


@frozen
class Discard:
    """Empty a queue."""

    queue: Queue


@frozen
class Compact:
    """Shorten what the model sees."""


@frozen
class Correct:
    """Tell the model that its reply was unusable."""


@frozen
class RejectAnswer:
    """Tell the model why its answer is not of the output type."""


@frozen
class Nudge:
    """Add a nudge to the repeated call's result."""

    strong: bool


@frozen
class Reprompt:
    """Collapse the repeats, and ask the model what happened."""


@frozen
class Finish:
    """End the run, and whatever is still under way."""

    reason: StopReason


Effect = (
    Begin
    | CallModel
    | ReviewReply
    | BackOff
    | Ask
    | StartTool
    | ScoreBatch
    | KeepResult
    | ShareResult
    | Decline
    | Enqueue
    | Deliver
    | Discard
    | Compact
    | Correct
    | RejectAnswer
    | Nudge
    | Reprompt
    | Finish
)
