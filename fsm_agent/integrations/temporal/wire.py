"""What clients, the workflow and its activities send each other. All of it is plain JSON.

An entry is stored whole only once, in the report or signal that brings it. When the workflow takes
it, it records a step with only the event and the `key` of that entry. So the history holds the
whole journal, and grows only in proportion to it.
"""

import hashlib
from typing import Any, cast

import msgspec
from attrs import field, frozen

from fsm_agent.conversation.messages import Usage
from fsm_agent.core import effects
from fsm_agent.core.budgets import Limits
from fsm_agent.core.control import Control, StopReason
from fsm_agent.result import ParsedCall

WORKFLOW = "fsm_agent"
TASK_QUEUE = "fsm-agent"
OPEN, PERFORM, CLOSE = "fsm_agent.open", "fsm_agent.perform", "fsm_agent.close"
REPORT = "fsm_agent.report"  # the signal with which a running activity sends entries ahead
STATE = "state"

# The types of an activity's failure.
LOST, BAD_INPUT, BROKEN = "WorkerLost", "InputError", "FsmAgentError"

Data = dict[str, Any]


@frozen(kw_only=True)
class Status:
    """A run at one moment, without its messages."""

    state: str  # "Starting" until a worker has opened the run
    stop_reason: StopReason | None = None
    iterations: int = 0
    usage: Usage = field(factory=Usage)
    seconds: float = 0
    retry_attempt: int = 0
    pending: list[ParsedCall] = field(factory=list)  # the calls that await approval
    dropped: int = 0  # steering and follow-ups that found their queue full


class Request(msgspec.Struct, forbid_unknown_fields=True):
    """The workflow's input."""

    prompt: Any = None
    history: list[Any] = []
    limits: Limits | None = None


class Plan(msgspec.Struct):
    """What the workflow needs to know of the agent."""

    spec: str
    settings: Data  # without the rulebooks
    heartbeat_timeout: float
    reviews: bool  # a hook awaits the start of the run, or each reply
    closes: bool  # a hook awaits the ending
    consults: bool  # there is an approve callback
    phases: list[tuple[str, Data]] = []  # a list, because Temporal sorts the keys of a mapping
    phase: int = 0  # where the run starts


class Opened(msgspec.Struct):
    opening: str  # the first line of the journal
    plan: Plan


class Order(msgspec.Struct):
    """An effect to perform."""

    name: str
    fields: Data


class Job(msgspec.Struct):
    """The input of an activity, with the steps taken since the last one."""

    number: int
    steps: list[Data]
    order: Order | None = None  # `PERFORM` without one works out the `recovered` entry
    undelivered: list[str] = []  # at the ending: the keys of input that came too late


class Report(msgspec.Struct):
    """Entries of a job, from its entry number `first` on."""

    job: int
    first: int
    entries: list[Data]
    owed: Usage | None = None  # the estimated usage of a stream, charged if it never finishes
    put_off: bool = False  # the job was not done, because the run must first get further rules

    def key(self, index: int) -> str:
        return f"{self.job}.{self.first + index}"


class Ending(msgspec.Struct):
    """The workflow's result."""

    stop_reason: str | None
    steps: list[Data]
    undelivered: list[str]


class Question(msgspec.Struct):
    """The state of the current reply's approvals."""

    ask: effects.Ask | None = None  # while the run waits for an answer
    decisions: list[tuple[int, bool | str]] = []  # by slot; not yet given to the machine
    below: list[tuple[str, bool | str]] = []  # likewise, by id, on the calls of sub-agents
    consulted: list[tuple[int, int, bool]] = []  # operation, slot, amended


class Checkpoint(msgspec.Struct):
    """The state that a continue-as-new passes on. Its size does not grow with the run."""

    plan: Plan
    control: Control | None = None  # None for a run that has not begun
    usage: Usage = msgspec.field(default_factory=Usage)
    calls: list[tuple[str, str]] = []  # the id and arguments of each call of the current reply
    children: list[tuple[int, tuple[ParsedCall, ...]]] = []  # paused sub-agents: slot and calls
    queued: dict[effects.Queue, int] = {}
    dropped: int = 0
    question: Question = msgspec.field(default_factory=Question)
    steps: list[Data] = []
    orders: list[Order] = []
    jobs: int = 0
    lost: bool = False
    put_off: bool = False  # a job was, and so `lost` is set too
    clock_zero: float | None = None  # the time at which `elapsed` was 0, unless the run is paused
    elapsed: float = 0


def plain(value: object) -> Any:
    return msgspec.to_builtins(value, str_keys=True)


def order_of(effect: effects.Effect) -> Order:
    return Order(effect.name, plain(effect))


def effect_of(order: Order) -> effects.Operation:
    return cast(effects.Operation, msgspec.convert(order.fields, effects.EFFECTS[order.name]))


def key_of(signalled: object) -> str:
    """The key of a message that came in a signal."""
    return hashlib.sha256(ascii(signalled).encode()).hexdigest()[:32]
