"""Proves termination and the budget gate for every limit, on the real guards and actions.

A shape is a control record without its numbers and flags, plus the work that the host has under
way. Every reachable shape is stepped with every kind of event, with symbols for all numbers and
flags. So whatever holds on those steps holds in every run, however long. They show that:

1. The budgets count exactly what the events report.
2. A model call starts only while every budget has room. So replies cannot outnumber their limit.
3. Between two replies the rank (correction, compaction, retries left) never rises.
4. The awaited steps on which it does not fall form no cycle, and some event is always awaited.
"""

from collections.abc import Iterator
from copy import copy
from functools import partial
from typing import Any, NamedTuple, TypeVar

from attrs import evolve, fields_dict

from fsm_agent.core import effects, events
from fsm_agent.core.budgets import BUDGETS, Budget
from fsm_agent.core.control import Control
from fsm_agent.core.cursor import freeze, thaw
from fsm_agent.core.events import Event
from fsm_agent.core.machine import MAX_ROWS_IN_A_STEP, Machine, Step
from fsm_agent.core.settings import Settings
from fsm_agent.spec.table import TERMINATED
from fsm_agent.support.text import counted, describe
from fsm_agent.verification import samples
from fsm_agent.verification.graphs import before_cycles, shortest_cycle
from fsm_agent.verification.host_model import Host, budgets_left_out, is_raised
from fsm_agent.verification.properties import Broken
from fsm_agent.verification.report import Proof
from fsm_agent.verification.symbols import Forks, Symbol, Undecided

T = TypeVar("T")

MAX_SHAPES = 200_000

_NEXT = events.Next()
_RUNGS = ("nudge", "reprompt", "stop")
_LIMITS = tuple(f"limits.{budget.field}" for budget in BUDGETS)
_COUNTS = (*(budget.counter for budget in BUDGETS), "retries", "follow_ups", "rung", "sent_back")
_FLAGS = ("retry_on", "compacted", "corrected", "last_turn", "steering")
_CLEARED: dict[str, Any] = dict.fromkeys((*_COUNTS, *_FLAGS, "operation"), 0)


class _Shape(NamedTuple):
    control: Control  # its score is 0 if it is known to be, and 1 if it may be anything
    host: Host
    midway: bool = False  # within a step, about to raise `next`


class _Move(NamedTuple):
    target: _Shape
    falls: bool  # the rank does, or the event is a reply


def prove_machine(machine: Machine, settings: Settings, calls: int) -> Proof:
    """Of `settings`, only `parallel_tool_calls` and the mode of loop detection are read."""
    prover = _Prover(machine, settings, calls)
    try:
        shapes = prover.shapes_checked()
    except Broken as obstacle:
        return Proof(False, obstacle.message)
    except Undecided as obstacle:
        return Proof(False, f"{obstacle}.")
    except Exception as error:
        return Proof(False, f"a guard or action cannot be run on symbols ({describe(error)}).")
    return Proof(
        True,
        "termination for every finite iteration limit, and the budget gate for every limit, with "
        f"any number of retries and any thresholds. Enumerated: {shapes:,} shapes of the control "
        f"record, with batches of up to {counted(calls, 'call')}.",
    )


