import json

import pytest

from fsm_agent import Agent, Limits, LoopDetection, Move, Phase, Usage, events, replay
from fsm_agent.errors import ConfigError
from fsm_agent.testing import ScriptedModel, call
from tests.rules.shop import broken, told
from tests.rules.test_conversations import SAVED, child, crashed, delegate

PHASES = {
    "build": {
        "instructions": "Build it.",
        "tools": ["edit", "te*"],
        "next": [{"after": "tests", "to": "ship"}],
    },
    "ship": {
        "tools": ["edit", "deploy"],
        "next": [
            {"after": "edit", "after_failure": "edit", "to": "build"},
            {"after": "deploy", "when": 'args.target == "live"', "to": "$finish"},
        ],
    },
}


def moves(heard):
    return [(each.source, each.target) for each in heard if isinstance(each, events.PhaseChanged)]


async def test_each_request_has_its_phases_tools_and_instructions(shop):
    result = await shop.agent(call("tests"), phases=PHASES, system="Be brief.").run("Go")
    first, second = shop.model.requests
    assert [[x.name for x in each.tools] for each in (first, second)] == [
        ["edit", "tests"],
        ["edit", "deploy"],
    ]
    assert [x.name for x in first.all_tools] == ["edit", "tests", "deploy"]
    assert first.messages[0].content == "Be brief.\n\nBuild it."
    assert second.messages[0].content == result.messages[0].content == "Be brief."
    assert result.phase == result.to_dict()["phase"] == "ship"


async def test_a_tool_that_is_not_on_offer_is_refused_with_the_way_on(shop):
    result = await shop.agent([call("deploy"), call("deplay")], phases=PHASES).run("Go")
    assert (shop.ran, broken(result)) == ([], [("phase", "refuse")])
    assert "Rule 'phase'" in told(result)[0]
    assert "To go on to ship, call tests." in told(result)[0]
    assert "Choose from: edit, tests" in told(result)[1]


async def test_a_batch_moves_through_the_phases_call_by_call(shop, tmp_path):
    names, heard = ["edit", "tests", "deploy", "edit", "deploy", "tests"], []
    batch = [*map(call, names), call("deploy", target="live"), call("edit")]
    agent = shop.agent(batch, phases=PHASES)
    result = await agent.run("Go", on_event=heard.append, journal=tmp_path / "run.jsonl")
    assert shop.ran == ["edit a", "tests", "deploy staging", "edit a", "tests", "deploy live"]
    assert (result.stop_reason, result.text, result.phase) == (
        "completed",
        "deploy live: done",
        "ship",
    )
    assert moves(heard) == [
        ("build", "ship"),
        ("ship", "build"),
        ("build", "ship"),
        ("ship", "$finish"),
    ]
    assert len(told(result)) == len(batch)
    assert replay(tmp_path / "run.jsonl").result.phase == "ship"


@pytest.mark.parametrize("saved", SAVED.values(), ids=SAVED)
async def test_the_phase_lasts_until_a_finish(shop, saved):
    first = await shop.agent(call("tests"), phases=PHASES).run("Go")
    agent = shop.agent(call("deploy", target="live"), phases=PHASES)
    second = await agent.run("Ship", history=saved(first))
    third = await shop.agent(phases=PHASES).run("Again", history=SAVED["json"](second))
    assert (second.text, third.phase) == ("deploy live: done", "build")


async def test_a_move_that_cannot_be_told_leaves_no_phase(shop):
    unsure = [Move(after="read", when="args.missing", to="b"), Move(after="read", to="b")]
    result = await shop.agent(call("read"), phases={"a": Phase(next=unsure), "b": Phase()}).run(
        "Go"
    )
    assert result.phase == "a"


async def test_a_move_sees_what_its_call_left_in_a_memory(shop):
    phases = {"a": Phase(next=[Move(after="order", when="size(orders) == 2", to="$finish")])}
    orders = [call("order", id=each) for each in range(3)]
    agent = shop.agent(
        orders, phases=phases, remember={"orders": {"from": "order", "key": "args.id"}}
    )
    assert json.loads((await agent.run("Go")).text)["id"] == 1


async def test_a_call_whose_outcome_is_lost_has_failed(shop, tmp_path):
    agent = shop.agent(call("tests"), call("edit", how="hang"), phases=PHASES)
    journal = await crashed(shop, agent, tmp_path)
    resumed = await shop.agent(call("deploy"), phases=PHASES).resume(journal)
    cancelled = replay(tmp_path / "live.jsonl").result.messages
    later = await shop.agent(call("deploy"), phases=PHASES).run("Go on", history=cancelled)
    assert (resumed.phase, later.phase, shop.ran) == ("build", "build", ["tests", "edit a"])


async def test_a_run_keeps_its_phases(shop, tmp_path):
    journal = await crashed(shop, shop.agent(call("edit", how="hang"), phases=PHASES), tmp_path)
    with pytest.raises(ConfigError, match="keeps its phases"):
        await shop.agent(phases={"anything": {}}).resume(journal)
    result = await shop.agent(call("deploy")).resume(journal)
    assert broken(result) == [("phase", "refuse")]


