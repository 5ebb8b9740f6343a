"""Runs a spec's rows with the `transitions` library. `Machine.step` takes one event."""

import functools
import logging
from collections.abc import Callable, Iterator, Mapping
from functools import partial

import transitions
from attrs import frozen

from fsm_agent.core.actions import action
from fsm_agent.core.budgets import BUDGETS
from fsm_agent.core.control import Control
from fsm_agent.core.cursor import Cursor, freeze, thaw
from fsm_agent.core.effects import Effect
from fsm_agent.core.events import EVENTS, Event, Next
from fsm_agent.core.guards import guard
from fsm_agent.core.settings import Settings
from fsm_agent.errors import ConfigError, IllegalEventError
from fsm_agent.spec.reader import bundled_path, parse_spec, read_spec
from fsm_agent.spec.table import Row, Spec, Vocabulary
from fsm_agent.support.files import StrPath

VOCABULARY = Vocabulary(tuple(EVENTS), guard.words, action.words)
MAX_ROWS_IN_A_STEP = 100
RULE_GUARDS = ("rule_refuses", "approval_missing")
PHASE_GUARDS = ("move_due", "finish_due", "may_not_finish", "spent_phase_leads_on")
COMPACTION_GUARDS = ("summary_wanted", "summary_due")

Test = Callable[[Cursor], bool]
Guards = Mapping[str, Test]
Actions = Mapping[str, Callable[[Cursor], None]]

_NEXT = Next()
_NAME = "fsm_agent"

# The library logs each callback at INFO, which would fill an application's log at every turn.
_library_log = logging.getLogger("transitions.core")
_library_log.addFilter(lambda record: not record.getMessage().startswith(_NAME))


class EndlessStepError(IllegalEventError):
    """The rows for `next` form a cycle, so a step would never end."""


@frozen
class Step:
    """The result of one event: new state, rows taken and effects. No rows if it was ignored."""

    control: Control
    rows: tuple[Row, ...] = ()
    effects: tuple[Effect, ...] = ()


class Machine:
    """Takes events through a spec's rows. It holds no run, so any runs and threads can share it."""

    def __init__(
        self, spec: Spec, guards: Guards = guard.functions, actions: Actions = action.functions
    ) -> None:
        self.spec, self.guards, self.actions = spec, guards, actions
        machine = transitions.Machine(
            model=None,
            states=list(spec.states),
            initial=spec.initial,
            auto_transitions=False,
            name=_NAME,
        )
        self._choices: dict[tuple[str, str], list[tuple[Test, Callable[..., bool]]]] = {}
        # Callbacks are given as functions, because the library would import a dotted name. Each row
        # has its own trigger, because the library is slow to pass over rows that do not match.
        for number, row in enumerate(spec.rows):
            tests, name = [guards[each] for each in row.guards], f"{row.event} {number}"
            holds = tests[0] if len(tests) == 1 else partial(_all_hold, tests)
            before = partial(_take, row, [actions[each] for each in row.actions])
            machine.add_transition(name, row.source, row.target, before=before)
            choice = holds, machine.events[name].trigger
            self._choices.setdefault((row.source, row.event), []).append(choice)

    def start(self, settings: Settings, phase: int = 0) -> Control:
        """The state of a new run, which accepts outside input and begins at its first `next`."""
        self.check(settings)
        return Control(self.spec.initial, (0,) * len(settings.policies), phase=phase)

    def check(self, settings: Settings) -> None:
        """Raise `ConfigError` for a limit, rule or phase that this spec is too old to enforce."""
        for needed, purpose in _needs(settings):
            self.require(needed, purpose)

    def require(self, needed: str, purpose: str) -> None:
        if not self.spec.asks(needed):
            raise ConfigError(
                f"{self.spec.place} has no row with the guard {needed}, so it cannot "
                f"enforce {purpose}. Copy that row from the bundled spec."
            )

    def step(self, settings: Settings, control: Control, event: Event) -> Step:
        """Take an event, then `next` until no row takes it."""
        if event.is_late(control):
            return Step(control)
        run = thaw(control, settings, event)
        event.note(run)
        if not self.fire(run):
            if (control.state, event.name) in self.spec.ignored:
                return Step(control)
            raise IllegalEventError(
                f"{self.spec.place}: no row takes the event {event.name} "
                f"in the state {control.state}."
            )
        run.event = _NEXT
        while run.begun and self.fire(run):
            if len(run.rows) > MAX_ROWS_IN_A_STEP:
                raise EndlessStepError(
                    f"{self.spec.place}, line {run.rows[-1].line}: the event next goes round "
                    f"without end in the state {run.state}."
                )
        return Step(freeze(run), tuple(run.rows), tuple(run.effects))

    def fire(self, run: Cursor) -> bool:
        """Take the first row that matches the cursor's state and event, if one does."""
        for holds, trigger in self._choices.get((run.state, run.event.name), ()):
            if holds(run):
                return trigger(run, run)  # as the model, and as the callbacks' argument
        return False


def _needs(settings: Settings) -> Iterator[tuple[str, str]]:
    """The guards that these settings need in a spec, each with what it enforces."""
    for budget in BUDGETS:
        if budget.optional and budget.limit(settings.limits):
            yield budget.guard, f"the limit on {budget.field}"
    if settings.fallback:
        yield "can_fall_back", "the fallback to other models"
    if settings.compaction:
        yield from ((each, "compaction ahead of time") for each in COMPACTION_GUARDS)
    if any(book.judges for book in settings.rulebooks):
        yield from ((each, "rules and phases") for each in RULE_GUARDS)
    if book := settings.phased:
        yield from ((each, "phases") for each in PHASE_GUARDS)
        for budget in BUDGETS:
            if any(budget.limit(phase.limits) for phase in book.phases.values()):
                yield budget.stay_guard, f"a phase's limit on {budget.field}"


def _all_hold(tests: list[Test], run: Cursor) -> bool:
    for holds in tests:  # noqa: SIM110 (all() is slower)
        if not holds(run):
            return False
    return True


def _take(row: Row, acts: list[Callable[[Cursor], None]], run: Cursor) -> None:
    run.rows.append(row)
    for act in acts:
        act(run)


def load_machine(path: StrPath | None = None) -> Machine:
    """The machine of a spec file, or of the bundled spec."""
    return _bundled() if path is None else Machine(read_spec(path, VOCABULARY))


@functools.lru_cache(maxsize=8)
def parse_machine(text: str, place: str) -> Machine:
    """The machine of a spec's text, such as a journal holds."""
    return Machine(parse_spec(text, place, VOCABULARY))


@functools.cache
def _bundled() -> Machine:
    return parse_machine(bundled_path().read_text(encoding="utf-8"), "agent_loop.yaml")
