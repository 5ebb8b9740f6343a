"""A replay step by step, as the terminal and the page show it."""

from collections.abc import Iterable, Sequence
from typing import Any, Literal, Self

from attrs import Factory, define, evolve, field, frozen

from fsm_agent.conversation.messages import Message
from fsm_agent.conversation.repeats import Detector, Finding
from fsm_agent.core.budgets import Limits
from fsm_agent.core.control import StopReason
from fsm_agent.core.phases import FINISH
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
    finding: Finding | None = field(default=None, eq=False)  # behind a rung
    cause: str = field(default="", eq=False)  # the error behind a retry or an ending
    target: str = field(default="", eq=False)  # of a move

    @classmethod
    def move(cls, turn: int, source: str, target: str) -> Self:
        return cls(turn, "move", detail=f"from the phase {source} to {target}", target=target)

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


Item = Message | Decision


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
    phases: dict[int, str] = Factory(dict)  # by turn: the one in which the model was asked
    detector: Detector = Factory(lambda: Detector("outcome", {}))  # only to compare calls
    amended: dict[tuple[int, str], str] = Factory(dict)  # arguments, by turn and id of the call
    history: int = 0  # how many of the first messages come from earlier runs

    def show(self, item: Item) -> None:
        self.frames[-1].items.append(item)

    def note(self, kind: Kind, tool: str = "", detail: str = "", **more: Any) -> None:
        """Add a decision to the latest step."""
        self.add(Decision(self.frames[-1].turn, kind, tool, detail, **more))

    def add(self, decision: Decision) -> None:
        self.decisions.append(decision)
        self.show(decision)

    def follow(self, moves: Sequence[Decision]) -> None:
        """Show each move that an audit found after its turn, and give every turn its phase."""
        if book := self.settings.phased:
            ends = {frame.turn: frame for frame in self.frames}
            for move in moves:
                ends[move.turn].items.append(move)
            targets, phase = {move.turn: move.target for move in moves}, FINISH
            for turn in ends:
                self.phases[turn] = book.phase_names[0] if phase == FINISH else phase
                phase = targets.get(turn, phase)

    def add_unplayed(self, recorded: Iterable[Message]) -> None:
        """Add the replies, results and input of a journal that the machine did not get to."""
        shown = [(x.turn, y) for x in self.frames for y in x.items if isinstance(y, Message)]
        shown = shown[self.history :]
        reached = max((turn for turn, each in shown if each.role == "assistant"), default=0)
        answered = {each.tool_call_id for turn, each in shown if turn == reached}
        seen, turn = {id(each) for _, each in shown}, 0
        for message in recorded:
            turn += message.role == "assistant"
            is_answered = message.role == "tool" and message.tool_call_id in answered
            if turn > reached or (turn == reached and not is_answered and id(message) not in seen):
                last = self.frames[-1].turn if self.frames else 1
                self.frames.append(Frame(max(turn, last), [message]))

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
