"""A breadth-first walk over every state that the real core can reach within one search's bounds."""

from collections import deque
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from attrs import evolve, frozen

from fsm_agent.core import events
from fsm_agent.core.budgets import BUDGETS, Budget, Limits
from fsm_agent.core.control import Control
from fsm_agent.core.events import EVENTS, Event
from fsm_agent.core.machine import Machine
from fsm_agent.core.phases import NO_LIMITS
from fsm_agent.core.settings import Settings
from fsm_agent.errors import ConfigError
from fsm_agent.spec.table import TERMINATED, Row
from fsm_agent.verification.graphs import before_cycles, shortest_cycle
from fsm_agent.verification.host_model import Choices, Host, budgets_left_out, counters, is_raised
from fsm_agent.verification.monitor import Monitor
from fsm_agent.verification.properties import Broken, Property
from fsm_agent.verification.system import System, judged, new_system, numbered, take

_AFTER_THE_END = [kind() for kind in EVENTS.values() if kind is not events.Next]
_REPORTED = [budget for budget in BUDGETS if budget.fact]  # the others count replies
_STATES_BETWEEN_TICKS = 250

Outcome = tuple[Event, bool, tuple[Row, ...], System | Broken]  # the flag: the event is awaited


@frozen
class Search:
    """The settings, events and bounds of one exploration. `covers` describes them for a report."""

    name: str
    covers: str
    settings: Settings
    choices: Choices
    disturbances: int = 0  # how many may be in force at once
    free: frozenset[str] = frozenset()  # the counters of `Control` that are no disturbance here
    most_states: int = 0  # if set, only this many are visited, nearest first

    def fitted(self, machine: Machine) -> "Search | None":
        """The search without the limits that a spec has no row for. None if it lacks others."""
        settings, spec = self.settings, machine.spec
        settings = evolve(settings, limits=_without(settings.limits, budgets_left_out(spec)))
        if book := settings.phased:
            off = [budget.field for budget in BUDGETS if not spec.asks(budget.stay_guard)]
            phases = {}
            for name, phase in book.phases.items():
                limits = _without(phase.limits, off)
                target = None if limits == NO_LIMITS else phase.when_spent
                phases[name] = evolve(phase, limits=limits, when_spent=target)
            settings = evolve(settings, rulebooks=(evolve(book, phases=phases),))
        try:
            machine.check(settings)
        except ConfigError:  # as it would be for a run
            return None
        return evolve(self, settings=settings)


@frozen
class Finding:
    """A violation, with the settings and the events that lead to it."""

    property: Property
    message: str
    settings: Settings
    events: tuple[Event, ...] = ()
    subject: str = ""  # findings of one property and subject are the same fault


class Edge(NamedTuple):
    event: Event
    rows: tuple[Row, ...]
    target: int
    awaited: bool


