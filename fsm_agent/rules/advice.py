"""What a model is told about a rule or a phase, so that it knows what to do first."""

from collections.abc import Iterable

from fsm_agent.core.declarations import Code
from fsm_agent.core.phases import FINISH
from fsm_agent.core.rulebook import Rulebook
from fsm_agent.core.rules import Rule, Test
from fsm_agent.support.text import preview

LONGEST_CONDITION = 400


def always(rule: Rule) -> str:
    shown = _shown(rule.when)
    if rule.otherwise == "ask":
        return f"A person must approve it{shown and f' when {shown}'}."
    return f"This is not allowed{shown and f' when {shown}'}."


def unchecked(rule: Rule, *, known: bool) -> str:
    shown = "" if rule.say else _shown(rule.check)
    what = "does not hold" if known else "cannot be worked out"
    return f"Its condition {what} for this call{shown and f': {shown}'}."


def unmet(rule: Rule, test: Test) -> str:
    same = f" with the same {_shown(rule.per) or 'subject'}" if rule.per else ""
    since = f" since the last {_either(rule.reset_by)}" if rule.reset_by else ""
    if test.is_requirement:
        return f"First call {_either(test.calls)}{same}. That must have succeeded{since}."
    if test.key == "never_after":
        return f"It may not run after {_either(test.calls)}{same}, which has run{since}."
    times = "once" if rule.at_most == 1 else f"{rule.at_most} times"
    return f"It may run at most {times}{same}{since}. Do not repeat it."


def not_offered(book: Rulebook, place: int) -> str:
    return (
        f"This tool is not on offer in the phase {book.phase_names[place]}. {way_on(book, place)}"
    )


def way_on(book: Rulebook, place: int) -> str:
    """The tools of a phase, and the calls that lead out of it."""
    phase, sentences = book.phase(place), []
    if phase.tools:
        sentences.append(f"You can use {', '.join(phase.tools)}.")
    for move in phase.next:
        if calls := (move.tool,) if move.choice else move.after:
            goal = "finish" if move.to == FINISH else f"go on to {move.to}"
            shown = _shown(move.when)
            sentences.append(f"To {goal}, call {_either(calls)}{shown and f' (when {shown})'}.")
    return " ".join(sentences) or (
        "Use another tool." if phase.tools is None else "Answer in text."
    )


def _either(calls: Iterable[object]) -> str:
    return " or ".join(map(str, calls))


def _shown(condition: str | None) -> str:
    return "" if isinstance(condition, Code | None) else preview(condition, LONGEST_CONDITION)
