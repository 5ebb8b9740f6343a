"""What the checks assume of a host: which events it may raise, given the effects it was handed.

`Host` reads neither the spec nor the control record, so it fits any spec.
"""

from collections.abc import Iterator, Sequence
from itertools import product
from operator import attrgetter
from typing import Any, Literal, NamedTuple, cast

from attrs import frozen

from fsm_agent.core import effects, events
from fsm_agent.core.budgets import BUDGETS
from fsm_agent.core.control import Call
from fsm_agent.core.events import Event
from fsm_agent.core.machine import COMPACTION_GUARDS
from fsm_agent.core.phases import FINISHED
from fsm_agent.spec.table import Spec
from fsm_agent.verification.properties import Broken

LATE = -1  # the explorer keeps the current operation at 0

_CLOSES = (events.Next, events.LastReport, events.Recovered)
_IN_A_TURN = (effects.CallModel.name, "stream", effects.Summarize.name, effects.ReviewReply.name)

counters = attrgetter(*(budget.counter for budget in BUDGETS))  # of a control record

# The events that may come at any time to say that a budget has run out.
DEADLINES = {
    kind: budget
    for budget in BUDGETS
    if (kind := events.EVENTS.get(budget.event)) and not issubclass(kind, events.Report)
}
ENDINGS = (events.Cancel(), events.Stop(), events.HookFailed())
INPUTS = (
    events.Steer(),
    events.FollowUp(),
    events.Clear(steering=False),
    events.Clear(follow_ups=False),
    events.SwitchRetry(enabled=False),
    events.SwitchRetry(enabled=True),
    events.WindDown(),
    events.RetryCancelled(),
    events.Recovered(),
    *ENDINGS,
    *(kind() for kind in DEADLINES),
    events.ToolDone(operation=LATE),
)
FAILURES = (
    events.Failed(kind="retry"),
    events.Failed(kind="fatal"),
    events.Failed(kind="context_overflow", compactable=True),
    events.Failed(kind="context_overflow"),
    events.Failed(kind="retry", retry_after=1e9),
    events.Failed(kind="repetition"),
)


@frozen(kw_only=True)
class Choices:
    """The events, and their facts, that a host chooses from in one search."""

    replies: Sequence[events.Received]
    failures: Sequence[events.Failed] = ()
    scores: Sequence[int] = (0,)
    outcomes: Sequence[Literal["ok", "error", "denied"]] = ("ok",)
    amendments: Sequence[int | None] = ()  # the policy that rejects the new arguments, if any
    verdicts: Sequence[Literal["allow", "ask", "refuse"]] = ("allow", "ask", "refuse")
    moves: Sequence[int] = ()  # the phases that a call may lead to
    inputs: Sequence[Event] = ()
    rare_events: bool = False  # duplicate results, checks that fail, and pauses with nobody there
    waits: bool = False  # calls that wait before their tools start
    pauses: bool = False  # sub-agents that pause, and rules above that ask again
    usage: bool = False  # any event may use up the rest of a budget


