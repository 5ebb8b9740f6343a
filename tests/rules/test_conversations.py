"""What rules have seen lasts across histories, crashes and resumes, and binds sub-agents."""

import json
import shutil

import pytest

from fsm_agent import Agent, Limits, Rule, replay, tool
from fsm_agent.errors import ConfigError, InputError
from fsm_agent.testing import ScriptedModel, call
from tests.rules.shop import broken, told
from tests.rules.test_rules import BIG, ONCE, PAID, TESTED

SAVED = {
    "messages": lambda result: result.messages,
    "json": lambda result: json.loads(json.dumps(result.to_dict()))["messages"],
    "only the answer": lambda result: result.messages[-1:],
    "without the answer": lambda result: result.messages[:-1],
    "without our keys": lambda result: [
        {key: value for key, value in each.items() if key != "fsm_agent"}
        for each in result.to_dict()["messages"]
    ],
}


@pytest.mark.parametrize("saved", SAVED.values(), ids=SAVED)
async def test_counts_and_memories_last_across_a_history(shop, saved):
    book = {"remember": PAID["remember"], "rules": [*PAID["rules"], ONCE | {"at_most": 2}]}
    turns = call("refund"), call("order", id=1), call("refund", amount=1)
    result = await shop.agent(*turns, **book).run("Go")
    for amount in (2, 3):
        agent = shop.agent(call("refund", amount=amount), **book)
        result = await agent.run("Again", history=saved(result))
    assert shop.ran == ["order 1", "refund 1 1", "refund 1 2"]
    assert sum(each.ledger is not None for each in result.messages) <= 3


async def test_a_rule_of_one_run_starts_again(shop):
    rules = [ONCE | {"scope": "run"}]
    first = await shop.agent(call("refund"), call("refund", amount=1), rules=rules).run("Go")
    await shop.agent(call("refund", amount=2), rules=rules).run("Again", history=first.messages)
    assert shop.ran == ["refund 1 10", "refund 1 2"]


@pytest.mark.parametrize("between", [[], [TESTED], [ONCE | {"per": "args.amount"}]])
async def test_calls_made_under_other_rules_count_too(shop, between):
    rules = [ONCE | {"at_most": 2}]
    result = await shop.agent(call("refund", amount=1), rules=rules).run("Go")
    for amount, each in ((2, between), (3, rules)):
        agent = shop.agent(call("refund", amount=amount), rules=each)
        result = await agent.run("Again", history=result.messages)
    assert shop.ran == ["refund 1 1", "refund 1 2"]


@pytest.mark.parametrize("damage", [{"counts": 3}, {"counts": "wrong length"}])
async def test_a_damaged_ledger_is_an_error(shop, damage):
    agent = shop.agent(call("refund"), rules=[ONCE])
    messages = (await agent.run("Go")).to_dict()["messages"]
    ledger = messages[-1]["fsm_agent"]["ledger"]
    ledger["counts"] = 3 if damage["counts"] == 3 else {key: {"": []} for key in ledger["counts"]}
    with pytest.raises(
        InputError, match=r"history, message [34]: what the rules have seen is damaged"
    ):
        await agent.run("Again", history=messages)


async def test_a_call_that_a_cancel_cut_short_has_run(shop):
    run = shop.agent(call("refund", how="hang"), rules=[ONCE]).start("Go")
    await shop.holding.wait()
    run.cancel()
    history = (await run.result()).messages
    await shop.agent(call("refund"), rules=[ONCE]).run("Again", history=history)
    assert shop.ran == ["refund 1 10"]


async def crashed(shop, agent, folder):
    """A copy of the journal as it stands while a tool hangs."""
    run = agent.start("Go", journal=folder / "live.jsonl")
    await shop.holding.wait()
    shutil.copy(folder / "live.jsonl", folder / "crashed.jsonl")
    run.cancel()
    await run.result()
    return folder / "crashed.jsonl"


