"""What the replay of one recording found."""

from typing import Any, Literal, Self

from attr import asdict  # unlike that of `attrs`, it turns tuples into lists
from attrs import field, frozen

from fsm_agent.conversation.messages import Usage
from fsm_agent.core.control import StopReason
from fsm_agent.core.rules import Action, Breach
from fsm_agent.result import Result

Rung = Literal["nudge", "reprompt", "stop"]

JOURNAL = "fsm_agent"  # the format of our own journals
_NOT_IN_JSON = {"result", "count", "waits", "by_policy", "reasoning_tokens", "cache_write_tokens"}
_NOT_IN_JSON |= {"advice", "call_id"}


@frozen
class Intervention:
    """A nudge, re-prompt or stop for a call that had been seen `count` times."""

    turn: int
    tool: str
    rung: Rung
    count: int
    waits: bool  # the call lets time pass


@frozen
class Violation:
    """A call that breaks a rule or a policy. `rule` and `policy` both name it."""

    turn: int
    tool: str
    policy: str
    rule: str
    action: Action = "refuse"  # what a live run does about it
    cause: str = ""  # why a condition failed on its data, if one did
    by_policy: bool = False
    advice: str = field(default="", eq=False, repr=False)  # what a live run tells the model
    call_id: str = field(default="", eq=False, repr=False)  # or of the call of its sub-agent

    @classmethod
    def of_policy(cls, turn: int, tool: str, policy: str, call_id: str = "") -> Self:
        return cls(turn, tool, policy, policy, by_policy=True, call_id=call_id)

    @classmethod
    def of_rule(cls, turn: int, breach: Breach, call_id: str = "") -> Self:
        name, action, advice = str(breach.rule), breach.action, breach.advice
        return cls(turn, breach.tool, name, name, action, breach.cause, False, advice, call_id)

    @property
    def fault(self) -> str:
        return self.cause and f". A condition could not be worked out: {self.cause}"

    def __str__(self) -> str:
        if self.by_policy:
            return f"{self.tool} broke the policy: {self.policy}"
        return f"{self.tool} broke the rule: {self.rule} ({self.action}){self.fault}"


@frozen
class Divergence:
    """The first place where a journal and the machine disagree. Step 0 is the opening line."""

    step: int
    line: int
    cause: str

    def __str__(self) -> str:
        return f"line {self.line}: {f'step {self.step}' if self.step else 'it'} {self.cause}."


@frozen
class WhatIf:
    """The first turn that other settings would have changed. It is None if there is none."""

    turn: int | None
    message: str


@frozen(kw_only=True)
class Replay:
    """The report on one recording. `turns`, `tool_calls` and `usage` count past a stop too."""

    file: str
    id: str
    format: str
    turns: int
    tool_calls: tuple[str, ...] = field(repr=False)
    interventions: tuple[Intervention, ...] = ()
    stop_reason: StopReason | None  # None if it cannot be known
    stopped_at: int | None = None  # the turn, unless the run completed or has not ended
    usage: Usage
    tokens_saved: int = 0
    violations: tuple[Violation, ...] = ()  # calls that ran
    refusals: tuple[Violation, ...] = ()  # calls that the machine did not let run
    success: bool | None = None
    divergence: Divergence | None = None
    what_if: WhatIf | None = None
    notes: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()  # why the findings may be incomplete, each with its place
    result: Result[Any] | None = field(default=None, repr=False)  # of a journal

    def to_dict(self) -> dict[str, Any]:
        """The line that `fsm-agent replay --json` prints."""
        line = asdict(self, filter=lambda each, _: each.name not in _NOT_IN_JSON)
        return line | {"stop_reason": self.stop_reason and self.stop_reason.value}
