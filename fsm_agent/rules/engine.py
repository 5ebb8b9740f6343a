"""Judges a call before it runs, and counts it afterwards. Neither changes the ledger.

Live runs, resumes, histories, audits and Temporal all come here. Whatever cannot be worked out
counts against the agent.
"""

from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple

import msgspec

from fsm_agent.core.phases import FINISHED, Move
from fsm_agent.core.rulebook import Rulebook
from fsm_agent.core.rules import PHASE_RULE, Breach, Earlier, Memory, Rule, matches
from fsm_agent.rules import advice
from fsm_agent.rules.facts import UNKNOWN, Facts
from fsm_agent.rules.ledger import MAX_MEMORY_BYTES, OTHERS, Count, Ledger, Marks, Note, size_of

Verdict = Literal["allow", "ask", "refuse"]


class Outcome(msgspec.Struct, frozen=True, omit_defaults=True):
    """What a call that has run does to each of a run's ledgers, and to its phase."""

    ok: bool
    marks: tuple[Marks, ...] = ()
    move: int | None = None


class Concerns(NamedTuple):
    """The parts of a rulebook that name one tool."""

    judged_by: list[Rule]
    counted_by: list[Rule]
    memories: dict[str, Memory]
    failed_when: list[str]


def concerns(book: Rulebook, tool: str) -> Concerns:
    found: Concerns | None = book.cache.get((concerns, tool))
    if found is None:
        failures = () if tool in book.choices else book.failed_when.items()
        found = Concerns(
            [rule for rule in book.rules if matches(rule.tool, tool)],
            [rule for rule in book.rules if any(matches(x.tool, tool) for x in rule.watched)],
            {str(k): each for k, each in book.remember.items() if matches(each.source, tool)},
            [condition for pattern, condition in failures if matches([pattern], tool)],
        )
        if len(book.cache) < 10_000:  # a recording may have any number of names
            book.cache[concerns, tool] = found
    return found


def judge(ledger: Ledger, facts: Facts, phase: int | None) -> list[Breach]:
    """Each rule that the call breaks, in order. With no `phase`, any tool is on offer."""
    book, found = ledger.book, []
    if book.phases and phase is not None and not book.offers(phase, facts.tool):
        found.append(Breach(facts.tool, PHASE_RULE, "refuse", advice.not_offered(book, phase)))
    for rule in concerns(book, facts.tool).judged_by:
        if facts.holds(rule.when) is not False and (reasons := _reasons(rule, ledger, facts)):
            told = " ".join(filter(None, (*reasons, rule.say)))
            cause = facts.cause(rule.when, rule.check, rule.per)
            found.append(Breach(facts.tool, rule.name, rule.otherwise, told, cause))
    return found


def verdict(breaches: Sequence[Breach]) -> Verdict:
    actions = {each.action for each in breaches}
    return "refuse" if "refuse" in actions else "ask" if "ask" in actions else "allow"


def has_failed(facts: Facts) -> bool | None:
    """Whether `failed_when` holds, or None if it does not cover the tool."""
    conditions = concerns(facts.book, facts.tool).failed_when
    return any(facts.holds(each) is not False for each in conditions) if conditions else None


def count(ledgers: Sequence[Ledger], facts: Sequence[Facts], phase: int, ok: bool) -> Outcome:
    """The outcome of a call that has run. There are `facts` for each ledger."""
    marks = tuple(Marks(tuple(_counts(x, ok)), tuple(_notes(x)) if ok else ()) for x in facts)
    return Outcome(ok, marks, _move(ledgers[0], facts[0], marks[0], phase, ok) if ledgers else None)


def count_lost(ledgers: Sequence[Ledger], facts: Sequence[Facts], phase: int) -> Outcome:
    """The outcome of a call whose result never comes: it has failed, and finishes no run."""
    lost = count(ledgers, facts, phase, ok=False)
    return msgspec.structs.replace(lost, move=None) if lost.move == FINISHED else lost


def moves(book: Rulebook, phase: int, tool: str, ok: bool) -> list[Move]:
    return (
        [each for each in book.phase(phase).next if each.follows(tool, ok)] if book.phases else []
    )


def _reasons(rule: Rule, ledger: Ledger, facts: Facts) -> list[str]:
    """Why the rule is broken. Nothing if it holds."""
    if rule.check is None and not rule.tests:
        return [advice.always(rule)]
    checked = facts.holds(rule.check)
    reasons = [] if checked else [advice.unchecked(rule, known=checked is not None)]
    if rule.tests:
        per = _per(rule, facts)
        seen = ledger.counts_for(rule.name, per)
        for at, test in enumerate(rule.tests):
            unmet = per is None and test.is_requirement
            if unmet or not all(test.tally.holds(each[at]) for each in seen):
                reasons.append(advice.unmet(rule, test))
    return reasons


def _per(rule: Rule, facts: Facts) -> str | None:
    return OTHERS if rule.per is None else facts.digest(rule.per)


def _is_among(calls: Sequence[Earlier], facts: Facts) -> bool | None:
    found = [facts.holds(each.when) for each in calls if matches(each.tool, facts.tool)]
    return True in found or (None if None in found else False)


def _counts(facts: Facts, ok: bool) -> Iterator[Count]:
    for rule in concerns(facts.book, facts.tool).counted_by:
        per, resets, reset, add = _per(rule, facts), _is_among(rule.reset_by, facts), [], []
        for at, test in enumerate(rule.tests):
            if resets or (resets is None and test.is_requirement):
                reset.append(at)
            if test.is_requirement:
                counts = ok and per is not None and _is_among(test.calls, facts) is True
            else:
                counts = _is_among(test.calls, facts) is not False
            if counts:
                add.append(at)
        if reset or add:
            yield Count(rule.name, per, tuple(reset), tuple(add))


def _notes(facts: Facts) -> Iterator[Note]:
    for name, memory in concerns(facts.book, facts.tool).memories.items():
        key = None if memory.key is None else facts.key(memory.key)
        if memory.key is not None and key is None:
            continue
        if (value := facts.data(memory.value)) is UNKNOWN:
            yield Note(name, key)
        else:
            size = size_of(value)
            yield Note(name, key, value if size <= MAX_MEMORY_BYTES else None, size)


def _move(ledger: Ledger, facts: Facts, marks: Marks, phase: int, ok: bool) -> int | None:
    """The first move that matches. Its `when` sees what the memories have kept of this call."""
    candidates = moves(ledger.book, phase, facts.tool, ok)
    if marks.notes and any(each.when for each in candidates):
        facts = facts.remembering(ledger.memories_after(marks))
    for move in candidates:
        if (holds := facts.holds(move.when)) is not False:
            return ledger.book.place_of(move.to) if holds else None
    return None
