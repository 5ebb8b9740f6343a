"""The induction on one call among any others, which covers batches of every size.

Only the middle one of three slots is followed. Before each guard and each action, either neighbour
may be put in any state at all, so the others may do anything, even within a step. One neighbour at
a time stands for any number, because a guard or action asks only whether some other call is in a
certain state, or all are.
"""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, get_args

from attrs import evolve

from fsm_agent.core import effects, events
from fsm_agent.core.control import Call, Control, Slot, Status
from fsm_agent.core.cursor import Cursor, thaw
from fsm_agent.core.events import Event
from fsm_agent.core.machine import Actions, Guards, Machine
from fsm_agent.core.phases import FINISHED
from fsm_agent.core.settings import Settings
from fsm_agent.verification import samples
from fsm_agent.verification.call_monitor import Entry
from fsm_agent.verification.host_model import INPUTS, Choices, Host
from fsm_agent.verification.induction import ANSWERED, DONE, Induction, Shape
from fsm_agent.verification.monitor import Monitor
from fsm_agent.verification.symbols import Forks

Others = tuple[Slot, Slot]

_OWN = 1
_ALLOWED = events.Ruled(slot=_OWN)  # stands for every duplicate verdict
_STATES = (
    *(Slot(samples.PLAIN, status) for status in get_args(Status) if status != "sharing"),
    Slot(samples.RULED, "queued"),
    Slot(Call("other", sequential=True), "running"),
    Slot(Call("other", approval=True)),
)
_OTHERS: tuple[Others, ...] = (
    (DONE, DONE),
    *((each, DONE) for each in _STATES if each != DONE),
    *((DONE, each) for each in (*_STATES, Slot(samples.PLAIN, "sharing", _OWN)) if each != DONE),
)
_ABOUT_OTHERS = (
    *(events.Ruled(verdict=each) for each in ("allow", "ask", "refuse")),
    *(events.ToolDone(), events.Amended(), events.Amended(rejected_by=0), events.CheckFailed()),
    *(events.CallWaits(), events.CallPaused(), events.Spent(), events.ToolDone(slot=2)),
)
_RESUMES = (
    events.Recovered(rejudged=(_OWN,), held=(_OWN,)),
    events.Recovered(rejudged=(_OWN,), rejected=((_OWN, 0),)),
)


class OneCall(Induction):
    def __init__(self, machine: Machine, settings: Settings, forks: Forks, *, phased: bool) -> None:
        self._plain = evolve(settings, policies=(), rulebooks=())
        self._telling: dict[object, list[Others]] = {}
        more = [events.Recovered(rejudged=(_OWN,), ruled=True)] if phased else []
        choices = Choices(
            replies=list(_replies(ruled=phased)),
            outcomes=("ok", "denied"),
            amendments=(None, 0),
            moves=(1, FINISHED) if phased else (),
            inputs=(*INPUTS, *_RESUMES, *more),
            rare_events=True,
            waits=True,
            pauses=True,
        )
        super().__init__(machine, settings, choices, forks)

    def functions(self, guards: Guards, actions: Actions) -> tuple[Guards, Actions]:
        merged = super().functions(guards, actions)[0]
        return (
            {
                x: partial(self._among, f) if merged[x] is f else merged[x]
                for x, f in guards.items()
            },
            {name: partial(self._among, function) for name, function in actions.items()},
        )

    def events(self, shape: Shape) -> Iterator[tuple[Event, bool]]:
        host = shape.host
        if not shape.control.slots:  # on the way to the reply
            yield from ((each, True) for each in host.awaited(self.choices))
            return
        for event, awaited in super().events(shape):
            is_duplicate = isinstance(event, events.Ruled) and not awaited
            if getattr(event, "slot", _OWN) == _OWN and not (is_duplicate and event != _ALLOWED):
                yield event, awaited
        if host.paused:
            yield events.Decided(approved=(0,), denied=(2,)), False
        elif not host.stage:
            yield from ((each, False) for each in _ABOUT_OTHERS)
            for move in () if host.judging else self.choices.moves:  # a mover waits for the others
                yield events.Counted(move=move), False

    def goes_on(self, shape: Shape) -> bool:
        """Not past the end of the batch, once the call has its result."""
        is_over = shape.midway and shape.control.slots == (DONE,) * 3
        return shape.host.stage != "ended" and not is_over

    def answered(self, control: Control, host: Host) -> tuple[Control, tuple[Entry, ...], Host]:
        host = host._replace(movers=(), spenders=(False,) * 3)
        return evolve(control, slots=(DONE,) * 3), (ANSWERED,) * 3, host

    def _shape(self, after: Control, host: Host, monitor: Monitor, midway: bool = False) -> Shape:
        if after.slots:
            after = evolve(after, slots=(DONE, after.slots[_OWN], DONE))
            monitor.entries = ANSWERED, monitor.entries[_OWN], ANSWERED
            host = host._replace(started=not host.stage, is_ruled=not host.stage)
        return super()._shape(after, host, monitor, midway)

    def _among(self, function: Callable[[Cursor], Any], run: Cursor) -> Any:
        """Run a guard or action among each of the others that make a difference to it."""
        if not run.slots:
            return function(run)
        key = (function, run.slots[_OWN], run.event, run.move, run.scoring)
        if (telling := self._telling.get(key)) is None:
            telling = self._telling[key] = self._tell_apart(function, run)
        return _run_among(function, run, self.forks.choose(telling))

    def _tell_apart(self, function: Callable[[Cursor], Any], run: Cursor) -> list[Others]:
        """A batch is scored only once each call has its result, as is shown for this one."""
        own, found = run.slots[_OWN], dict[object, Others]()
        trial = thaw(Control(run.state, reply=run.reply), self._plain, run.event)
        for others in _OTHERS if run.scoring == "not yet" else _OTHERS[:1]:
            trial.slots, trial.effects = (DONE, own, DONE), []
            trial.move, trial.scoring = run.move, run.scoring
            result = _run_among(function, trial, others)
            changed = trial.slots and trial.slots[_OWN] is not own and trial.slots[_OWN]
            found.setdefault((result, changed, *trial.effects), others)
        return list(found.values())


def _run_among(function: Callable[[Cursor], Any], run: Cursor, others: Others) -> Any:
    """Afterwards, nothing is left of the others and of the effects that are about them."""
    run.slots, count = (others[0], run.slots[_OWN], others[1]), len(run.effects)
    result = function(run)
    if len(run.effects) > count:
        run.effects[count:] = (
            evolve(each, slots=(_OWN,) if _OWN in each.slots else ())
            if isinstance(each, effects.Ask)
            else each
            for each in run.effects[count:]
            if getattr(each, "slot", _OWN) == _OWN
        )
    return result


def _replies(*, ruled: bool) -> Iterator[events.Received]:
    """Being sequential or related to others only makes a call wait, as the others may anyway."""
    calls = [
        Call("own", approval=approval, idempotent=idempotent, ruled=judged, after=(0,) * judged)
        for approval in (False, True)
        for idempotent in (False, True)
        for judged in ((False, True) if ruled else (False,))
    ]
    plain = calls[0]
    calls += [evolve(plain, valid=False), evolve(plain, rejected_by=0), evolve(plain, spends=True)]
    calls += [evolve(plain, once=True, same_as=0), evolve(plain, once=True, repeats_success=True)]
    yield from (events.Received(calls=(samples.PLAIN, each, samples.PLAIN)) for each in calls)
    yield events.Received(finish="refused", calls=(samples.PLAIN, plain, samples.PLAIN))
