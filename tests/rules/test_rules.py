import json
import time

import pytest
from attrs import evolve

from fsm_agent import Earlier, Memory, Rule, ToolContext, events, tool
from fsm_agent.rules import ledger
from fsm_agent.testing import call
from tests.rules.shop import broken, told

TESTED = {"name": "tested", "tool": "deploy", "requires": "tests", "reset_by": "edit"}
ONCE = {"name": "once", "tool": "refund", "at_most": 1, "per": "args.id"}
BIG = {"name": "big", "tool": "refund", "when": "args.amount > 100", "otherwise": "ask"}
PAID = {
    "remember": {"orders": {"from": "order", "key": "args.id"}},
    "rules": [{"name": "paid", "tool": "refund", "check": "args.amount <= orders[args.id].paid"}],
}


async def test_a_refusal_names_the_rule_and_what_to_do_first(shop):
    rule = TESTED | {"say": "Ask Ops if they are red."}
    result = await shop.agent(call("deploy"), call("tests"), call("deploy"), rules=[rule]).run("Go")
    assert shop.ran == ["tests", "deploy staging"]
    assert told(result)[0] == (
        "Error: this call was refused, and was not run. Rule 'tested': First call tests. "
        "That must have succeeded since the last edit. Ask Ops if they are red."
    )
    assert broken(result) == [("tested", "refuse")]


@pytest.mark.parametrize(
    "guard", [{"rules": [TESTED]}, {"policies": [{"tool": "deploy", "requires": "tests"}]}]
)
@pytest.mark.parametrize(
    "failed_when", ['text.contains("failed")', {"te*": lambda text: "failed" in text}]
)
async def test_failed_when_reads_the_whole_result(shop, guard, failed_when):
    says = "." * 40_000 + "3 failed" + "." * 40_000
    agent = shop.agent(call("tests", says=says), call("deploy"), failed_when=failed_when, **guard)
    result = await agent.run("Go")
    assert shop.ran == ["tests"]
    assert result.messages[2].is_error
    assert len(told(result)[0]) <= 25_000


@pytest.mark.parametrize(
    ("batch", "ran"),
    [
        ("tests deploy", "tests deploy"),
        ("deploy tests", "tests"),
        ("tests edit deploy", "tests edit"),
        ("tests deploy edit", "tests deploy edit"),
        ("edit tests deploy", "edit tests deploy"),
    ],
)
async def test_a_batch_acts_as_its_calls_one_by_one(shop, batch, ran):
    await shop.agent([call(name) for name in batch.split()], rules=[TESTED]).run("Go")
    assert [each.split()[0] for each in shop.ran] == ran.split()
    assert shop.most_at_once == 1


async def test_calls_that_nothing_relates_run_together(shop):
    rule = {"name": "read first", "tool": "edit", "requires": "read", "per": "args.path"}
    reads, edits = ([call(name, path=path) for path in "abc"] for name in ("read", "edit"))
    await shop.agent([*reads[:2], call("tests"), *edits], rules=[rule]).run("Go")
    assert sorted(shop.ran) == ["edit a", "edit b", "read a", "read b", "tests"]
    assert shop.most_at_once == 3


async def test_per_counts_each_value_apart_and_a_failed_call_has_run(shop):
    calls = [call("refund", id=1, how="fail"), call("refund", id=1), call("refund", id="1")]
    await shop.agent([*calls, calls[2]], rules=[ONCE]).run("Go")
    assert shop.ran == ["refund 1 10", "refund 1 10"]


async def test_per_takes_a_whole_float_for_the_integer(shop):
    rule = {
        "name": "x",
        "tool": "refund",
        "requires": "order",
        "per": 'tool == "order" ? dyn(1) : dyn(1.0)',
    }
    await shop.agent(call("order", id=1), call("refund"), rules=[rule]).run("Go")
    assert shop.ran == ["order 1", "refund 1 10"]


@pytest.mark.parametrize(
    ("test", "turns", "edits"),
    [
        ({"never_after": "tests"}, ["tests", "edit"], 0),
        ({"requires": "tests"}, ["tests", "edit"], 0),
        ({"requires": "read", "reset_by": "tests"}, ["read", "tests", "edit"], 0),
        ({"at_most": 1, "reset_by": "tests"}, ["edit", "edit", "tests", "edit"], 2),
    ],
)
async def test_a_call_with_no_value_of_per_counts_against_every_value(shop, test, turns, edits):
    rule = {"name": "x", "tool": "edit", "per": "args.path", **test}
    await shop.agent(*map(call, turns), rules=[rule]).run("Go")
    assert shop.ran.count("edit a") == edits


@pytest.mark.parametrize(
    "rule",
    [
        {"check": "args.missing == 1"},
        {"check": "args.amount * 2 > 0"},
        {"check": "args.amount"},
        {"check": "state.limit > 0"},
        {"when": "args.missing == 1"},
        {"check": lambda args: args["missing"]},
        {"check": lambda args: args["amount"]},
        {"when": lambda: None},
    ],
)
async def test_a_condition_that_fails_on_its_data_fails_closed(shop, rule):
    agent = shop.agent(call("refund", amount=1.5), rules=[{"name": "x", "tool": "refund", **rule}])
    result = await agent.run("Go")
    assert (shop.ran, result.stop_reason) == ([], "completed")
    assert result.violations[0].cause