class Host(NamedTuple):
    """The work that a host has under way."""

    stage: str = effects.Begin.name  # the name of the open operation, "stream", "ended" or ""
    asked: tuple[int, ...] | None = None
    running: tuple[tuple[int, bool], ...] = ()  # each slot, and whether a hook may still amend it
    spenders: tuple[bool, ...] = ()  # for each call of the reply, whether it is a sub-agent
    started: bool = False  # a call of this operation has been judged or started
    judging: tuple[int, ...] = ()
    movers: tuple[int, ...] = ()  # the calls of the reply that may lead to a phase
    is_ruled: bool = False  # a call of this operation has been judged
    is_sized: bool = False  # the model call has a size above which it is not sent

    @property
    def paused(self) -> bool:
        return self.asked is not None

    @property
    def has_batch_work(self) -> bool:
        return self.paused or bool(self.running or self.judging)

    @property
    def is_mid_turn(self) -> bool:
        return self.stage in _IN_A_TURN or self.has_batch_work

    @property
    def is_idle(self) -> bool:
        return not self.stage and not self.has_batch_work

    def after(self, event: Event | None, asked_for: Sequence[effects.Effect]) -> "Host":
        """The host once it has raised a current event, if any, and been handed the effects."""
        if self.stage == "ended":
            return self
        if effects.Suspend() in asked_for:
            if len(asked_for) > 1:
                raise Broken("host_protocol", "a run is suspended with other work to do.")
            return self
        host = self._raised(event) if event else self
        for effect in asked_for:
            host = host._handed(effect)
        return host

    def awaited(self, choices: Choices) -> Iterator[Event]:
        """The events of which one is bound to arrive."""
        match self.stage:
            case effects.CallModel.name:
                yield events.FirstChunk()
                yield from choices.failures
                if self.is_sized:
                    yield from (events.Oversized(), events.Oversized(has_old_turns=True))
            case "stream" | effects.Summarize.name:
                yield from choices.replies if self.stage == "stream" else [events.Summarized()]
                yield from choices.failures
                if choices.failures:
                    yield events.Overspent()
            case effects.ScoreBatch.name:
                yield from (events.Scored(score=score) for score in choices.scores)
            case name if name in effects.EFFECTS:
                yield from cast(effects.Operation, effects.EFFECTS[name]).answers
        if self.asked is not None:
            yield from _decisions(self.asked)
        for slot, verdict in product(self.judging, choices.verdicts):
            yield events.Ruled(slot=slot, verdict=verdict)
        for slot, amendable in self.running:
            yield from (events.ToolDone(slot=slot, outcome=each) for each in choices.outcomes)
            for move in choices.moves if slot in self.movers else ():
                yield events.ToolDone(slot=slot, move=move)
            if amendable and choices.rare_events:
                yield events.CheckFailed(slot=slot)
            if amendable:
                yield from (
                    events.Amended(slot=slot, rejected_by=each) for each in choices.amendments
                )

    def unprompted(self, choices: Choices) -> Iterator[Event]:
        """The events that may arrive any number of times, or never."""
        yield from choices.inputs
        if self.asked:
            yield events.Decided()
        if self.paused and choices.rare_events:
            yield events.Unattended()
        running = {slot for slot, _ in self.running}
        for slot in range(len(self.spenders)) if choices.waits and self.started else ():
            yield events.CallWaits(slot=slot)
            if slot in running:
                yield events.CallWaits(slot=slot, waiting=False)
        if any(self.spenders[slot] for slot in running):
            yield events.Spent()
        if choices.pauses:
            yield from (events.CallPaused(slot=slot) for slot in running if self.spenders[slot])
            yield from (events.Ruled(slot=slot, verdict="ask", anew=True) for slot in self.judging)
        for slot in running.intersection(self.movers) if choices.moves else ():
            yield from (events.Recovered(move=each) for each in choices.moves if each != FINISHED)
            if self.spenders[slot]:
                yield from (events.Counted(move=each) for each in (None, *choices.moves))
        if choices.rare_events and self.started:
            for slot in sorted(set(range(len(self.spenders))) - running):
                yield events.ToolDone(slot=slot)
                yield events.Amended(slot=slot)
                yield events.CheckFailed(slot=slot)
                if choices.pauses:
                    yield events.CallPaused(slot=slot)
            for slot in sorted(set(range(len(self.spenders))).difference(self.judging)):
                for verdict in choices.verdicts if self.is_ruled else ():
                    yield events.Ruled(slot=slot, verdict=verdict)

    def _raised(self, event: Event) -> "Host":
        if isinstance(event, events.Ruled):
            return self._replace(judging=tuple(at for at in self.judging if at != event.slot))
        if isinstance(event, events.CallReport) and not isinstance(event, events.CallWaits):
            running = tuple(each for each in self.running if each[0] != event.slot)
            return self._replace(running=running)
        if isinstance(event, events.Received):
            spenders = tuple(call.spends for call in event.calls)
            return Host("", spenders=spenders, movers=_movers(event.calls))
        if isinstance(event, _CLOSES):
            return Host("", spenders=self.spenders, movers=self.movers)
        if isinstance(event, events.FirstChunk):
            return Host("stream")
        if isinstance(event, events.Decided | events.Unattended):
            return self._replace(asked=None)
        return self

    def _handed(self, effect: effects.Effect) -> "Host":
        if isinstance(effect, effects.StartTool):
            self._expect_idle(effect, busy=self.paused)
            amendable = not (effect.amended or effect.resumes)
            running = tuple(sorted((*self.running, (effect.slot, amendable))))
            return self._replace(running=running, started=True)
        if isinstance(effect, effects.Judge):
            self._expect_idle(effect, busy=self.paused)
            judging = tuple(sorted((*self.judging, effect.slot)))
            return self._replace(judging=judging, started=True, is_ruled=True)
        if isinstance(effect, effects.Ask):
            self._expect_idle(effect, busy=self.has_batch_work)
            return self._replace(asked=effect.slots)
        if isinstance(effect, effects.Operation):
            self._expect_idle(effect, busy=self.has_batch_work)
            if isinstance(effect, effects.ReviewReply):
                return Host(effect.name, spenders=self.spenders, movers=self.movers)
            return Host(effect.name, is_sized=getattr(effect, "at_tokens", None) is not None)
        return Host("ended") if isinstance(effect, effects.Finish) else self

    def _expect_idle(self, effect: effects.Effect, *, busy: bool) -> None:
        if self.stage or busy:
            raise Broken(
                "host_protocol",
                f"{effect.name} is asked for while other work is still under way.",
            )


def budgets_left_out(spec: Spec) -> list[str]:
    """The limits that are never set under this spec, because it has no row for them."""
    return [budget.field for budget in BUDGETS if budget.optional and not spec.asks(budget.guard)]


def features_left_out(spec: Spec) -> dict[str, Any]:
    """The settings that stay at these values under this spec, because it has no row for them."""
    fallback = {} if spec.asks("can_fall_back") else {"fallback": ()}
    return fallback | ({} if all(map(spec.asks, COMPACTION_GUARDS)) else {"compaction": None})


def is_raised(event: Event, spec: Spec) -> bool:
    """Whether a host sends this to a spec, which may be older than the event or its facts."""
    return event.for_spec(spec) is event


def _movers(calls: Sequence[Call]) -> tuple[int, ...]:
    """A host relates a call that may lead to a phase to every other call under rules."""
    ruled = [at for at, call in enumerate(calls) if call.ruled]
    return tuple(
        at
        for at in ruled
        if all(min(at, other) in calls[max(at, other)].after for other in ruled if other != at)
    )


def _decisions(asked: tuple[int, ...]) -> Iterator[events.Decided]:
    """Every way to decide at least one of the calls, or the empty decision if there is none."""
    for choice in product(("approve", "deny", "wait"), repeat=len(asked)):
        if not asked or set(choice) != {"wait"}:
            chosen = list(zip(asked, choice, strict=True))
            yield events.Decided(
                approved=tuple(slot for slot, word in chosen if word == "approve"),
                denied=tuple(slot for slot, word in chosen if word == "deny"),
            )
