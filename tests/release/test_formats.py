"""Files that a release saved open in every later one. Never change or regenerate them."""

import shutil
from pathlib import Path

from fsm_agent import Agent, replay, tool, verify
from fsm_agent.testing import ScriptedModel

SAVED = Path(__file__).with_name("format-1")


def run_tests() -> str:
    return "3 passed"


@tool(approval=True)
def deploy(service: str) -> str:
    return f"{service} is live"


async def test_a_journal_of_format_1_replays_and_resumes(tmp_path):
    before = replay(SAVED / "paused.jsonl").result
    assert (before.stop_reason, before.iterations, before.usage.total_tokens) == ("paused", 7, 840)
    assert {"BackingOff", "Nudged", "Reprompting"} <= set(before.path)

    agent = Agent(ScriptedModel(["Shipped.", "Tagged."]), tools=[run_tests, deploy])
    journal = shutil.copy(SAVED / "paused.jsonl", tmp_path)
    result = await agent.resume(journal, approve=[before.pending[0].id])
    assert result.messages[: len(before.messages)] == before.messages
    said = [each.content for each in result.messages[len(before.messages) :]]
    assert said == ["api is live", "Shipped.", "Then tag it", "Tagged."]


def test_a_configuration_and_a_spec_of_format_1_run_and_verify():
    model = ScriptedModel(["Done"])
    agent = Agent.from_config(SAVED / "agent.yaml", model=model, tools=[run_tests, deploy])
    assert agent.run_sync("Go").text == "Done"
    assert model.requests[0].messages[0].content == "You ship services."
    assert verify(agent).ok