class _Prover:
    def __init__(self, machine: Machine, settings: Settings, calls: int) -> None:
        self._machine, self._forks = machine, Forks()
        variable = self._forks.variable
        self._settings = _free_settings(settings, budgets_left_out(machine.spec), self._forks)
        self._numbers = {name: variable(name, real=_is_real(name)) for name in (*_COUNTS, *_FLAGS)}
        for flag in _FLAGS:
            self._forks.assume(self._numbers[flag] <= 1)
        self._score = variable("score")
        self._usage = {
            budget.fact: variable(f"event.{budget.fact}", real=_is_real(budget.counter))
            for budget in BUDGETS
            if budget.fact
        }
        choices, wait = samples.for_proof(calls), variable("event.retry_after", real=True)
        failures = [*choices.failures, events.Failed(kind="retry", retry_after=wait)]
        self._choices = evolve(choices, scores=(variable("event.score"),), failures=failures)

    def shapes_checked(self) -> int:
        for row in self._machine.spec.rows:
            if row.source == TERMINATED and (row.actions or row.target):
                raise Undecided(f"the row on line {row.line} acts after the end")
        shapes = [_Shape(evolve(self._machine.start(self._settings), **_CLEARED), Host())]
        numbers, level = {shapes[0]: 0}, list[dict[int, str]]()
        for shape in shapes:  # the list grows as it is walked
            level.append({})
            for event, awaited, move in self._moves(shape):
                number = numbers.setdefault(move.target, len(shapes))
                shapes += [move.target] if number == len(shapes) else []
                if awaited and not move.falls:
                    level[-1][number] = f"{event.name} in {shape.control.state}"
            if len(shapes) > MAX_SHAPES:
                raise Undecided(f"there are more than {MAX_SHAPES:,} shapes")
        for number in before_cycles(level):
            if cycle := shortest_cycle(level, number):
                raise Undecided(f"nothing is used up on the way round: {', '.join(cycle)}")
        return len(shapes)

    def _moves(self, shape: _Shape) -> Iterator[tuple[Event, bool, _Move]]:
        score = self._score if shape.control.score else 0
        free = shape._replace(control=evolve(shape.control, score=score, **self._numbers))
        for event, awaited in self._events(shape):
            for move in self._forks.paths(partial(self._move, free, event, awaited)):
                if move:
                    yield event, awaited, move

    def _events(self, shape: _Shape) -> Iterator[tuple[Event, bool]]:
        if shape.midway:
            yield _NEXT, True
            return
        for event in shape.host.awaited(self._choices):
            yield evolve(event, **self._usage), True
        for event in shape.host.unprompted(self._choices):
            yield evolve(event, **self._usage), False

    def _move(self, shape: _Shape, event: Event, awaited: bool) -> _Move | None:
        """One path through a step. None if it ends the run, or if no host could cause it."""
        before = shape.control
        if event.is_late(before) or not is_raised(event, self._machine.spec):
            return None
        if isinstance(event, events.Overspent) and not any(
            0 < each.limit(self._settings.limits) <= _total(each, before, event)
            for each in BUDGETS
            if each.event == event.name
        ):
            return None
        place = f"{event.name} in {before.state}"
        step, midway = self._step(shape, event)
        after = step.control
        host = shape.host.after(None if shape.midway else event, step.effects)
        if step.rows or isinstance(event, events.Received | events.Spent):
            self._check_counting(before, event, after, place)
        self._check_gate(step, place)
        if not midway and (host.stage == "ended") != (after.state == TERMINATED):
            raise Undecided(f"after {place}, Terminated and the stop reason do not go together")
        if not midway and host.is_idle:
            raise Undecided(f"after {place}, the run may wait with nothing under way")
        if not midway and host.stage == "ended":
            return None
        falls = isinstance(event, events.Received) or (
            awaited and _falls(self._settings, before, after, place)
        )
        score = int(isinstance(after.score, Symbol) or after.score != 0)
        return _Move(_Shape(evolve(after, score=score, **_CLEARED), host, midway), falls)

    def _step(self, shape: _Shape, event: Event) -> tuple[Step, bool]:
        """Like `Machine.step`, but it may stop between two rows. Returns True if it did.

        Each path through the ladder's guards would be run with each path through the budget gate's.
        So it stops between the two, and the rest is a step of its own with fresh symbols.
        """
        machine, run = self._machine, thaw(shape.control, self._settings, event)
        if not shape.midway:
            event.note(run)
        if not machine.fire(run):
            if shape.midway or (run.state, event.name) in machine.spec.ignored:
                return Step(shape.control), False
            raise Undecided(f"no row may take {event.name} in {run.state}")
        run.event = _NEXT
        while run.begun:
            midway = self._forks.has_forked_on(*_RUNGS) and not self._forks.has_forked_on(*_LIMITS)
            if midway or not machine.fire(run):
                return Step(freeze(run), tuple(run.rows), tuple(run.effects)), midway
            if len(run.rows) > MAX_ROWS_IN_A_STEP:
                raise Undecided(f"next may go round without end in {run.state}")
        return Step(freeze(run), tuple(run.rows), tuple(run.effects)), False

    def _check_counting(self, before: Control, event: Event, after: Control, place: str) -> None:
        for budget in BUDGETS:
            if getattr(after, budget.counter) != _total(budget, before, event):
                values = self._forks.example(budget.counter)
                raise Undecided(f"{place} may miscount a budget, as when {values}")
        if after.operation != isinstance(event, events.LastReport):
            raise Undecided(f"after {place}, late results cannot be told apart")

    def _check_gate(self, step: Step, place: str) -> None:
        after, limits = step.control, self._settings.limits
        for effect in step.effects:
            if getattr(effect, "operation", after.operation) != after.operation:
                raise Undecided(f"after {place}, an effect has a stale operation id")
        if any(isinstance(effect, effects.CallModel) for effect in step.effects):
            for name, used in ((budget.field, budget.counter) for budget in BUDGETS):
                if 0 < getattr(limits, name) <= getattr(after, used):
                    values = self._forks.example(f"limits.{name}", used)
                    raise Undecided(
                        f"{place} may start a model call with the {name} spent, as when {values}"
                    )


