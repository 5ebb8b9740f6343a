"""Verifies the agent of a configuration, and gathers what its review page shows."""

from collections.abc import Iterable
from pathlib import Path

from fsm_agent.checking.reports import not_compared, violation
from fsm_agent.checking.subjects import Subject
from fsm_agent.cli import common
from fsm_agent.cli.verify import checked
from fsm_agent.config import Config
from fsm_agent.core.machine import VOCABULARY
from fsm_agent.diagrams.agent import AgentView, Change
from fsm_agent.diagrams.parts import Failure
from fsm_agent.diagrams.review import Verdict, to_html
from fsm_agent.diagrams.values import Values
from fsm_agent.spec.table import Spec
from fsm_agent.support.text import counted
from fsm_agent.verification import Violation
from fsm_agent.verification.agent.questions import Questions

_NO_MODEL = "not set here"


def review_page(config: Config, spec: Path | None, before: Spec | None, old: Config | None) -> str:
    subject = Subject.of_config(config, spec, mcp_approval=True)
    report = checked(subject, None)
    if report.violations:
        found = counted(len(report.violations), "violation")
        common.warn(f"verification found {found}. The page has the traces.")
    verdict = Verdict(
        states=report.states,
        properties=report.properties,
        bounds=report.bounds,
        notes=report.notes,
        failures=_failures(report.violations),
        undecided=_failures(report.undecided),
    )
    values = Values.of(config.settings.to_dict())
    change = _change(subject, config, old) if old else None
    view = _view(config, subject)
    return to_html(subject.machine.spec, values, VOCABULARY, verdict, view, before, change)


def _view(config: Config, subject: Subject) -> AgentView:
    return AgentView(
        name=(config.path or Path(subject.machine.spec.place)).name,
        model=config.model or _NO_MODEL,
        book=subject.outline.book,
        policies=[str(each) for each in config.settings.policies],
        tools=subject.outline.tools(),
        loaded=[each.name for each in subject.tools],
    )


def _change(subject: Subject, config: Config, old: Config) -> Change:
    other, questions = Subject.of_config(old, mcp_approval=True), Questions()
    allows, forbids = (
        [
            each
            for asked in (False, True)
            for each in ask(subject.outline, other.outline, asked=asked)
        ]
        for ask in (questions.allowed, questions.forbidden)
    )
    notes = list(not_compared(subject, other))
    if config.model != old.model:
        notes.append(f"The model was {old.model or _NO_MODEL}, and is {config.model or _NO_MODEL}.")
    return Change(
        old=_view(old, other),
        allows=_failures(violation(each) for each in allows if each.decided),
        forbids=_failures(violation(each) for each in forbids if each.decided),
        undecided=_failures(violation(each) for each in (*allows, *forbids) if not each.decided),
        notes=notes,
    )


def _failures(violations: Iterable[Violation]) -> list[Failure]:
    """A finding about the agent that has no steps needs no trace."""
    return [
        Failure(x.property, x.message, "" if x.subject and not x.steps else x.trace, x.subject)
        for x in violations
    ]
