"""A replay step by step, for the timeline and the page."""

from typing import Literal

from attrs import Factory, define, field, frozen

from fsm_agent.conversation.messages import Message
from fsm_agent.core.control import StopReason
from fsm_agent.core.settings import Settings
from fsm_agent.spec.table import Row, Spec
from fsm_agent.transcripts.replay.report import Intervention, Replay, Violation

Kind = Literal[
    "nudge", "reprompt", "stop", "refusal", "pause", "retry", "compaction", "correction", "end"
]

_PHRASES: dict[Kind, str] = {
    "nudge": "nudged{detail} about {tool}",
    "reprompt": "re-prompted about {tool}",
    "stop": "stopped for repeating {tool}",
    "refusal": "refused a call to {tool} ({detail})",
    "pause": "paused for approval of {tool}",
    "retry": "given retry {detail}",
    "compaction": "compacted",
    "correction": "corrected",
    "end": "stopped as {detail}",
}


@frozen
class Decision:
    """Something that the machine did to a run. As text it completes "the run was ..."."""

    turn: int
    kind: Kind
    tool: str = ""
    detail: str = ""
    count: int = field(default=0, eq=False)

    @property
    def completes(self) -> bool:
        return self.kind == "end" and self.detail == StopReason.COMPLETED

    def __str__(self) -> str:
        if self.completes:
            return "completed"
        phrase = _PHRASES[self.kind].format(tool=self.tool, detail=self.detail)
        return f"{phrase} ({self.count:,} times)" if self.count else phrase


Item = Message | Decision | Violation


@frozen
class Frame:
    """One step, with what it added. One without rows shows what the machine never got to."""

    turn: int
    items: list[Item]
    rows: tuple[Row, ...] = ()
    iterations: int = 0
    tokens: int = 0
    elapsed: float = 0


@define
class Timeline:
    """The frames of one recording, which may hold several runs."""

    spec: Spec
    settings: Settings
    frames: list[Frame] = Factory(list)
    decisions: list[Decision] = Factory(list)
    interventions: list[Intervention] = Factory(list)

    @property
    def refusals(self) -> tuple[Violation, ...]:
        refused = (each for each in self.decisions if each.kind == "refusal")
        return tuple(Violation(each.turn, each.tool, each.detail) for each in refused)

    @property
    def stopped_at(self) -> int | None:
        ends = (each for each in self.decisions if each.kind in ("stop", "end"))
        return next((each.turn for each in ends if not each.completes), None)

    def mark(self, violations: list[Violation]) -> None:
        """Show each violation beside the reply that made the call."""
        replies = {
            frame.turn: frame
            for frame in (self.frames if violations else ())
            if any(isinstance(item, Message) and item.tool_calls for item in frame.items)
        }
        for violation in violations:
            if frame := replies.get(violation.turn):
                frame.items.append(violation)


@frozen
class DetailedReplay:
    replay: Replay
    timeline: Timeline
