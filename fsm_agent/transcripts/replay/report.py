"""What the replay of one recording found."""

from typing import Any, Literal

from attrs import asdict, field, frozen

from fsm_agent.conversation.messages import Usage
from fsm_agent.core.control import StopReason
from fsm_agent.result import Result

JOURNAL = "fsm_agent"  # the format of our own journals


@frozen
class Intervention:
    """A rung of the ladder. `count` is how often the call had been seen."""

    turn: int
    tool: str
    rung: Literal["nudge", "reprompt", "stop"]
    count: int
    waits: bool  # the call lets time pass


@frozen
class Violation:
    """A call that breaks a policy."""

    turn: int
    tool: str
    policy: str

    def __str__(self) -> str:
        return f"{self.tool} broke the policy: {self.policy}"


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
    """`turns`, `tool_calls` and `usage` are those of the whole recording, even past a stop."""

    file: str
    id: str
    format: str
    turns: int
    tool_calls: tuple[str, ...] = field(repr=False)
    interventions: tuple[Intervention, ...]
    stop_reason: StopReason | None  # None if it cannot be known
    stopped_at: int | None  # the turn, unless the run completed or has not ended
    usage: Usage
    tokens_saved: int = 0
    violations: tuple[Violation, ...] = ()  # calls that ran
    refusals: tuple[Violation, ...] = ()  # calls that the machine did not let run
    success: bool | None = None
    divergence: Divergence | None = None
    what_if: WhatIf | None = None
    notes: tuple[str, ...] = ()
    result: Result[Any] | None = field(default=None, repr=False)  # of a journal

    def to_dict(self) -> dict[str, Any]:
        """The line that `fsm-agent replay --json` prints."""
        return {
            "file": self.file,
            "id": self.id,
            "format": self.format,
            "turns": self.turns,
            "tool_calls": list(self.tool_calls),
            "interventions": [
                {"turn": each.turn, "tool": each.tool, "rung": each.rung}
                for each in self.interventions
            ],
            "stop_reason": self.stop_reason and self.stop_reason.value,
            "stopped_at": self.stopped_at,
            "usage": asdict(self.usage),
            "tokens_saved": self.tokens_saved,
            "violations": list(map(asdict, self.violations)),
            "refusals": list(map(asdict, self.refusals)),
            "success": self.success,
            "divergence": self.divergence and asdict(self.divergence),
            "what_if": self.what_if and asdict(self.what_if),
            "notes": list(self.notes),
        }
