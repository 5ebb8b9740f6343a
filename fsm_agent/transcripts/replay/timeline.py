"""A replay step by step, as the terminal and the page show it."""

from collections.abc import Sequence
from typing import Literal, Self

from attrs import Factory, define, evolve, field, frozen

from fsm_agent.conversation.messages import Message
from fsm_agent.core.budgets import Limits
from fsm_agent.core.control import StopReason
from fsm_agent.core.settings import Settings
from fsm_agent.spec.table import Row, Spec
from fsm_agent.transcripts.replay.report import Intervention, Replay, Rung, Violation

Kind = Literal[
    Rung,
    "refusal",
    "pause",
    "unattended",
    "retry",
    "compaction",
    "summary",
    "fallback",
    "correction",
    "sent back",
    "move",
    "end",
]

ANSWERING = "rejected answers"  # in place of a tool, on the ladder for answers that are sent back

_PHRASES: dict[Kind, str] = {
    "nudge": "nudged{detail} about {tool}",
    "reprompt": "re-prompted about {tool}",
    "stop": "stopped for repeating {tool}",
    "refusal": "refused a call to {tool} ({detail})",
    "pause": "paused for approval of {tool}",
    "unattended": "continued with nobody there to approve",
    "retry": "given retry {detail}",
    "compaction": "compacted",
    "summary": "compacted with a summary",
    "fallback": "handed to the fallback {detail}",
    "correction": "corrected",
    "sent back": "sent back for answering in the phase {detail}",
    "move": "moved {detail}",
    "end": "stopped as {detail}",
}


@frozen
class Decision:
    """Something that the machine did to a run. As text it completes "the run was ..."."""

    turn: int
    kind: Kind
    tool: str = ""
    detail: str = ""
    count: int = field(default=0, eq=False)  # of a repeated call
    waits: bool = field(default=False, eq=False)  # that call lets time pass
    call: str = ""  # tells apart the calls of one turn that a rule refused
    refusal: Violation | None = field(default=None, eq=False)

    @classmethod
    def move(cls, turn: int, source: str, target: str) -> Self:
        return cls(turn, "move", detail=f"from the phase {source} to {target}")

    @classmethod
    def refusing(cls, refusal: Violation, call: str = "") -> Self:
        detail = refusal.policy if refusal.by_policy else f"rule: {refusal.rule}"
        return cls(refusal.turn, "refusal", refusal.tool, detail, call=call, refusal=refusal)

    @property
    def completes(self) -> bool:
        return self.kind == "end" and self.detail == StopReason.COMPLETED

    def __str__(self) -> str:
        if self.completes:
            return "completed"
        phrase = _PHRASES[self.kind].format(tool=self.tool or ANSWERING, detail=self.detail)
        phrase += self.refusal.fault if self.refusal else ""
        return f"{phrase} ({self.count:,} times)" if self.count else phrase


Item = Message | Decision | Violation


@frozen
class Frame:
    """One step, and what it added. Without rows, a part of the recording that was not played."""

    turn: int
    items: list[Item]
    rows: tuple[Row, ...] = ()
    used: tuple[float, ...] = ()  # of each of `BUDGETS`, after the step
    limits: Limits | None = None


@define
class Timeline:
    """The frames of one recording, which may hold several runs."""

    spec: Spec
    settings: Settings
    frames: list[Frame] = Factory(list)
    decisions: list[Decision] = Factory(list)

    def show(self, item: Item) -> None:
        self.frames[-1].items.append(item)

    def note(
        self, kind: Kind, tool: str = "", detail: str = "", count: int = 0, waits: bool = False
    ) -> None:
        """Add a decision to the latest step."""
        self.add(Decision(self.frames[-1].turn, kind, tool, detail, count, waits))

    def add(self, decision: Decision) -> None:
        self.decisions.append(decision)
        self.show(decision)

    def mark(self, violations: Sequence[Violation], moves: Sequence[Decision] = ()) -> None:
        """Show each violation beside the reply that made the call, and each move after its turn."""
        ends = {frame.turn: frame for frame in (self.frames if moves else ())}
        for move in moves:
            ends[move.turn].items.append(move)
        replies = {
            frame.turn: frame
            for frame in (self.frames if violations else ())
            if any(isinstance(item, Message) and item.tool_calls for item in frame.items)
        }
        for violation in violations:
            if frame := replies.get(violation.turn):
                frame.items.append(violation)

    def complete(self, replay: Replay) -> "DetailedReplay":
        """Fill in the report's interventions, refusals and stop from the decisions."""
        rungs = tuple(
            Intervention(each.turn, each.tool, each.kind, each.count, each.waits)
            for each in self.decisions
            if each.kind in ("nudge", "reprompt", "stop")
        )
        refusals = tuple(each.refusal for each in self.decisions if each.refusal)
        ends = (each for each in self.decisions if each.kind in ("stop", "end"))
        stop = next((each.turn for each in ends if not each.completes), None)
        replay = evolve(replay, interventions=rungs, refusals=refusals, stopped_at=stop)
        return DetailedReplay(replay, self)


@frozen
class DetailedReplay:
    replay: Replay
    timeline: Timeline