class Exploration:
    """The graph of one search. It is complete once `findings` has been run to its end."""

    def __init__(self, machine: Machine, search: Search) -> None:
        self.machine, self.search = machine, search.fitted(machine) or search
        self.systems = [new_system(machine, self.search.settings)]
        self.edges: list[list[Edge]] = []
        self.is_cut = False  # it had more than `most_states`
        self._parents: list[tuple[int, Event] | None] = [None]
        self._numbers: dict[object, int] = {self.systems[0]: 0}
        self._taken: dict[int, Row] = {}  # by id, because a row is slow to hash
        self._moves: dict[object, list[tuple[Event, bool]]] = {}
        # With no row out of Terminated, one ended state for each stop reason stands for them all.
        self._merge_ends = all(row.source != TERMINATED for row in machine.spec.rows)

    def findings(self, tick: Callable[[int], None] = lambda _: None) -> Iterator[Finding]:
        """Explore, and give each property's first and so shortest violation as it is found."""
        seen: set[Property] = set()
        for finding in self._all_findings(tick):
            if finding.property not in seen:
                seen.add(finding.property)
                yield finding

    def path(self, number: int) -> tuple[Event, ...]:
        """The shortest way to a state."""
        path: deque[Event] = deque()
        while parent := self._parents[number]:
            number, event = parent
            path.appendleft(event)
        return tuple(path)

    def rows_taken(self) -> set[Row]:
        return set(self._taken.values())

    def outcomes(self, system: System) -> list[Outcome]:
        return [self.outcome(system, *move) for move in self._possible(system)]

    def outcome(self, system: System, event: Event, awaited: bool) -> Outcome:
        try:
            step = take(self.machine, self.search.settings, system.control, event)
            after = judged(self.search.settings, system, event, step)
        except Broken as broken:
            return event, awaited, (), broken
        return event, awaited, step.rows, self._normalised(after)

    def _all_findings(self, tick: Callable[[int], None]) -> Iterator[Finding]:
        for number, system in enumerate(self.systems):  # the list grows as it is walked
            yield from self._expand(number, system)
            if number % _STATES_BETWEEN_TICKS == 0:
                tick(number)
        yield from self._cycles()
        yield from self.replayed(self.path(len(self.systems) - 1))

    def replayed(self, path: tuple[Event, ...]) -> Iterator[Finding]:
        """A path once more, with nothing set back to 0."""
        settings, system = self.search.settings, self.systems[0]
        for length, event in enumerate(path, 1):
            event = numbered(event, system.control)
            try:
                step = take(self.machine, settings, system.control, event)
                system = judged(settings, system, event, step)
            except Broken as broken:
                yield Finding(broken.property, broken.message, settings, path[:length])
                return

    def _expand(self, number: int, system: System) -> Iterator[Finding]:
        settings, edges = self.search.settings, list[Edge]()
        self.edges.append(edges)
        for event, awaited, rows, after in self.outcomes(system):
            if isinstance(after, Broken):
                yield Finding(after.property, after.message, settings, (*self.path(number), event))
                continue
            for row in rows:
                self._taken[id(row)] = row
            if after.host.is_idle:
                message = f"the run waits in {after.control.state} with nothing under way."
                yield Finding("deadlock", message, settings, (*self.path(number), event))
            elif (target := self._number(after, number, event)) is not None:
                edges.append(Edge(event, rows, target, awaited))

    def _number(self, system: System, parent: int, event: Event) -> int | None:
        """The state's number, given now if it is new. None if it lies outside the bounds."""
        reason = system.control.stop_reason
        if not reason and self._disturbances(system.control) > self.search.disturbances:
            return None
        key = reason if reason and self._merge_ends else system
        if len(self.systems) == self.search.most_states and key not in self._numbers:
            self.is_cut = True
            return None
        number = self._numbers.setdefault(key, len(self.systems))
        if number == len(self.systems):
            self.systems.append(system)
            self._parents.append((parent, event))
        return number

    def _normalised(self, system: System) -> System:
        """Set back to 0 what only counts up: the operation, and replies that nothing limits."""
        control, settings = system.control, self.search.settings
        if control.iterations and not settings.limits.iterations:
            monitor, phase = Monitor(settings, *system.monitor), settings.phase(control.phase)
            shift = int(monitor.entered[0]) if phase and phase.limits.iterations else None
            control = evolve(
                control,
                iterations=0 if shift is None else control.iterations - shift,
                entered=_shifted(control.entered, shift),
            )
            monitor.used = counters(control)  # the step has shown the other counts to be equal
            monitor.entered = _shifted(monitor.entered, shift)
            system = System(control, system.host, monitor.state)
        if control.operation:
            return system._replace(control=evolve(control, operation=0))
        return system

    def _possible(self, system: System) -> list[tuple[Event, bool]]:
        """Each event that may come next, and whether it is awaited."""
        control = system.control
        if system.host.stage == "ended":
            return [(e, False) for e in _AFTER_THE_END if is_raised(e, self.machine.spec)]
        room = self._disturbances(control) < self.search.disturbances
        used = (getattr(control, budget.counter) for budget in _REPORTED)
        key = (system.host, room, control.phase, control.entered, *used)
        if key not in self._moves:
            self._moves[key] = list(self._list_moves(system.host, control, room))
        return self._moves[key]

    def _list_moves(self, host: Host, control: Control, room: bool) -> Iterator[tuple[Event, bool]]:
        choices, limits = self.search.choices, self.search.settings.limits
        moves = [(each, True) for each in host.awaited(choices)]
        moves += [(each, False) for each in host.unprompted(choices)]
        spending = []  # these come last, so that a trace has usage only where it matters
        for event, awaited in moves:
            if not is_raised(event, self.machine.spec):
                continue
            exhausted = [budget for budget in _REPORTED if budget.event == event.name]
            if not exhausted:
                yield event, awaited
            for budget in exhausted or _REPORTED:
                limit, used = budget.limit(limits), getattr(control, budget.counter)
                may_spend = budget.counter in self.search.free or (choices.usage and (room or used))
                if limit and exhausted:
                    total = limit if budget.is_duration else max(limit, used) + 1
                    yield _using(event, budget, used, total), awaited
                elif may_spend and not (budget.is_duration and host.paused):
                    totals = [x for x in self._marks(budget, control) if used < x <= limit]
                    spending += [(_using(event, budget, used, x), awaited) for x in totals]
        yield from spending

    def _marks(self, budget: Budget, control: Control) -> list[float]:
        """The totals at which the run's budget is spent, and that of this stay."""
        settings = self.search.settings
        phase, marks = settings.phase(control.phase), {budget.limit(settings.limits)}
        if phase and budget.limit(phase.limits):
            before = control.entered[BUDGETS.index(budget)] if control.entered else 0
            marks.add(before + budget.limit(phase.limits))
        return sorted(marks)

    def _disturbances(self, control: Control) -> int:
        """How many disturbances are in force: see `Bounds`. This only limits the search."""
        found = {
            "steering": control.steering,
            "follow_ups": control.follow_ups,
            "retry_on": not control.retry_on,
            "last_turn": control.last_turn,
            **{budget.counter: getattr(control, budget.counter) > 0 for budget in _REPORTED},
            "retries": control.retries > 0,
            "compacted": control.compacted,
            "corrected": control.corrected,
            "rung": control.rung > 0,
            "sent_back": control.sent_back,
            "fallback": control.fallback > 0,
        }
        for name in self.search.free:  # only one follow-up, because nothing else bounds them
            found[name] = max(found[name] - 1, 0) if name == "follow_ups" else 0
        return sum(found.values())

    def _cycles(self) -> Iterator[Finding]:
        """The shortest cycle of awaited events. With unlimited iterations, replies are left out."""
        unlimited = not self.search.settings.limits.iterations
        graph = [
            {
                edge.target: edge.event
                for edge in reversed(edges)
                if edge.awaited and not (unlimited and isinstance(edge.event, events.Received))
            }
            for edges in self.edges
        ]
        best: tuple[Event, ...] = ()
        length = 0
        for number in before_cycles(graph):
            path = self.path(number)
            if best and len(path) >= len(best):
                break
            if (cycle := shortest_cycle(graph, number)) and (
                not best or len(path) + len(cycle) < len(best)
            ):
                best, length = (*path, *cycle), len(cycle)
        if best:
            repeat = "the last event can" if length == 1 else f"the last {length} events can"
            message = f"the run need never end: {repeat} repeat for ever."
            yield Finding("termination", message, self.search.settings, best)


def _using(event: Event, budget: Budget, used: float, total: float) -> Event:
    """The event, with the usage that brings a budget to this total."""
    facts: dict[str, Any] = {budget.fact: total if budget.is_duration else total - used}
    return evolve(event, **facts)


def _without(limits: Limits, fields: list[str]) -> Limits:
    off: dict[str, Any] = dict.fromkeys(fields, 0)
    return evolve(limits, **off)


def _shifted(entered: tuple[float, ...], shift: int | None) -> tuple[float, ...]:
    """The start of a stay, once `shift` replies are forgotten, or all of them."""
    return (0 if shift is None else entered[0] - shift, *entered[1:]) if entered else ()