@pytest.mark.parametrize("idempotent", [False, True])
async def test_a_call_that_a_crash_cut_short_has_run(shop, tmp_path, idempotent):
    book = {"rules": [ONCE], "tools": [tool(shop.refund, idempotent=idempotent)]}
    journal = await crashed(shop, shop.agent(call("refund", how="hang"), **book), tmp_path)
    result = await shop.agent(call("refund"), **book).resume(journal)
    assert (shop.ran, "interrupted by a crash" in told(result)[0]) == (["refund 1 10"], True)
    assert replay(journal).result.violations == result.violations


async def test_a_resume_keeps_the_journals_rules_and_adds_the_agents(shop, tmp_path):
    journal, turns = tmp_path / "run.jsonl", (call("edit"), call("refund", amount=500))
    paused = await shop.agent(*turns, rules=[BIG, ONCE]).run("Go", journal=journal)
    rules = [Rule("new", "deploy", never_after="edit")]
    agent = shop.agent([call("refund"), call("deploy")], rules=rules)
    result = await agent.resume(journal, approve=[paused.pending[0].id])
    assert shop.ran == ["edit a", "refund 1 500"]
    assert {*broken(result)} == {("big", "ask"), ("once", "refuse"), ("new", "refuse")}


async def test_rules_that_a_resume_adds_judge_the_open_calls(shop):
    tools = [tool(shop.deploy, approval=True), shop.tests, shop.edit]
    paused = await shop.agent(call("deploy"), tools=tools).run("Go")
    await shop.agent(tools=tools, rules=[TESTED]).resume(paused, approve=[paused.pending[0].id])
    assert shop.ran == []


async def test_resume_and_replay_run_no_function_for_what_is_on_record(shop, tmp_path):
    judged, journal = [], tmp_path / "run.jsonl"
    rules = [BIG, Rule("x", "read", check=lambda args: judged.append(args["path"]) is None)]
    paused = await shop.agent(call("read"), call("refund", amount=500), rules=rules).run(
        "Go", journal=journal
    )
    with pytest.raises(ConfigError, match="the check of the rule 'x' is Python code"):
        await shop.agent().resume(journal)
    await shop.agent(call("read", path="b"), rules=rules).resume(
        journal, deny=[paused.pending[0].id]
    )
    assert (replay(journal).stop_reason, judged) == ("completed", ["a", "b"])


