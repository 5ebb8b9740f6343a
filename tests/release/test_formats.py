"""Files that a release saved open in every later one. Never change or regenerate them."""

import json
import shutil
import sys

import pytest

from fsm_agent import Agent, replay, tool, verify
from fsm_agent.testing import ScriptedModel
from tests import needs
from tests.release import observations as observe
from tests.release.expectations import each, expected_of, narrowed
from tests.release.observations import SAVED
from tests.release.stored_names import stored_names


@pytest.fixture
def shop(monkeypatch):
    """The variable that the configurations name. Loading one adds its folder to the path."""
    monkeypatch.setattr(sys, "path", list(sys.path))
    for name, value in observe.KEY_VARIABLE.items():
        monkeypatch.setenv(name, value)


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


@each("configs/agent-*.yaml")
def test_every_key_of_a_configuration_keeps_its_meaning(path, tmp_path, shop):
    expected = expected_of(path)
    assert narrowed(observe.configured(path, tmp_path / "run.jsonl"), expected) == expected


def test_every_key_of_an_mcp_server_keeps_its_meaning(shop):
    needs.module("mcp")
    path = SAVED / "configs/mcp.yaml"
    assert observe.servers(path) == expected_of(path)


@each("histories/*.continued.json")
def test_a_run_goes_on_from_a_saved_history(path):
    expected = json.loads(path.read_bytes())
    assert narrowed(observe.continued(expected_of(path)["messages"]), expected) == expected


def test_what_is_stored_keeps_its_names_and_gains_only_optional_fields():
    released, now = json.loads((SAVED / "stored-names.json").read_bytes()), stored_names()
    assert [name for name in released if name not in now] == []
    required = [name for name in now if now[name] and not released.get(name)]
    # A new record may require what it likes: no saved file holds one.
    assert [name for name in required if name.rpartition(".")[0] in released] == []