async def test_an_answer_is_sent_back_and_climbs_the_ladder(shop):
    heard, phases = [], PHASES | {"build": PHASES["build"] | {"may_finish": False}}
    result = await shop.agent(phases=phases).run("Go", on_event=heard.append)
    assert (result.stop_reason, result.iterations, result.text) == ("tool_loop_terminated", 6, "")
    rungs = [each.rung for each in heard if isinstance(each, events.LoopDetected)]
    assert rungs == ["nudge", "nudge", "reprompt", "stop"]
    assert "To go on to ship, call tests." in shop.model.requests[1].messages[-1].content
    assert "the run will be ended" in shop.model.requests[-1].messages[-1].content

    result = await shop.agent("Done?", call("tests"), phases=phases).run("Go")
    assert (result.text, [each.must_call for each in shop.model.requests]) == (
        "Done.",
        [True, True, False],
    )

    agent = shop.agent(phases=phases, loop_detection=LoopDetection(enabled=False))
    assert (await agent.run("Go", limits=Limits(iterations=9))).stop_reason == "max_iterations"


@pytest.mark.parametrize(
    ("limits", "reason"),
    [({"iterations": 2}, "max_iterations"), ({"tokens": 40}, "token_budget_exceeded")],
)
async def test_each_stay_has_its_own_budgets(shop, limits, reason):
    phases = {"a": Phase(limits=limits, when_spent="b"), "b": Phase(limits=limits)}
    turns = [call("read", path=str(each)) for each in range(9)]
    agent = Agent(ScriptedModel(turns, usage=Usage(10, 10)), tools=shop.tools, phases=phases)
    result = await agent.run("Go")
    assert (result.stop_reason, result.iterations, result.phase) == (reason, 4, "b")


async def test_the_runs_own_budgets_always_hold(shop):
    phases = {"a": Phase(limits={"iterations": 1}, when_spent="a")}
    agent = shop.agent(*(call("read", path=str(each)) for each in range(9)), phases=phases)
    assert (await agent.run("Go", limits=Limits(iterations=3))).iterations == 3


async def test_a_choice_hands_over_to_another_model(shop):
    triage = ScriptedModel([call("go_to_triage"), call("go_to_billing")])
    billing = ScriptedModel([call("refund"), "Refunded."])
    phases = {
        "triage": Phase(model=triage, tools=[], next=[Move(choice="About money.", to="billing")]),
        "billing": Phase(
            model=billing, tools="refund", next=[Move(choice="Not money.", to="triage")]
        ),
    }
    result = await Agent(tools=shop.tools, phases=phases, failed_when="result.error").run("Go")
    assert [(x.name, x.description) for x in triage.requests[0].tools] == [
        ("go_to_billing", "About money.")
    ]
    assert (result.text, result.phase, broken(result)) == (
        "Refunded.",
        "billing",
        [("phase", "refuse")],
    )


async def test_a_sub_agent_cannot_use_the_parents_tools_or_choices_early(shop):
    own = {"a": {"next": [{"choice": "Go.", "to": "build"}]}, "build": {}}
    below = child(shop, call("go_to_build"), call("edit"), call("read"), phases=own)
    phases = own | {"a": own["a"] | {"tools": ["delegate"]}}
    result = await shop.agent(delegate(), tools=[below, shop.edit], phases=phases).run("Go")
    assert (shop.ran, result.phase) == (["read a"], "a")


async def test_choices_may_lead_to_phases_in_any_script(shop):
    phases = {
        "计划": {"next": [{"choice": "Go.", "to": to} for to in ("计划", "执行")]},
        "执行": {},
    }
    agent = shop.agent(lambda request: call(request.tools[-1].name), phases=phases)
    assert (await agent.run("Go")).phase == "执行"


async def test_a_sub_agent_is_bound_to_the_phases_that_list_its_tools(shop):
    below = child(shop, [call("deploy"), call("read"), call("tests"), call("deploy", target="eu")])
    phases = PHASES | {"build": PHASES["build"] | {"tools": ["tests", "delegate"]}}
    result = await shop.agent(delegate(), tools=[below], phases=phases).run("Go")
    assert (shop.ran, result.phase) == (["read a", "tests", "deploy eu"], "ship")


async def test_a_call_in_a_phase_without_tools_is_answered_with_the_results(shop):
    phases = {"work": {"next": [{"after": "tests", "to": "answer"}]}, "answer": {"tools": []}}
    text = '<tool_call>{"name": "tests", "arguments": {}}</tool_call>'
    result = await shop.agent(call("tests"), text, phases=phases).run("Go")
    correction = shop.model.requests[-1].messages[-1].content
    assert (result.text, shop.ran) == ("Done.", ["tests"])
    assert "No tool is on offer" in correction
    assert "tests: 12 passed" in correction
