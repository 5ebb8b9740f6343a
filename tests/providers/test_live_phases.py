"""Phases lead a real small model, behind llama.cpp, through a task of three steps."""

import pytest

from fsm_agent import Agent, Limits, ModelOptions, Move, Phase, StopReason, events
from tests import needs

pytestmark = [pytest.mark.slow, pytest.mark.model, pytest.mark.timeout(1200)]


async def test_three_steps_are_taken_in_order():
    root = needs.variable("FSM_AGENT_TEST_SERVER", "a llama.cpp server's address, without /v1")
    ran, heard = [], []

    def build(app: str) -> str:
        """Build an app."""
        ran.append(("build", app))
        return "Built."

    def test(app: str) -> str:
        """Test an app."""
        ran.append(("test", app))
        return "12 passed."

    def deploy(app: str) -> str:
        """Deploy an app."""
        ran.append(("deploy", app))
        return "Live."

    order = {"build": "test", "test": "deploy", "deploy": "$finish"}
    agent = Agent(
        "openai/m",
        base_url=f"{root}/v1",
        tools=[build, test, deploy],
        phases={
            name: Phase(tools=[name], may_finish=False, next=[Move(after=name, to=following)])
            for name, following in order.items()
        },
        limits=Limits(iterations=8, seconds=1000),
        options=ModelOptions(temperature=0, max_output_tokens=96),
    )
    prompt = "Build the app 'web', then test it, then deploy it."
    result = await agent.run(prompt, on_event=heard.append)

    assert (result.stop_reason, result.error) == (StopReason.COMPLETED, None)
    assert [name for name, _ in ran] == list(order)
    moves = [(x.source, x.target) for x in heard if isinstance(x, events.PhaseChanged)]
    assert moves == list(order.items())
