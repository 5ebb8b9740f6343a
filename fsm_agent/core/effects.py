"""What a step asks for. The record applies some effects, and a host performs the rest."""

from typing import ClassVar, Literal

from attrs import evolve, frozen

from fsm_agent.core import events
from fsm_agent.core.control import StopReason

Queue = Literal["steering", "follow_up"]
Cause = Literal[
    "invalid", "policy", "rule", "repeated", "denied", "not_started", "interrupted", "crashed"
]


EFFECTS: dict[str, type["Effect"]] = {}  # by stored name


@frozen
class Effect:
    """Journals and Temporal histories store an effect's `name` and fields, never its class."""

    name: ClassVar[str]

    def __init_subclass__(cls) -> None:
        if "name" in vars(cls):
            EFFECTS[cls.name] = cls
        elif cls.__name__ != "Operation":
            raise TypeError(f"The effect {cls.__name__} must declare its stored `name`.")


class Operation(Effect):
    """Work that a handler does while the machine waits. Every host runs it from this declaration.

    `answers` are the events that can end it. The verifier tries each, and a replay takes the first
    if none is on record. `lost` is raised if a Temporal worker dies in it, or else `recovered`.
    """

    answers: ClassVar[tuple[events.Event, ...]]
    lost: ClassVar[events.Report | None] = None

    def answer(self, event: events.Event | None = None, **facts: object) -> events.Event:
        """This event, or else the first of `answers`, as an answer to this very operation."""
        event = event or self.answers[0]
        if isinstance(event, events.Report):
            facts["operation"] = self.operation  # type: ignore[attr-defined]
        return evolve(event, **facts)  # type: ignore[arg-type]


@frozen
class Begin(Operation):
    """Run what precedes the first turn, then raise `next`."""

    name = "Begin"
    answers = (events.Next(),)


@frozen
class CallModel(Operation):
    """Call the model. `allowance` is what is left of the token budget, if there is one.

    `dollars` is the same for money. A request above `at_tokens` is reported as `oversized`.
    """

    name = "CallModel"
    answers = (events.Received(), events.Failed(), events.Overspent())
    lost = events.Failed(kind="retry")

    operation: int
    allowance: int | None
    dollars: float | None = None
    at_tokens: int | None = None


@frozen
class Summarize(Operation):
    """Have the model sum up the old turns, within what is left of the budgets."""

    name = "Summarize"
    answers = (events.Summarized(), events.Failed(), events.Overspent())
    lost = events.Failed(kind="retry")

    operation: int
    allowance: int | None
    dollars: float | None


@frozen
class ReviewReply(Operation):
    """Show the reply to the hooks, then raise `replied`."""

    name = "ReviewReply"
    answers = (events.Replied(),)

    operation: int


@frozen
class BackOff(Operation):
    """Wait, then raise `retry_due`. `attempt` counts from 1."""

    name = "BackOff"
    answers = (events.RetryDue(),)

    operation: int
    attempt: int
    retry_after: float | None


@frozen
class Ask(Operation):
    """Ask a person about these calls, then raise `decided`."""

    name = "Ask"
    answers = (events.Decided(),)

    operation: int
    slots: tuple[int, ...]


@frozen
class Judge(Operation):
    """Hold a call to the rules and the phase, then raise `ruled`."""

    name = "Judge"
    answers = (events.Ruled(),)

    operation: int
    slot: int


@frozen
class StartTool(Operation):
    """Run a call. The hooks have already seen one that is `amended`."""

    name = "StartTool"
    answers = (events.ToolDone(), events.Amended(), events.CheckFailed())

    operation: int
    slot: int
    amended: bool = False
    allowance: int | None = None  # a sub-agent's share of the token budget
    dollars: float | None = None  # and of the dollar budget
    resumes: bool = False  # the sub-agent had paused, and goes on with a person's decisions


@frozen
class ScoreBatch(Operation):
    """Run the detector and end the turn, then raise `scored`."""

    name = "ScoreBatch"
    answers = (events.Scored(),)

    operation: int


@frozen
class KeepResult(Effect):
    """Answer a call with the result that came with this event."""

    name = "KeepResult"

    slot: int


@frozen
class ShareResult(Effect):
    """Answer a call with the result of an identical one."""

    name = "ShareResult"

    slot: int
    source: int


@frozen
class Decline(Effect):
    """Answer a call that has no result of its own with the reason."""

    name = "Decline"

    slot: int
    cause: Cause
    policy: int | None = None


@frozen
class Enqueue(Effect):
    """Hold the message that came with this event."""

    name = "Enqueue"

    queue: Queue


@frozen
class Deliver(Effect):
    """Add all steering, or the oldest follow-up, to the conversation."""

    name = "Deliver"

    queue: Queue


@frozen
class Discard(Effect):
    """Empty a queue."""

    name = "Discard"

    queue: Queue


@frozen
class Compact(Effect):
    """Shorten what the model sees."""

    name = "Compact"


@frozen
class Shorten(Effect):
    """Bring what the model sees down to the last `oversized` event's room, perhaps by a summary."""

    name = "Shorten"

    with_summary: bool  # which came with this event


@frozen
class FallBack(Effect):
    """Go on with the fallback at this place, counted from 1."""

    name = "FallBack"

    model: int


@frozen
class Correct(Effect):
    """Tell the model that its reply was unusable."""

    name = "Correct"


@frozen
class RejectAnswer(Effect):
    """Tell the model why its answer is not of the output type."""

    name = "RejectAnswer"


@frozen
class SendBack(Effect):
    """Tell the model that it may not finish in this phase."""

    name = "SendBack"


@frozen
class ChangePhase(Effect):
    """Go to the phase at this place, or to `FINISHED`."""

    name = "ChangePhase"

    phase: int


@frozen
class Nudge(Effect):
    """Add a nudge to the repeated call's result."""

    name = "Nudge"

    strong: bool


@frozen
class Reprompt(Effect):
    """Collapse the repeats, and ask the model what happened."""

    name = "Reprompt"


@frozen
class Suspend(Effect):
    """Hand the run back to the caller as `paused`. Its question stays open until it is resumed."""

    name = "Suspend"


@frozen
class Finish(Effect):
    """End the run, and whatever is still under way."""

    name = "Finish"

    reason: StopReason