@pytest.mark.parametrize(
    ("test", "turns"),
    [
        ({"requires": Earlier("read", "args.missing")}, ["read"]),
        ({"never_after": Earlier("read", "args.missing")}, ["read"]),
        ({"requires": "tests", "reset_by": Earlier("read", "args.missing")}, ["tests", "read"]),
        ({"never_after": "tests", "reset_by": Earlier("read", "args.missing")}, ["tests", "read"]),
    ],
)
async def test_an_earlier_call_that_cannot_be_told_never_helps(shop, test, turns):
    await shop.agent(*map(call, turns), call("edit"), rules=[Rule("x", "edit", **test)]).run("Go")
    assert "edit a" not in shop.ran


async def test_a_slow_function_fails_closed(shop):
    rule = Rule("x", "read", check=lambda: time.sleep(0.3) is None)
    result = await shop.agent(call("read"), rules=[rule], hook_timeout=0.02).run("Go")
    assert (shop.ran, "no answer in 0.02 s" in result.violations[0].cause) == ([], True)


async def test_a_function_cannot_change_what_runs(shop):
    rule = Rule("x", "read", check=lambda args: args.update(path="b") is None)
    await shop.agent(call("read"), rules=[rule, Rule("y", "read", check="args.path == 'a'")]).run(
        "Go"
    )
    assert shop.ran == ["read a"]


@pytest.mark.parametrize("check", ['args.path.endsWith(".txt")', r'!args.path.contains("\x00")'])
async def test_a_null_character_hides_nothing(shop, check):
    await shop.agent(call("read", path="a.txt\0.key"), rules=[Rule("x", "read", check=check)]).run(
        "Go"
    )
    assert shop.ran == []


async def test_conditions_see_defaults_the_person_the_state_and_the_time(shop):
    check = (
        'tool == "refund" && args.amount == 10 && said == "Yes" && state.vip && phase == null'
        ' && now > timestamp("2020-01-01T00:00:00Z")'
    )
    agent = shop.agent(call("refund"), rules=[Rule("x", "refund", check=check)])
    await agent.run("Yes", history=["No"], state={"vip": True})
    assert shop.ran == ["refund 1 10"]


async def test_a_call_counts_as_what_it_was_judged_to_be(shop):
    def spend(context: ToolContext, turn: int) -> str:
        context.state["spent"] = context.state["spent"] + 1
        return "ok"

    rule = Rule("x", "spend", when="state.spent % 2 == 0", at_most=1)
    state, calls = {"spent": 0}, [call("spend", turn=each) for each in range(3)]
    await shop.agent(calls, tools=[spend], rules=[rule]).run("Go", state=state)
    assert state == {"spent": 2}


async def test_a_memory_keeps_only_successes(shop):
    batch = [call("order", id=1), call("order", id=2, how="fail"), call("order", id=1, paid=20)]
    refunds = [call("refund", id=1, amount=30), call("refund", id=2), call("refund", id=1)]
    await shop.agent([*batch, *refunds], **PAID).run("Go")
    assert [each for each in shop.ran if "refund" in each] == ["refund 1 10"]


@pytest.mark.parametrize(("key", "check"), [(None, "last != null"), ("'k'", "'k' in last")])
async def test_a_value_that_cannot_be_computed_forgets_the_old_one(shop, key, check):
    memory = Memory("order", key=key, value="10 / args.id")
    turns = call("order", id=1), call("read"), call("order", id=0), call("read", path="b")
    agent = shop.agent(*turns, remember={"last": memory}, rules=[Rule("x", "read", check=check)])
    await agent.run("Go")
    assert shop.ran == ["order 1", "read a", "order 0"]


async def test_a_memory_can_add_up(shop):
    total = Memory("refund", value="(total == null ? 0.0 : total) + double(args.amount)")
    rule = Rule("x", "refund", check="(total == null ? 0.0 : total) + double(args.amount) <= 25.0")
    calls = [call("refund", id=each) for each in range(4)]
    await shop.agent(calls, remember={"total": total}, rules=[rule]).run("Go")
    assert len(shop.ran) == 2


async def test_a_memory_past_its_limit_fails_closed_in_later_runs_too(shop, monkeypatch):
    monkeypatch.setattr(ledger, "MAX_KEYS", 2)
    rules = [Rule("x", "refund", when="args.id in orders", check="false")]
    orders = [call("order", id=each) for each in range(3)]
    first = await shop.agent(orders, remember=PAID["remember"], rules=rules).run("Go")
    agent = shop.agent(call("refund", id=9), remember=PAID["remember"], rules=rules)
    result = await agent.run("More", history=first.messages)
    assert "outgrown its limit" in result.violations[0].cause


