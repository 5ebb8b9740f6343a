"""Proves the six promises for every limit, by induction over the real core under the monitor.

Termination needs more than the monitor:

1. A model call starts only while every budget has room. So replies cannot outnumber their limit.
2. From a model call to the next reply, the rank (models, correction, compaction and retries left)
   never rises.
3. The awaited steps on which it does not fall form no cycle, and some event is always awaited.
"""

from collections.abc import Iterator
from functools import partial
from itertools import product

from attrs import evolve

from fsm_agent.core import events
from fsm_agent.core.budgets import BUDGETS
from fsm_agent.core.control import Control
from fsm_agent.core.events import EVENTS, Event
from fsm_agent.core.machine import PHASE_GUARDS, RULE_GUARDS, Machine
from fsm_agent.core.policies import AtMost, OtherCalls
from fsm_agent.core.settings import Settings
from fsm_agent.spec.table import TERMINATED
from fsm_agent.support.text import counted, describe
from fsm_agent.verification import samples
from fsm_agent.verification.any_settings import any_count, unchecked
from fsm_agent.verification.graphs import before_cycles, shortest_cycle
from fsm_agent.verification.host_model import INPUTS, Choices
from fsm_agent.verification.induction import Induction, Shape
from fsm_agent.verification.one_call import OneCall
from fsm_agent.verification.report import Proof
from fsm_agent.verification.symbols import Forks, Undecided


def prove_machine(machine: Machine, settings: Settings, calls: int) -> Proof:
    """Of `settings`, only `parallel_tool_calls` and the mode of loop detection are read."""
    phased = all(map(machine.spec.asks, (*RULE_GUARDS, *PHASE_GUARDS)))
    forks = Forks()
    try:
        _check_counts(forks)
        for row in machine.spec.rows:
            if row.source == TERMINATED:
                raise Undecided(f"the row on line {row.line} takes an event after the end")
        shapes = sum(
            WholeRuns(
                machine, settings, samples.for_proof(calls, phased=each), forks
            ).shapes_checked()
            for each in {False, phased}
        )
        one_call = OneCall(machine, settings, forks, phased=phased)
        list(one_call.steps())
    except Undecided as obstacle:
        return Proof(False, f"{obstacle}.")
    except Exception as error:
        return Proof(False, f"a guard or action cannot be run on symbols ({describe(error)}).")
    return Proof(
        True,
        "termination for every finite iteration limit, and the budget gate, the ladder and "
        "finality for every limit, with any number of retries and fallback models"
        f"{', any phases' if phased else ''} and any thresholds ({shapes:,} shapes of the control "
        f"record, with batches of up to {counted(calls, 'call')}). In a batch of any size, each "
        "call gets one result, runs at most once and never runs while it is forbidden "
        f"({len(one_call.shapes):,} shapes of one call among any others).",
    )


class WholeRuns(Induction):
    """The induction on runs of any length, with any usage, score and wait in their events."""

    def __init__(self, machine: Machine, settings: Settings, choices: Choices, forks: Forks):
        super().__init__(machine, settings, choices, forks)
        wait = events.Failed(kind="retry", retry_after=forks.variable("wait", real=True))
        scores = (forks.variable("event.score"),)
        self.choices = evolve(choices, scores=scores, failures=[*choices.failures, wait])
        self._usage = {
            each.fact: any_count(f"event.{each.fact}", each.counter, forks)
            for each in BUDGETS
            if each.fact
        }
        self._untimed = {
            x.fact: self._usage[x.fact] for x in BUDGETS if x.fact and not x.is_duration
        }
        self._timed = set[tuple[str, str]]()
        self._in_batches = evolve(self.choices, inputs=INPUTS, outcomes=("ok",), waits=False)

    def shapes_checked(self) -> int:
        steps = list(self.steps())
        level: list[dict[int, str]] = [{} for _ in self.shapes]
        for source, event, target in steps:
            level[source][target] = f"{event.name} in {self.shapes[source].control.state}"
        for number in before_cycles(level):
            if cycle := shortest_cycle(level, number):
                raise Undecided(f"nothing is used up on the way round: {', '.join(cycle)}")
        return len(self.shapes)

    def events(self, shape: Shape) -> Iterator[tuple[Event, bool]]:
        if shape.host.is_idle:
            raise Undecided(f"the run may wait in {shape.control.state} with nothing under way")
        after_the_end = ((kind(), False) for kind in EVENTS.values())
        ended = shape.host.stage == "ended"
        for event, awaited in after_the_end if ended else super().events(shape):
            # A clock that moves doubles the paths. It leaves a time that may be any, as before.
            is_first = (key := (shape.control.state, event.name)) not in self._timed
            self._timed.add(key)
            yield evolve(event, **(self._usage if is_first else self._untimed)), awaited

    def choices_in(self, shape: Shape) -> Choices:
        return self._in_batches if len(shape.control.slots) > 1 else self.choices

    def uses_up(self, before: Control, event: Event, after: Control) -> bool:
        """Whether the event is a reply, or the rank falls while one is awaited."""
        if isinstance(event, events.Received):
            return True
        return self._rank_falls(before, event, after) and before.reply is None

    def _rank_falls(self, before: Control, event: Event, after: Control) -> bool:
        place = f"{event.name} in {before.state}"
        if after.fallback is not before.fallback:
            if after.fallback > before.fallback:  # the monitor has shown that a model was left
                return True
            if before.reply is None and after.fallback < before.fallback:
                raise Undecided(f"{place} may give back a model")
        for flag, what in (("corrected", "correction"), ("compacted", "compaction")):
            old, new = getattr(before, flag), getattr(after, flag)
            if new is not old and old and not new:
                raise Undecided(f"{place} may give back the {what}")
            if new is not old and new and not old:
                return True
        # The monitor has shown that retries are limited, and return only with a reply or a model.
        return after.retries is not before.retries and bool(after.retries > before.retries)


def _check_counts(forks: Forks) -> None:
    """The two halves of `AtMost` agree for every number and count."""
    policy = unchecked(AtMost("tool", 0), at_most=forks.variable("at_most"))
    count = forks.variable("calls")

    def check(earlier: list[str], ok: bool) -> None:
        others = OtherCalls(earlier, earlier)
        if bool(policy.forbids(count, others)) != bool(policy.is_broken(count, "tool", earlier)):
            raise Undecided(f"at_most may misjudge a call{forks.example()}")
        if policy.after(count, "tool", ok, others) != policy.marked(count, "tool", ok, ()):
            raise Undecided(f"at_most may miscount a call{forks.example()}")

    for earlier, ok in product(([], ["tool"]), (True, False)):
        list(forks.paths(partial(check, earlier, ok)))
