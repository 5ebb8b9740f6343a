"""Verification of an agent: its rules and phases, its tools, and the machine that runs them."""

from typing import TYPE_CHECKING, Any

from fsm_agent.agent import Agent
from fsm_agent.support.files import StrPath

if TYPE_CHECKING:
    from fsm_agent.verification import Bounds, Report


def verify(
    agent: Agent[Any],
    *,
    prove: bool = False,
    bounds: "Bounds | None" = None,
    against: Agent[Any] | StrPath | None = None,
) -> "Report":
    """Check the rules and phases for every model, and the loop within `bounds`. No tool runs.

    With `against`, an agent or its configuration file, it is a violation to allow more than that.
    """
    from fsm_agent.checking.reports import report_on
    from fsm_agent.checking.subjects import Subject

    old = None if against is None else Subject.of(against)
    return report_on(Subject.of(agent), old, bounds=bounds, prove=prove)
