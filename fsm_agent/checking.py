"""Verification of an agent: its spec, its settings, and what its tools declare."""

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from fsm_agent.agent import Agent
from fsm_agent.core.control import Call
from fsm_agent.tools import Tool

if TYPE_CHECKING:
    from fsm_agent.verification import Bounds, Report


def verify(agent: Agent[Any], *, prove: bool = False, bounds: "Bounds | None" = None) -> "Report":
    """Walk every state that the agent can reach within `bounds`. No model or tool runs."""
    from fsm_agent.verification import Bounds, verify_machine

    tools = agent._builder.toolbox.tools.values()
    return verify_machine(
        agent._builder.machine,
        agent._builder.settings,
        facts_of(tools),
        bounds=bounds or Bounds(),
        prove=prove,
        required=required_by(tools),
    )


def required_by(tools: Iterable[Tool]) -> dict[str, list[str]]:
    return {each.name: each.schema.parameters.get("required", []) for each in tools}


def facts_of(tools: Iterable[Tool]) -> list[Call]:
    return [
        Call(
            each.name,
            approval=each.approval,
            idempotent=each.idempotent,
            sequential=each.sequential,
            spends=each.spends,
            once=each.once,
        )
        for each in tools
    ]
