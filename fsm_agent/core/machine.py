"""A spec, compiled for `transitions`. `step` is the only way that a run ever moves."""

import functools
from collections.abc import Callable, Mapping

import transitions
from attrs import frozen

from fsm_agent.core.actions import action
from fsm_agent.core.control import Control
from fsm_agent.core.cursor import Cursor, freeze, thaw
from fsm_agent.core.effects import Effect
from fsm_agent.core.events import EVENTS, Event, Next
from fsm_agent.core.guards import guard
from fsm_agent.core.settings import Settings
from fsm_agent.errors import IllegalEventError
from fsm_agent.spec.reader import bundled_path, parse_spec, read_spec
from fsm_agent.spec.table import Row, Spec, Vocabulary
from fsm_agent.support.files import StrPath

VOCABULARY = Vocabulary(tuple(EVENTS), guard.words, action.words)
MAX_ROWS_IN_A_STEP = 100

Guards = Mapping[str, Callable[[Cursor], bool]]
Actions = Mapping[str, Callable[[Cursor], None]]

_NEXT = Next()


class EndlessStepError(IllegalEventError):
    """The rows that take `next` lead round in a circle."""


@frozen
class Step:
    """What one event led to. An ignored event has no rows, and leaves the control as it was."""

    control: Control
    rows: tuple[Row, ...] = ()
    effects: tuple[Effect, ...] = ()


class _Transition(transitions.Transition):
    """Carries its row. Guards and actions are bound here: the library would import a string."""

    def __init__(self, row: Row, guards: Guards, actions: Actions) -> None:
        super().__init__(row.source, row.target or row.source)
        self._row = row
        self._guards = [guards[name] for name in row.guards]
        self._actions = [actions[name] for name in row.actions]

    def execute(self, event_data: transitions.EventData) -> bool:
        run: Cursor = event_data.model  # type: ignore[assignment]
        for holds in self._guards:
            if not holds(run):
                return False
        run.rows.append(self._row)
        for act in self._actions:
            act(run)
        run.state = self._row.target or run.state
        return True


class _Event(transitions.Event):
    """Goes straight to its transitions. The library's callbacks and logs would double a step."""

    def _trigger(self, event_data: transitions.EventData) -> bool:
        run: Cursor = event_data.model  # type: ignore[assignment]
        for transition in self.transitions[run.state]:  # noqa: SIM110 (any() is slower)
            if transition.execute(event_data):
                return True
        return False


class Machine:
    """Holds no run, so one serves any number of them, on any thread."""

    def __init__(
        self, spec: Spec, guards: Guards = guard.functions, actions: Actions = action.functions
    ) -> None:
        self.spec = spec
        machine = transitions.Machine(
            model=None,
            states=list(spec.states),
            initial=spec.initial,
            auto_transitions=False,
            send_event=True,
        )
        self._triggers: dict[tuple[str, str], Callable[[Cursor], bool]] = {}
        for row in spec.rows:
            event = machine.events.setdefault(row.event, _Event(row.event, machine))
            event.add_transition(_Transition(row, guards, actions))
            self._triggers[row.source, row.event] = event.trigger

    def start(self, settings: Settings) -> Control:
        """A run that has not begun. It takes outside input, and begins at its first `next`."""
        return Control(self.spec.initial, (0,) * len(settings.policies))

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
        trigger = self._triggers.get((run.state, run.event.name))
        return trigger is not None and trigger(run)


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
