"""A store under `replay` and `runs`."""

import json

import pytest

from fsm_agent import Agent, replay
from fsm_agent.errors import InputError, StoreError
from fsm_agent.testing import ScriptedModel, call
from tests.cli.shell import shell
from tests.stores.shop import Shop


@pytest.fixture
async def filled(store):
    agent = Shop().agent(
        call("look_up", order=1), "A", call("look_up", order=2), "B", call("refund", order=3)
    )
    for name in ("ann", "ann", "bob"):
        await agent.run("Go", conversation=store.conversation(name))


async def test_replay_audits_every_run_of_a_store(filled, location, tmp_path):
    found = [(each.id, each.stop_reason) for each in replay(location)]
    assert found == [("ann#1", "completed"), ("ann#2", "completed"), ("bob#1", "paused")]
    rule = "rules: [{name: once, tool: look_up, at_most: 1}]"
    (config := tmp_path / "agent.yaml").write_text(rule)
    assert [len(each.violations) for each in replay(location, config=config)] == [0, 1, 0]


async def test_the_command_line_replays_and_lists_a_store(filled, location):
    assert "3 recordings: 5 turns" in shell("replay", location).stdout
    listed = map(json.loads, shell("runs", location, "--json").stdout.splitlines())
    assert [(x["id"], len(x["pending"])) for x in listed] == [("bob", 1), ("ann", 0)]


async def test_a_damaged_conversation_leaves_the_others_to_be_replayed(filled, location, sql):
    sql("DELETE FROM fsm_agent_parts WHERE run = 2")
    with pytest.warns(UserWarning, match="'ann', run 2: the conversation is damaged"):
        assert [each.id for each in replay(location)] == ["ann#1", "bob#1"]


def test_an_empty_store_is_no_clean_audit(store, location):
    with pytest.raises(StoreError, match="no conversations"):
        replay(location)


def test_listing_makes_no_store(tmp_path):
    done = shell("runs", tmp_path / "typo.db")
    assert (done.returncode, list(tmp_path.glob("typo*"))) == (2, [])


async def test_a_stored_run_is_played_to_todays_agent(filled, location):
    model = ScriptedModel.from_recording(location, run="ann#2")
    result = await Agent(model, tools=Shop().tools).run(model.prompt, history=model.history)
    assert (result.text, len(result.messages)) == ("B", 8)
    with pytest.raises(InputError, match=r"^the store: there are several runs.*'ann#1'"):
        ScriptedModel.from_recording(location)


def test_resume_says_that_it_takes_no_store(store, location):
    done = shell("resume", location)
    assert (done.returncode, "That is a store" in done.stderr) == (2, True)
