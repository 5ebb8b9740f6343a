"""Finds every call of a recording that broke a policy or a rule.

A live run refuses such a call, so nothing counts it. In a recording it did run, so here each call
that ran is judged, and then counted.
"""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from datetime import datetime
from typing import Any

from attrs import evolve, frozen

from fsm_agent.conversation.messages import Message, ToolCall
from fsm_agent.core.batch import other_calls
from fsm_agent.core.budgets import BUDGETS
from fsm_agent.core.control import Call, Control, Slot
from fsm_agent.core.phases import FINISH, FINISHED
from fsm_agent.core.policies import OtherCalls
from fsm_agent.core.rulebook import Rulebook
from fsm_agent.core.rules import PHASE_RULE, Breach
from fsm_agent.core.settings import Settings
from fsm_agent.rules import engine
from fsm_agent.rules.facts import Facts
from fsm_agent.rules.ledger import Ledger, Saved
from fsm_agent.support.patterns import SlowPatternError
from fsm_agent.transcripts.replay.host import arguments_of, fields_of
from fsm_agent.transcripts.replay.report import Violation
from fsm_agent.transcripts.replay.timeline import Decision

NO_RULES = Rulebook()

_UNSPENT = Control("", ())
_ALONE = OtherCalls((), ())


@frozen
class Batch:
    """The calls of one reply."""

    turn: int
    calls: Sequence[ToolCall]
    results: Mapping[int, Message | None]  # for each slot that ran; None if its result was lost
    sequential: Sequence[int] = ()  # the slots that could not run beside another
    said: str = ""
    now: datetime | None = None
    used: Mapping[str, Any] = {}  # by the run, after these calls: the counter of each budget
    # By slot, from a journal: the verdict on the call, and the warnings on its sub-agent's calls.
    breaches: Mapping[int, Sequence[Breach]] = {}
    below: Mapping[int, Sequence[Breach]] = {}


class Audit:
    """Follows one conversation. `succeeded` reads a result, and is asked only where that matters.

    The rules that are `kept` have their verdicts on record. None stands for all rules.
    """

    def __init__(
        self,
        settings: Settings,
        succeeded: Callable[[Facts, Message], bool],
        start: Saved | None = None,
        kept: Collection[str] | None = (),
    ) -> None:
        self.violations: list[Violation] = []
        self.moves: list[Decision] = []
        self._settings, self._succeeded, self._kept = settings, succeeded, kept
        self._book = book = next(iter(settings.rulebooks), NO_RULES)
        self._ledger = Ledger(book).restore(start or Saved())
        self._phase = book.place_of(start.phase) if start and start.phase else 0
        self._stay = _UNSPENT
        self._named = {tool for policy in settings.policies for tool in policy.tools}
        self._required = {
            tool
            for policy in settings.policies
            for tool in policy.tools
            if policy.after(0, tool, True, _ALONE) != policy.after(0, tool, False, _ALONE)
        }

    def add_run(self, batches: Iterable[Batch]) -> None:
        self._ledger.begin_run()
        self._stay, states, last = _UNSPENT, [0] * len(self._settings.policies), None
        for batch in batches:
            if last is not None and last.turn != batch.turn:
                self._leave_if_spent(last)
            try:
                self.violations += self._judge(batch, states)
            except SlowPatternError as error:
                raise SlowPatternError(f"turn {batch.turn:,}: {error}") from None
            last = batch

    def _judge(self, batch: Batch, states: list[int]) -> Iterator[Violation]:
        policies, parallel = self._settings.policies, self._settings.parallel_tool_calls
        slots = _slots(batch) if policies else []
        before = tuple(states)  # policies judge a whole batch before any of it runs
        for at, result in sorted(batch.results.items()):
            call = batch.calls[at]
            facts = self._facts(batch, call)
            breaches = self._breaches(facts, batch.breaches.get(at, ()))
            ok = self._count(batch, facts, result)
            if call.name in self._named:
                others = other_calls(slots, at, parallel)
                for place, policy in enumerate(policies):
                    if policy.tool == call.name and (
                        policy.forbids(before[place], others) or policy.rejects(fields_of(call))
                    ):
                        yield Violation.of_policy(batch.turn, call.name, str(policy), call.id)
                    states[place] = policy.after(states[place], call.name, ok, others)
            below = (each for each in batch.below.get(at, ()) if self._is_kept(each))
            yield from (Violation.of_rule(batch.turn, x, call.id) for x in (*breaches, *below))

    def _facts(self, batch: Batch, call: ToolCall) -> Facts:
        book = self._book
        phase = book.phase_names[self._phase] if book.phases else None
        known = {"args": None if book is NO_RULES else arguments_of(call), "now": batch.now}
        names = {name: value for name, value in known.items() if value is not None}
        return Facts(book, self._ledger.memories, call.name, said=batch.said, phase=phase, **names)

    def _is_kept(self, breach: Breach) -> bool:
        return self._kept is None or breach.rule in self._kept

    def _breaches(self, facts: Facts, recorded: Sequence[Breach]) -> Sequence[Breach]:
        found = engine.judge(self._ledger, facts, self._phase)
        if self._kept is None:
            return recorded
        return with_recorded(self._book, found, recorded, self._kept) if self._kept else found

    def _count(self, batch: Batch, facts: Facts, result: Message | None) -> bool:
        """Count a call, and tell whether it succeeded."""
        ok = result is not None
        if result is not None:
            facts.finished(result.content)
            ok = not self._success_matters(facts.tool) or self._succeeded(facts, result)
        outcome = engine.count([self._ledger], [facts], self._phase, ok)
        self._ledger.apply(outcome.marks[0])
        if outcome.move is not None:
            self._enter(outcome.move, batch)
        return ok

    def _success_matters(self, tool: str) -> bool:
        about = engine.concerns(self._book, tool)
        return bool(
            tool in self._required
            or about.memories
            or any(test.is_requirement for rule in about.counted_by for test in rule.tests)
            or any(engine.moves(self._book, self._phase, tool, ok) for ok in (True, False))
        )

    def _leave_if_spent(self, last: Batch) -> None:
        phase = self._settings.phase(self._phase)
        if phase is not None and phase.when_spent is not None:
            run = evolve(self._stay, **last.used)
            if any(budget.is_spent_in_stay(phase.limits, run) for budget in BUDGETS):
                self._enter(self._book.place_of(phase.when_spent), last)

    def _enter(self, place: int, batch: Batch) -> None:
        names = self._book.phase_names
        target = FINISH if place == FINISHED else names[place]
        self.moves.append(Decision.move(batch.turn, names[self._phase], target))
        self._phase = 0 if place == FINISHED else place
        self._stay = evolve(_UNSPENT, entered=tuple(batch.used[each.counter] for each in BUDGETS))


def with_recorded(
    book: Rulebook, found: Iterable[Breach], recorded: Iterable[Breach], rules: Collection[str]
) -> list[Breach]:
    """The breaches `found`, but for these rules the `recorded` ones, in the order of the rules."""
    by_rule = {each.rule: each for each in found if each.rule not in rules}
    by_rule |= {each.rule: each for each in reversed([*recorded]) if each.rule in rules}
    order = (PHASE_RULE, *(rule.name for rule in book.rules))
    return [by_rule[name] for name in order if name in by_rule]


def _slots(batch: Batch) -> list[Slot]:
    return [
        Slot(
            Call(call.name, sequential=at in batch.sequential),
            "done" if at in batch.results else "refused",
        )
        for at, call in enumerate(batch.calls)
    ]
