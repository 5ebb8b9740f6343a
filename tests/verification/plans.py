"""Parts of the default plan, for tests that need no whole verification."""

from fsm_agent.core.settings import Settings
from fsm_agent.verification import Bounds, searches
from fsm_agent.verification.verifier import SearchRunner

PLAN = searches.plan(Settings(), (), Bounds())


def named(*names):
    return [next(each for each in PLAN if each.name == name) for name in names]


def first_finding(machine, *names):
    """Rows that only the other searches take are not counted as unreachable."""
    findings = SearchRunner(machine, named(*names)).findings()
    return next((each for each in findings if each.property != "unreachable"), None)
