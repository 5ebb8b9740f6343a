"""Gathers the answers about an agent, and those about its loop, into one report."""

from collections.abc import Iterator
from typing import get_args

from attrs import evolve

from fsm_agent.checking.subjects import Subject
from fsm_agent.core.control import Call
from fsm_agent.core.machine import load_machine
from fsm_agent.tools import Tool
from fsm_agent.verification import Bounds, Report, Violation, verify_machine
from fsm_agent.verification.agent.questions import Finding, Kind, Questions, raised_budgets
from fsm_agent.verification.agent.steps import in_words
from fsm_agent.verification.verifier import Progress, caveats

_AGENT = (
    "agent: every model, any number of calls and runs, and all rules, phases and policies "
    "together. A person may approve anything, and the run's budgets are left aside"
)
_NO_LOOP = "loop: not searched, since it is the bundled one. Give --loop or bounds to search it too"


def report_on(
    subject: Subject,
    old: Subject | None = None,
    *,
    bounds: Bounds | None = None,
    prove: bool = False,
    progress: Progress | None = None,
) -> Report:
    """The bundled loop is left out where only rules and phases are in question, to save time."""
    outline, settings, machine = subject.outline, subject.outline.settings, subject.machine
    is_custom = machine.spec.text != load_machine().spec.text
    if bounds or prove or is_custom or settings.policies or not (settings.rulebooks or old):
        tools = [_call(each) for each in subject.tools]
        loop = verify_machine(
            machine, settings, tools, bounds=bounds or Bounds(), prove=prove, progress=progress
        )
    else:
        notes = tuple(caveats(settings))
        loop = Report(states=0, violations=(), properties=(), bounds=(_NO_LOOP,), notes=notes)
    questions = Questions()
    found = [*questions.about(outline), *(questions.allowed(outline, old.outline) if old else ())]
    kinds = (each for each in get_args(Kind) if old or each != "widened")
    is_guarded = settings.rulebooks or settings.policies or old
    return evolve(
        loop,
        states=loop.states + questions.searcher.states,
        violations=(*(violation(each) for each in found if each.decided), *loop.violations),
        undecided=tuple(violation(each) for each in found if not each.decided),
        properties=tuple(dict.fromkeys((*kinds, *loop.properties))),
        bounds=(_AGENT, *loop.bounds) if is_guarded else loop.bounds,
        notes=(*loop.notes, *subject.notes, *_unknown(subject), *not_compared(subject, old)),
    )


def violation(finding: Finding) -> Violation:
    trace = (
        in_words(finding.steps) or f"# {finding.property}: {' '.join(finding.message.split())}\n"
    )
    return Violation(
        finding.property, finding.message, trace, subject=finding.subject, steps=finding.steps
    )


def _call(tool: Tool) -> Call:
    return Call(
        tool.name,
        approval=tool.approval,
        idempotent=tool.idempotent,
        sequential=tool.sequential,
        spends=tool.spends,
        once=tool.once,
    )


def _unknown(subject: Subject) -> Iterator[str]:
    loaded = {each.name for each in subject.tools}
    if names := sorted({*subject.outline.named()} - loaded - {"*"}):
        yield (
            f"These tools are named, and not known here: {', '.join(names)}. They were taken to be "
            "plain tools, with one for each glob. A run that lacks one of them does not start."
        )


def not_compared(subject: Subject, old: Subject | None) -> Iterator[str]:
    """The differences between two agents that the search does not cover."""
    if old is not None:
        yield from raised_budgets(subject.outline, old.outline)
        yield from (f"In the old agent: {note}" for note in old.notes)
        if subject.machine.spec.text != old.machine.spec.text:
            yield "The two agents have different specs. `fsm-agent diagram --diff` compares those."
