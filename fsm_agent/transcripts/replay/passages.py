"""A timeline in reading order: each call with its result and its breaches, and loops marked."""

import itertools
from collections import defaultdict, deque
from collections.abc import Hashable, Iterator, Sequence, Set

from attrs import Factory, define, frozen

from fsm_agent.conversation.messages import Message, ToolCall
from fsm_agent.conversation.repeats import Detector
from fsm_agent.transcripts.replay.report import Violation
from fsm_agent.transcripts.replay.timeline import Decision, DetailedReplay, Timeline


@define
class Exchange:
    call: ToolCall
    result: Message | None = None
    amended: str = ""  # the arguments that took the place of the model's


@frozen
class Broken:
    """A breach, and whether the machine refused the call for it."""

    violation: Violation
    refused: bool

    def __str__(self) -> str:
        return str(Decision.refusing(self.violation) if self.refused else self.violation)


@define(eq=False)
class Passage:
    """A message, a call or a decision. A breach whose call is not on record has no `item`."""

    turn: int  # 0 for the messages of earlier runs
    frame: int  # its place among the timeline's
    played: bool
    item: Message | Exchange | Decision | None
    breaches: list[Broken] = Factory(list)
    loop: Sequence["Passage"] = ()  # the calls or answers that repeat each other, in order
    repeat: int = 0  # which of them this is, from 1

    @property
    def is_finding(self) -> bool:
        is_decision = isinstance(self.item, Decision) and not self.item.completes
        return is_decision or bool(self.breaches) or self.repeat == 1


def passages(detailed: DetailedReplay) -> list[Passage]:
    found = list(_paired(detailed.timeline))
    calls = {(x.turn, x.item.call.id): x for x in found if isinstance(x.item, Exchange)}
    for refused, breaches in (False, detailed.replay.violations), (True, detailed.replay.refusals):
        for each in breaches:
            if (passage := calls.get((each.turn, each.call_id))) is None:
                found.append(passage := Passage(each.turn, found[-1].frame, False, None))
            passage.breaches.append(Broken(each, refused))
    _Loops(detailed.timeline.detector).mark(found)
    return found


def _paired(timeline: Timeline) -> Iterator[Passage]:
    """Results join their calls as they come, after those have been yielded."""
    waiting, history = defaultdict[str, deque[Exchange]](deque), timeline.history
    for at, frame in enumerate(timeline.frames):
        for item in frame.items:
            turn, history = 0 if history > 0 else frame.turn, history - 1
            parts: list[Message | Exchange | Decision] = [item]
            match item:
                case Decision(kind="refusal"):
                    continue
                case Message(role="tool") if waiting[item.tool_call_id]:
                    waiting[item.tool_call_id].popleft().result = item
                    continue
                case Message(role="assistant") if item.tool_calls:
                    waiting.clear()
                    parts = [item] if item.content.strip() else []
                    for call in item.tool_calls:
                        amended = timeline.amended.get((turn, call.id), "")
                        parts.append(exchange := Exchange(call, amended=amended))
                        waiting[call.id].append(exchange)
            yield from (Passage(turn, at, bool(frame.rows), part) for part in parts)


class _Loops:
    """Goes back from each rung to the calls that the detector counted for it."""

    def __init__(self, detector: Detector) -> None:
        self._detector = detector
        self._marks: dict[tuple[Passage, bool], Set[Hashable]] = {}
        self._turns: list[list[Passage]] = []  # the calls, or the answer, of each turn so far

    def mark(self, found: Sequence[Passage]) -> None:
        loops: dict[Passage, dict[Passage, None]] = {}  # by member
        for passage in found:
            match item := passage.item:
                case Exchange() | Message(role="assistant", tool_calls=()):
                    if not self._turns or self._turns[-1][0].turn != passage.turn:
                        self._turns.append([])
                    self._turns[-1].append(passage)
                case Decision(kind="nudge" | "reprompt" | "stop") if self._turns:
                    members = [*itertools.islice(self._repeats(item), item.count)]
                    loop = next((loops[each] for each in members if each in loops), {})
                    for each in members:
                        loops.setdefault(each, loop)[each] = None
        for loop in {id(each): each for each in loops.values()}.values():
            members = sorted(loop, key=lambda each: each.turn)
            for number, each in enumerate(members, 1):
                each.loop, each.repeat = members, number

    def _repeats(self, rung: Decision) -> Iterator[Passage]:
        """One for each turn that has one, from the latest."""
        if not rung.tool or rung.finding is None:
            yield from (x[0] for x in reversed(self._turns) if isinstance(x[0].item, Message))
            return
        fruitless = rung.finding.fruitless
        wanted = set(self._marks_of(self._turns[-1][rung.finding.slot], fruitless))
        for turn in reversed(self._turns):
            if same := next((x for x in turn if wanted & self._marks_of(x, fruitless)), None):
                wanted |= self._marks_of(same, fruitless)
                yield same

    def _marks_of(self, passage: Passage, fruitless: bool) -> Set[Hashable]:
        """Values of which two calls share one, if they repeat each other."""
        if not isinstance(item := passage.item, Exchange) or item.result is None:
            return set()
        if (passage, fruitless) not in self._marks:
            detector, both = self._detector, (item.call, item.result)
            marks = detector.answers(*both) if fruitless else {detector.key(*both)}
            self._marks[passage, fruitless] = marks
        return self._marks[passage, fruitless]
