"""Runs the real rows, guards and actions under the monitor, with symbols for all numbers and flags.

A shape is the state of the core, the host and the monitor without their numbers and flags. The
invariant is that a run is in one of the shapes found, and that the monitor's counts are the core's.
Each shape is stepped with every kind of event, from any counts at all. If no step breaks a property
or the invariant, none does in any run, however long.
"""

from collections.abc import Iterator
from functools import partial
from operator import attrgetter
from typing import Any, NamedTuple

from attrs import evolve

from fsm_agent.core import effects, events
from fsm_agent.core.budgets import BUDGETS
from fsm_agent.core.control import Control, Counters, Slot
from fsm_agent.core.cursor import Cursor, freeze, thaw
from fsm_agent.core.events import Event
from fsm_agent.core.machine import MAX_ROWS_IN_A_STEP, Actions, Guards, Machine, Step
from fsm_agent.core.settings import Settings
from fsm_agent.spec.table import TERMINATED
from fsm_agent.verification import samples
from fsm_agent.verification.any_settings import any_count, any_settings
from fsm_agent.verification.call_monitor import Entry
from fsm_agent.verification.host_model import Choices, Host, counters, is_raised
from fsm_agent.verification.monitor import Monitor, MonitorState, new_monitor
from fsm_agent.verification.properties import Broken
from fsm_agent.verification.symbols import Forks, Symbol, Undecided

MAX_SHAPES = 200_000

DONE, ANSWERED = Slot(samples.PLAIN, "done"), Entry(samples.PLAIN, "answered")

_NEXT = events.Next()
_RUNGS = (effects.Nudge, effects.Reprompt)
_NOTHING = (0,) * len(BUDGETS)
_FLAGS = ("retry_on", "compacted", "corrected", "last_turn", "steering")
_COUNTS = (*(x.counter for x in BUDGETS), "retries", "fallback", "follow_ups", "rung", "sent_back")
_CLEARED: dict[str, Any] = dict.fromkeys((*_COUNTS, *_FLAGS, "operation", "phase"), 0)
_CLEARED["entered"] = ()
_GATES = {"spent_phase_leads_on", *(x for each in BUDGETS for x in (each.guard, each.stay_guard))}
_TWINS = {  # each of the monitor's counts, and the core's that it equals
    **{name: name for name in ("retries", "retry_on", "steering", "follow_ups", "sent_back")},
    "fallback": "fallback",
    "climbed": "rung",
    "winding_down": "last_turn",
}
_monitor_counts, _core_counts = attrgetter(*_TWINS), attrgetter(*_TWINS.values())


class Shape(NamedTuple):
    control: Control  # its score is 0 if it is known to be, and 1 if it may be anything
    host: Host
    monitor: MonitorState
    midway: bool = False  # within a step, about to raise `next`


