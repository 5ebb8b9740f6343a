"""`Control`, the machine's state of one run: counters, flags and the open calls, but no text."""

from enum import StrEnum
from typing import Literal

from attrs import define, frozen

Ending = Literal["stop", "length", "refused", "continue"]
Status = Literal[
    "new", "unapproved", "queued", "judging", "running", "paused", "sharing", "done", "refused"
]


class StopReason(StrEnum):
    """Why a run ended, or `paused` if it waits for approval."""

    COMPLETED = "completed"
    MAX_ITERATIONS = "max_iterations"
    TOKEN_BUDGET_EXCEEDED = "token_budget_exceeded"
    MAX_DURATION_EXCEEDED = "max_duration_exceeded"
    TOOL_LOOP_TERMINATED = "tool_loop_terminated"
    STOPPED = "stopped"
    CANCELLED = "cancelled"
    OUTPUT_TRUNCATED = "output_truncated"
    REFUSED = "refused"
    ERROR = "error"
    PAUSED = "paused"
    COST_BUDGET_EXCEEDED = "cost_budget_exceeded"

    def __repr__(self) -> str:
        return repr(self.value)


@frozen
class Call:
    """What the machine is told about one tool call."""

    tool: str
    valid: bool = True  # whole, parseable, of an offered tool, and fitting its schema
    approval: bool = False
    idempotent: bool = False
    sequential: bool = False
    spends: bool = False  # a sub-agent, which draws on the token budget
    same_as: int | None = None  # the first call of the reply with this tool and these arguments
    rejected_by: int | None = None  # the policy whose patterns reject the arguments
    ruled: bool = False  # it needs the rules' verdict, just before it starts
    after: tuple[int, ...] = ()  # the earlier calls that a rule, a memory or a phase relates to it
    once: bool = False  # an identical call never runs beside it, or after it has succeeded
    repeats_success: bool = False  # of a `once` call in an earlier reply


@frozen
class Slot:
    """The progress of one call of the current reply."""

    call: Call
    status: Status = "new"
    source: int | None = None  # the slot whose result it shares
    approved: bool = False
    amended: bool = False
    waiting: bool = False  # it was handed to the host, and its tool has not started
    crashed: bool = False  # it was running at a crash, so it counts as run whatever follows

    @property
    def answered(self) -> bool:
        return self.status in ("done", "refused")

    @property
    def may_have_run(self) -> bool:
        return self.crashed or self.is_under_way

    @property
    def is_under_way(self) -> bool:
        return self.status == "paused" or (self.status == "running" and not self.waiting)

    @property
    def awaits_decision(self) -> bool:
        """A person must decide on the call, or, if it is `paused`, on calls of its sub-agent."""
        return self.status in ("unapproved", "paused")


@frozen
class Verdict:
    """What the machine is told about a reply, apart from its calls."""

    finish: Ending = "stop"
    unusable: bool = False  # empty, or with a call in its text that cannot be run
    invalid_answer: bool = False  # not of the output type


@define
class Counters:
    """The fields that `Control` and its writable copy, `Cursor`, share."""

    state: str
    policies: tuple[int, ...] = ()  # the state of each policy
    begun: bool = False
    operation: int = 0  # how many have ended; a result that carries another number is late
    iterations: int = 0
    tokens: int = 0
    elapsed: float = 0
    retries: int = 0  # since the last reply
    retry_on: bool = True
    compacted: bool = False  # since the last reply
    corrected: bool = False  # since the last usable reply
    last_turn: bool = False
    steering: bool = False
    follow_ups: int = 0
    reply: Verdict | None = None
    slots: tuple[Slot, ...] = ()
    scoring: Literal["not yet", "under way", "done"] = "not yet"
    score: int = 0  # of this batch, clamped
    rung: int = 0  # the highest score that the ladder has acted on since a person last spoke
    stop_reason: StopReason | None = None
    phase: int = 0  # its place among the agent's phases
    move: int | None = None  # the phase that a call has led to, until a row goes there
    entered: tuple[float, ...] = ()  # each budget's counter when this stay began, if it has limits
    sent_back: int = 0  # answers in a row that were not accepted
    dollars: float = 0
    fallback: int = 0  # how many models have been given up
    shortening: Literal["not yet", "due", "done"] = "not yet"  # ahead of time, since the last reply


@frozen
class Control(Counters):
    """The immutable state of a run between two steps."""