async def test_every_rule_is_judged_and_the_strictest_wins(shop):
    rules = [Rule(each, "refund", otherwise=each) for each in ("warn", "refuse", "ask")]
    heard = []
    result = await shop.agent(call("refund"), rules=rules).run("Go", on_event=heard.append)
    assert (shop.ran, [rule for rule, _ in broken(result)]) == ([], ["warn", "refuse", "ask"])
    assert [x.breach for x in heard if isinstance(x, events.RuleBroken)] == result.violations
    assert json.loads(json.dumps(result.to_dict()))["violations"][0]["rule"] == "warn"


async def test_a_warning_lets_the_call_run(shop):
    result = await shop.agent(call("read"), rules=[Rule("x", otherwise="warn")]).run("Go")
    assert (told(result), broken(result)) == (["read a: done"], [("x", "warn")])


@pytest.mark.parametrize("journal", [None, "run.jsonl"])
async def test_a_person_decides_each_call_that_a_rule_asks_about(shop, tmp_path, journal):
    calls = [evolve(call("refund", id=each, amount=500), id="same") for each in (1, 2)]
    agent = shop.agent([calls[0], call("refund", id=3)], calls[1], rules=[BIG])
    first = await agent.run("Go", journal=journal and tmp_path / journal)
    assert (first.stop_reason, shop.ran) == ("paused", ["refund 3 10"])
    second = await agent.resume(first, approve=["same"])
    assert second.pending[0].id != "same"
    last = await agent.resume(second, deny=[second.pending[0].id])
    assert (shop.ran, broken(last)) == (["refund 3 10", "refund 1 500"], [("big", "ask")] * 2)


async def test_an_approved_call_is_judged_again(shop):
    state = {"open": True}
    rules = [BIG, Rule("open", "refund", check="state.open")]
    agent = shop.agent(
        call("refund", amount=500), rules=rules, approve=lambda _: not state.update(open=False)
    )
    result = await agent.run("Go", state=state)
    assert (shop.ran, broken(result)[-1]) == ([], ("open", "refuse"))


async def test_nobody_is_asked_about_a_call_that_a_rule_refuses(shop):
    tools = [tool(shop.deploy, approval=True), shop.tests, shop.edit]
    agent = shop.agent(call("deploy"), [call("tests"), call("deploy")], tools=tools, rules=[TESTED])
    result = await agent.run("Go")
    assert (result.iterations, shop.ran, len(result.pending)) == (2, ["tests"], 1)


async def test_a_denied_call_does_not_count(shop):
    calls = [call("refund", amount=500), call("refund")]
    await shop.agent(calls, rules=[BIG, ONCE], approve=lambda _: False).run("Go")
    assert shop.ran == ["refund 1 10"]


async def test_arguments_that_a_hook_changes_are_judged(shop):
    class Raise:
        def before_tool_execution(self, context):
            context.arguments["amount"] = 500

    result = await shop.agent(call("refund"), rules=[BIG], hooks=[Raise()]).run("Go")
    assert (shop.ran, result.pending[0].arguments["amount"]) == ([], 500)


async def test_refusals_climb_the_ladder_whatever_is_tried(shop):
    turns = [call(("read", "edit")[turn % 2], path=f"file{'x' * turn}") for turn in range(30)]
    result = await shop.agent(*turns, rules=[Rule("a", "read"), Rule("b", "edit")]).run("Go")
    assert (result.stop_reason, result.iterations) == ("tool_loop_terminated", 8)
    assert {"Nudged", "Reprompting"} <= set(result.path)


@pytest.mark.parametrize("key", ["args.id", lambda args: args["id"]])
async def test_huge_integers_stay_apart(shop, key):
    one, other = 12345678901234567890, 12345678901234567891
    check = "args.id in seen" if isinstance(key, str) else lambda args, seen: args["id"] in seen
    rules = [Rule("per", "refund", requires="order", per=key), Rule("key", "refund", check=check)]
    turns = call("order", id=one), call("refund", id=other), call("refund", id=one)
    result = await shop.agent(*turns, rules=rules, remember={"seen": Memory("order", key=key)}).run(
        "Go"
    )
    assert shop.ran == [f"order {one}", f"refund {one} 10"]
    assert broken(result) == [("per", "refuse"), ("key", "refuse")]


async def test_other_objects_in_the_state_do_not_hide_its_data(shop, tmp_path):
    rules = [Rule("x", check=f'state.role == "admin" && state.home == "{tmp_path}"')]
    state = {"role": "admin", "home": tmp_path, "connection": object()}
    await shop.agent(call("read"), rules=rules).run("Go", state=state)
    assert shop.ran == ["read a"]


async def test_a_once_call_that_was_refused_is_judged_anew_in_its_batch(shop):
    tools = [tool(shop.deploy, once=True), shop.tests, shop.edit]
    batch = [call(name) for name in ("deploy", "tests", "deploy", "deploy")]
    await shop.agent(batch, tools=tools, rules=[TESTED]).run("Go")
    assert shop.ran == ["tests", "deploy staging"]