async def test_a_key_in_a_memory_stays_out_of_the_journal(shop, tmp_path, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", key := "sk-0123456789abcdef")
    remember = {"seen": {"from": "read", "key": "args.path", "value": "{args.path: state}"}}
    agent = shop.agent(call("read", path=key), remember=remember)
    first = await agent.run("Go", journal=tmp_path / "a.jsonl", state=key)
    await agent.run("Go", journal=tmp_path / "b.jsonl", history=first.messages)
    assert [key in path.read_text() for path in tmp_path.iterdir()] == [False, False]


def child(shop, *turns, name="delegate", **arguments):
    model = ScriptedModel([*turns, "Child done."], repeat=True)
    return Agent(model, **{"tools": shop.tools, **arguments}).as_tool(name)


def delegate(name="delegate"):
    return call(name, task="Yes, do it")


async def test_a_parents_rules_bind_and_count_the_calls_below_it(shop, tmp_path):
    below = child(shop, [call("deploy"), call("tests"), call("refund"), call("refund", amount=1)])
    middle = child(shop, delegate(), tools=[below], name="middle")
    turns = [delegate("middle"), call("refund", amount=2), call("deploy", target="eu")]
    agent = shop.agent(turns, tools=[middle, shop.refund, shop.deploy], rules=[TESTED, ONCE])
    result = await agent.run("Go", journal=tmp_path / "run.jsonl")
    assert sorted(shop.ran) == ["deploy eu", "refund 1 10", "tests"]
    assert sorted(rule for rule, _ in broken(result)) == ["once", "once", "tested"]
    assert (
        replay(tmp_path / "run.jsonl").result.to_dict()["messages"] == result.to_dict()["messages"]
    )


async def test_sub_agents_side_by_side_cannot_both_use_the_last_call(shop):
    tools = [child(shop, call("refund"), name=name) for name in "ab"]
    await shop.agent([delegate("a"), delegate("b")], tools=tools, rules=[ONCE]).run("Go")
    assert shop.ran == ["refund 1 10"]


async def test_a_task_is_not_what_a_person_said(shop):
    rules = [Rule("agreed", "refund", check='said.contains("Yes")')]
    for own, parents in ((rules, []), ([], rules)):
        tools = [child(shop, call("refund"), rules=own)]
        await shop.agent(delegate(), tools=tools, rules=parents).run("No")
    assert shop.ran == []


@pytest.mark.parametrize(("approve", "ran"), [(None, 0), (lambda _: "no", 0), (lambda _: True, 1)])
async def test_only_the_parents_approver_answers_the_parents_rule(shop, approve, ran):
    tools = [child(shop, call("refund", amount=500), approve=lambda _: True)]
    result = await shop.agent(delegate(), tools=tools, rules=[BIG], approve=approve).run("Go")
    assert (len(shop.ran), broken(result)) == (ran, [("big", "ask")])


async def test_a_sub_agents_call_counts_though_the_sub_agent_ends_first(shop):
    tools = [child(shop, call("refund", how="hang"), limits=Limits(seconds=0.1)), shop.refund]
    await shop.agent(delegate(), call("refund"), tools=tools, rules=[ONCE]).run("Go")
    assert shop.ran == ["refund 1 10"]


async def test_a_sub_agents_call_counts_after_a_crash(shop, tmp_path):
    book = {"tools": [child(shop, call("refund", how="hang")), shop.refund], "rules": [ONCE]}
    journal = await crashed(shop, shop.agent(delegate(), **book), tmp_path)
    await shop.agent(call("refund"), **book).resume(journal)
    assert shop.ran == ["refund 1 10"]


@pytest.mark.parametrize(
    "between", [{"rules": [ONCE]}, {"failed_when": "false"}, {"rules": [TESTED]}]
)
async def test_a_sub_agents_call_outlasts_other_agents_and_a_cut(shop, between):
    book = {"tools": [child(shop, call("refund")), *shop.tools], "rules": [ONCE]}
    first = last = await shop.agent(delegate(), **book).run("Go")
    for _ in range(3):
        last = await shop.agent(**between).run("Thanks", history=last.messages)
    for history in (last.messages, last.messages[: len(first.messages)]):
        await shop.agent(call("refund"), **book).run("Again", history=history)
    assert shop.ran == ["refund 1 10"]


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ({"rules": [TESTED]}, {"rules": [TESTED], "failed_when": 'text.contains("failed")'}),
        (
            {"rules": [TESTED | {"requires": {"tool": "tests", "when": lambda text: "3" in text}}]},
            {
                "rules": [
                    TESTED | {"requires": {"tool": "tests", "when": lambda text: "ok" in text}}
                ]
            },
        ),
    ],
)
async def test_an_edit_of_what_counts_as_success_applies_to_the_history(shop, before, after):
    first = await shop.agent(call("tests", says="3 failed"), **before).run("Go")
    await shop.agent(call("deploy"), **after).run("Ship", history=first.messages)
    assert shop.ran == ["tests"]


@pytest.mark.parametrize("padding", range(140, 200, 20))
async def test_a_key_in_a_long_cause_is_blanked(shop, monkeypatch, padding):
    monkeypatch.setenv("OPENAI_API_KEY", key := "sk-" + "0123456789" * 6)

    def check():
        raise ValueError("." * padding + key + "." * 500)

    result = await shop.agent(call("read"), rules=[Rule("x", check=check)]).run("Go")
    assert key[:8] not in result.violations[0].cause


async def test_a_result_with_memories_is_the_same_once_it_is_stored(shop):
    result = await shop.agent(call("order", id=1), **PAID).run("Go")
    assert json.loads(json.dumps(result.to_dict())) == result.to_dict()
