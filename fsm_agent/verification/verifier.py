"""All the checks of one machine and one configuration, gathered into a report."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import get_args

from attrs import evolve

from fsm_agent.core.budgets import BUDGETS
from fsm_agent.core.control import Call
from fsm_agent.core.machine import Machine
from fsm_agent.core.settings import Settings
from fsm_agent.spec.table import Row
from fsm_agent.verification import scenario, searches, table_checks
from fsm_agent.verification.enforcement import mismatched, unenforced
from fsm_agent.verification.explorer import Exploration, Finding, Search
from fsm_agent.verification.joins import joins
from fsm_agent.verification.properties import Property
from fsm_agent.verification.report import Report, Violation
from fsm_agent.verification.searches import Bounds

Progress = Callable[[int, int, int], None]  # searches done, searches in all, states so far

_DEFAULT_BOUNDS = Bounds()


def verify_machine(
    machine: Machine,
    settings: Settings,
    tools: Sequence[Call] = (),
    *,
    bounds: Bounds = _DEFAULT_BOUNDS,
    prove: bool = False,
    progress: Progress | None = None,
) -> Report:
    """Check the promises and the policies on the real core.

    `tools` has the facts of each known tool; any other that a policy names is taken to be plain.
    `progress` is called now and then with the searches done, those in all, and the states so far.
    """
    machine.check(settings)
    proof = None
    if prove:  # first, so that a missing extra is reported at once
        from fsm_agent.verification.prover import prove_machine

        proof = prove_machine(machine, settings, bounds.calls)
    # The search of a policy that never refuses a call might not end, so it is left out.
    lax = {policy: fault for policy in settings.policies if (fault := unenforced(policy))}
    searched = evolve(settings, policies=[each for each in settings.policies if each not in lax])
    runner = SearchRunner(machine, searches.plan(searched, tools, bounds), progress)
    faults = [Finding("policy", fault, settings, subject=fault) for fault in lax.values()]
    faults += [Finding("policy", fault, settings, subject="patterns") for fault in mismatched()]
    shortest: dict[tuple[str, str], Finding] = {}
    for finding in (*runner.findings(), *faults):
        rival = shortest.setdefault(key := (finding.property, finding.subject), finding)
        if len(finding.events) < len(rival.events):
            shortest[key] = finding
    found = sorted(shortest.values(), key=lambda each: (not each.events, len(each.events)))
    return Report(
        states=runner.states,
        violations=tuple(_violation(machine, each) for each in found),
        properties=get_args(Property),
        bounds=tuple(f"{each.name}: {each.covers}" for each in runner.searches),
        notes=tuple(caveats(settings)),
        proof=proof,
    )


class SearchRunner:
    """The searches of a plan, run one after another. Findings come as soon as they are known."""

    def __init__(self, machine: Machine, plan: list[Search], progress: Progress | None = None):
        plan = [*plan, *map(searches.joined, joins(machine.spec))]
        self.searches, self.states = [each for each in plan if each.fitted(machine)], 0
        self._machine, self._progress = machine, progress
        self._taken: set[Row] = set()
        self._cut_short = False  # a search does not go on past a violation

    def findings(self) -> Iterator[Finding]:
        spec = self._machine.spec
        yield from (cut_off := list(table_checks.cut_off(spec)))
        for done in range(len(self.searches)):
            yield from self._explore(done)
        if not (cut_off or self._cut_short):
            yield from table_checks.not_taken(spec, self._taken)
        self._tick(len(self.searches), 0)

    def _explore(self, done: int) -> Iterator[Finding]:
        exploration = Exploration(self._machine, self.searches[done])
        for finding in exploration.findings(partial(self._tick, done)):
            self._cut_short = True
            yield finding
        if not done:
            yield from table_checks.undeclared(exploration)
        if exploration.is_cut:
            search = self.searches[done]
            covers = f"{search.covers}, as far as the nearest {search.most_states:,} states"
            self.searches[done] = evolve(search, covers=covers)
        self._taken |= exploration.rows_taken()
        self.states += len(exploration.systems)

    def _tick(self, done: int, states: int) -> None:
        if self._progress:
            self._progress(done, len(self.searches), self.states + states)


def _violation(machine: Machine, finding: Finding) -> Violation:
    message = " ".join(finding.message.split())
    comment = f"{finding.property}: {message}"
    trace = scenario.write(machine, finding.settings, finding.events, comment)
    return Violation(finding.property, message, trace)


def caveats(settings: Settings) -> Iterator[str]:
    limits = settings.limits
    if not limits.iterations:
        limited = any(budget.limit(limits) for budget in BUDGETS)
        others = " unless another budget runs out" if limited else ""
        yield f"Iterations are unlimited, so there is no promise of an end{others}."
    if not limits.tokens:
        yield "Tokens are unlimited, so there is no promise of an end to a stream, or to its cost."
    if not limits.seconds:
        yield "Time is unlimited, so there is no promise of an end if an awaited event never comes."
    if not settings.loop_detection.enabled:
        yield "Loop detection is off, so only a budget ends a run that repeats itself."
