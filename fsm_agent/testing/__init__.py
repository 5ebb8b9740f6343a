"""Help for testing agents, tools and hooks without a real model."""

from typing import TYPE_CHECKING, Any

from fsm_agent.agent import Agent
from fsm_agent.conversation.messages import ToolCall
from fsm_agent.providers.scripted import ScriptedModel, call
from fsm_agent.support.extras import require
from fsm_agent.testing.clock import DeadlockError, run_virtual
from fsm_agent.testing.counterexamples import reproduces
from fsm_agent.testing.observation import Observation
from fsm_agent.testing.plan import Attempt, Move, Plan
from fsm_agent.testing.player import play
from fsm_agent.testing.promises import BrokenPromiseError, check_promises

if TYPE_CHECKING:
    from hypothesis.strategies import SearchStrategy

__all__ = [
    "Attempt",
    "BrokenPromiseError",
    "DeadlockError",
    "Move",
    "Observation",
    "Plan",
    "ScriptedModel",
    "call",
    "check_promises",
    "plans",
    "play",
    "reproduces",
    "run_virtual",
]


def plans(
    agent: Agent[Any], *, calls: "SearchStrategy[ToolCall] | None" = None
) -> "SearchStrategy[Plan]":
    """A Hypothesis strategy for whole runs of this agent.

    The model's calls are drawn from the schemas of its tools, or from `calls`. Some are spoilt.
    """
    require("hypothesis", extra="testing", purpose="Generating plans")
    from fsm_agent.testing import strategies

    return strategies.plans(agent, calls)