class Induction:
    """Its methods raise `Undecided` at an obstacle."""

    def __init__(self, machine: Machine, settings: Settings, choices: Choices, forks: Forks):
        self.spec, self.choices, self.forks = machine.spec, choices, forks
        phased = bool(choices.moves)
        self.settings = any_settings(settings, self.spec, self.forks, phased=phased)
        self._machine = Machine(self.spec, *self.functions(machine.guards, machine.actions))
        self._gates = {
            x.source for x in self.spec.rows if x.event == "next" and _GATES & {*x.guards}
        }
        self._gate_is_blind = all(  # to the turn before it, which it then ends or forgets
            {*row.guards} <= {*_GATES, "last_turn_over", "summary_due"}
            and (row.target in (None, TERMINATED) or {"call_model", "summarize"} & {*row.actions})
            for row in self.spec.rows
            if row.source in self._gates and row.event == "next"
        )
        self._numbers = {x: any_count(x, x, self.forks) for x in (*_COUNTS, *_FLAGS, "score")}
        for flag in _FLAGS:
            self.forks.assume(self._numbers[flag] <= 1)
        entered = (any_count(f"entered.{x.counter}", x.counter, self.forks) for x in BUDGETS)
        self._entered = tuple(entered) if phased else ()
        start, monitor = Control(self.spec.initial), new_monitor(self.settings, self.spec)
        self.shapes = [self._shape(start, Host(), monitor)]

    def functions(self, guards: Guards, actions: Actions) -> tuple[Guards, Actions]:
        """A guard of the gate forks once, on all its conditions together, to leave fewer paths."""
        merged = {name: partial(self.forks.at_once, guards[name]) for name in _GATES}
        return {**guards, **merged}, actions

    def events(self, shape: Shape) -> Iterator[tuple[Event, bool]]:
        """Each event that may come next, and whether it is awaited."""
        choices = self.choices_in(shape)
        yield from ((each, True) for each in shape.host.awaited(choices))
        yield from ((each, False) for each in shape.host.unprompted(choices))

    def choices_in(self, shape: Shape) -> Choices:
        return self.choices

    def goes_on(self, shape: Shape) -> bool:
        return True

    def answered(self, control: Control, host: Host) -> tuple[Control, tuple[Entry, ...], Host]:
        """One batch stands for all whose calls have their results."""
        return evolve(control, slots=(DONE,)), (ANSWERED,), Host(host.stage, host.asked)

    def uses_up(self, before: Control, event: Event, after: Control) -> bool:
        """Whether an awaited step brings the end nearer."""
        return False

    def steps(self) -> Iterator[tuple[int, Event, int]]:
        """Find every shape. Gives the awaited steps between them that use nothing up."""
        numbers = {self.shapes[0]: 0}
        for source, shape in enumerate(self.shapes):  # the list grows as it is walked
            control = self._any_control(shape)
            for event, awaited in [(_NEXT, True)] if shape.midway else self.events(shape):
                if event.is_late(control) or not is_raised(event, self.spec):
                    continue
                move = partial(self._move, shape, control, event, awaited)
                for target, is_level in filter(None, self.forks.paths(move)):
                    number = numbers.setdefault(target, len(self.shapes))
                    self.shapes += [target] if number == len(self.shapes) else []
                    if is_level:
                        yield source, event, number
            if len(self.shapes) > MAX_SHAPES:
                raise Undecided(f"there are more than {MAX_SHAPES:,} shapes")

    def _any_control(self, shape: Shape) -> Control:
        zeros: dict[str, Any] = {} if shape.control.score else {"score": 0}
        zeros |= {"sent_back": 0} if shape.control.slots else {}
        return evolve(shape.control, entered=self._entered, **self._numbers | zeros)

    def _move(
        self, shape: Shape, before: Control, event: Event, awaited: bool
    ) -> tuple[Shape, bool] | None:
        """One path through a step. None if no host could cause it, or nothing more can follow."""
        limits = self.settings.limits
        if isinstance(event, events.Overspent) and not (
            0 < limits.tokens <= before.tokens + event.tokens
            or 0 < limits.dollars <= before.dollars + event.dollars
        ):
            return None
        monitor, place = Monitor(self.settings, *shape.monitor), f"{event.name} in {before.state}"
        _copy_counts(before, monitor)
        try:
            step, midway = self._step(shape, before, event)
            monitor.watch(before, event, step, shape.host)
            host = shape.host.after(None if shape.midway else event, step.effects)
        except Broken as broken:
            raise Undecided(f"after {place}, {broken.message[:-1]}{self.forks.example()}") from None
        after = step.control
        if not monitor.ended and not _agree(after, monitor):
            raise Undecided(f"{place} may lose count of retries, models, input, rungs or a stay")
        is_level = awaited and not monitor.ended and not self.uses_up(before, event, after)
        target = self._shape(after, host, monitor, midway=midway)
        return (target, is_level) if self.goes_on(target) else None

    def _step(self, shape: Shape, before: Control, event: Event) -> tuple[Step, bool]:
        """Like `Machine.step`, but it may stop on reaching the gate. Returns True if it did.

        Each path to the gate would be run with each path through it. So the rest is a step of its
        own, with fresh symbols. It does not stop while the ladder has a score to act on.
        """
        machine, run = self._machine, thaw(before, self.settings, event)
        if not shape.midway:
            event.note(run)
        if not machine.fire(run):
            if shape.midway or (run.state, event.name) in self.spec.ignored:
                return Step(before), False
            raise Undecided(f"no row may take {event.name} in {run.state}")
        run.event, midway = _NEXT, False
        while run.begun and not (midway := self._may_stop(before, run)) and machine.fire(run):
            if len(run.rows) > MAX_ROWS_IN_A_STEP:
                raise Undecided(f"next may go round without end in {run.state}")
        return Step(freeze(run), tuple(run.rows), tuple(run.effects)), midway

    def _may_stop(self, before: Control, run: Cursor) -> bool:
        if run.state not in self._gates or run.state == before.state:
            return False
        nudge = self.settings.loop_detection.max_repeats_before_nudge
        return any(isinstance(each, _RUNGS) for each in run.effects) or not run.score > nudge

    def _shape(self, after: Control, host: Host, monitor: Monitor, midway: bool = False) -> Shape:
        score = int(isinstance(after.score, Symbol) or after.score != 0)
        control = evolve(after, score=score, **_CLEARED)
        _copy_counts(control, monitor)
        monitor.due = monitor.phase = 0
        if monitor.ended:  # no row reads what is left
            control = Control(control.state, stop_reason=control.stop_reason)
            monitor = evolve(new_monitor(self.settings, self.spec), ended=monitor.ended)
        elif control.slots and all(slot.answered for slot in control.slots):
            control, monitor.entries, host = self.answered(control, host)
        if midway and self._gate_is_blind:
            control = evolve(control, reply=None, scoring="not yet", score=0)
            monitor.reply = monitor.failure = ""
        return Shape(control, host, monitor.state, midway)


def _copy_counts(control: Counters, monitor: Monitor) -> None:
    for name, value in zip(_TWINS, _core_counts(control), strict=True):
        setattr(monitor, name, value)
    monitor.used, monitor.entered = counters(control), control.entered or _NOTHING


def _agree(control: Control, monitor: Monitor) -> bool:
    """Whether the counts keep the invariant. The monitor has compared the budgets itself."""
    if monitor.due or (control.slots and control.sent_back):
        return False
    core = (*_core_counts(control), *(control.entered or _NOTHING))
    return core == (*_monitor_counts(monitor), *monitor.entered)