def _total(budget: Budget, before: Control, event: Event) -> Any:
    """What a budget's counter must be after an event."""
    used = getattr(before, budget.counter)
    if not budget.fact:
        return used + 1 if isinstance(event, events.Received) else used
    amount = getattr(event, budget.fact)
    return max(used, amount) if budget.is_duration else used + amount


def _is_real(counter: str) -> bool:
    return fields_dict(Control)[counter].type is not int and counter not in _FLAGS


def _falls(settings: Settings, before: Control, after: Control, place: str) -> bool:
    """Whether a step uses up the correction, the compaction or a retry."""
    if after.corrected is not before.corrected:
        if before.corrected and not after.corrected:
            raise Undecided(f"{place} may give back the correction")
        if after.corrected and not before.corrected:
            return True
    if after.compacted is before.compacted and after.retries is before.retries:
        return False
    if after.compacted and not before.compacted:
        return True
    if (before.compacted and not after.compacted) or after.retries < before.retries:
        raise Undecided(f"{place} may give back a retry or the compaction")
    return bool(after.retries > before.retries and before.retries < settings.retry.retries)


def _free_settings(settings: Settings, unset: list[str], forks: Forks) -> Settings:
    """The settings with a symbol for each number, except the limits that are never set."""
    limits = {
        budget.field: forks.variable(f"limits.{budget.field}", real=_is_real(budget.counter))
        for budget in BUDGETS
        if budget.field not in unset
    }
    nudge, reprompt, stop = (forks.variable(name) for name in _RUNGS)
    for condition in (nudge > 0, nudge < reprompt, reprompt < stop):
        forks.assume(condition)
    return _unchecked(
        settings,
        limits=_unchecked(settings.limits, **limits),
        loop_detection=_unchecked(
            settings.loop_detection,
            max_repeats_before_nudge=nudge,
            max_repeats_before_reprompt=reprompt,
            max_repeats_before_stop=stop,
        ),
        retry=_unchecked(settings.retry, retries=forks.variable("retry.retries")),
        policies=(),
    )


def _unchecked(record: T, **changes: object) -> T:
    """A changed copy. Validators would refuse a symbol, and switching them off is process-wide."""
    changed = copy(record)
    for name, value in changes.items():
        object.__setattr__(changed, name, value)
    return changed
