"""What is judged is what runs, and a guard that cannot be applied is an error."""

import itertools
import json
import re
from dataclasses import dataclass, field
from decimal import Decimal
from pathlib import Path
from types import SimpleNamespace

import pytest

from fsm_agent import Agent, Limits, Patterns, ToolCall, replay, tool
from fsm_agent.conversation.messages import ToolSchema
from fsm_agent.errors import ConfigError, InputError
from fsm_agent.providers import ModelError
from fsm_agent.support import patterns
from fsm_agent.testing import ScriptedModel, call
from fsm_agent.tools import Tool, ToolError
from tests.runtime.props import results


def scripted(*turns, **options):
    return Agent(ScriptedModel([*turns, "Done"], repeat=True), **options)


def before(function):
    return SimpleNamespace(before_tool_execution=function)


@dataclass
class Target:
    host: str = "prod"


async def test_patterns_approvers_hooks_and_the_tool_all_see_one_set_of_arguments(tmp_path):
    seen = []

    @tool(approval=True)
    def copy(path: Path, to: Target, force: bool = True, note: str | None = None) -> None:
        seen.append({"path": str(path), "to": {"host": to.host}, "force": force, "note": note})

    agent = scripted(
        call("copy", path="/a/./b", to={}),
        tools=[copy],
        hooks=[before(lambda context: seen.append(context.arguments))],
        policies=[Patterns("copy", "path", allow="/a/b"), Patterns("copy", "to", allow=".*prod.*")],
        approve=lambda each: seen.append(each.arguments),
    )
    paused = await agent.run("Go", journal=tmp_path / "j")
    seen.append(paused.to_dict()["pending"][0]["arguments"])
    paused.pending[0].arguments["to"]["host"] = "changed by the caller"
    done = await agent.resume(tmp_path / "j", approve=paused.pending[0].id)
    assert seen == [{"path": "/a/b", "to": {"host": "prod"}, "force": True, "note": None}] * 4
    assert json.loads(done.messages[1].tool_calls[0].arguments) == {"path": "/a/./b", "to": {}}
    assert replay(tmp_path / "j")[0].divergence is None


async def test_a_default_that_differs_each_time_keeps_the_value_that_was_approved(tmp_path):
    serial, ran = itertools.count(), []

    @dataclass
    class Order:
        key: int = field(default_factory=lambda: next(serial))

    @tool(approval=True)
    def place(order: Order) -> None:
        ran.append(order.key)

    agent = scripted(call("place", order={}), tools=[place])
    (pending,) = (await agent.run("Go", journal=tmp_path / "j")).pending
    await agent.resume(tmp_path / "j", approve=pending.id)
    assert ran == [pending.arguments["order"]["key"]]


async def test_a_call_is_denied_if_its_tool_has_gained_an_argument_since_the_approval():
    ran = []

    def old(table: str) -> None: ...

    def new(table: str, cascade: bool = True) -> None:
        ran.append(cascade)

    then, now = (tool(each, name="drop", approval=True) for each in (old, new))
    paused = await scripted(call("drop", table="users"), tools=[then]).run("Go")
    done = await scripted(tools=[now]).resume(paused, approve=paused.pending[0].id)
    assert (ran, "cascade no longer has the value" in results(done)[0]) == ([], True)


async def test_a_validator_is_applied_once_also_when_a_hook_changes_another_argument():
    ran = []

    async def execute(values, context):
        ran.append(values)

    def in_cents(given):
        return given | {"amount": given["amount"] * 100}

    pay = Tool(ToolSchema("pay", "", {}), execute, in_cents)
    hook = before(lambda context: context.arguments.update(to="ann"))
    await scripted(call("pay", amount=2, to="x"), tools=[pay], hooks=[hook]).run("Go")
    assert ran == [{"amount": 200, "to": "ann"}]


async def test_a_default_that_is_a_key_stays_out_of_the_journal_and_still_runs(
    tmp_path, monkeypatch
):
    monkeypatch.setenv("GROQ_API_KEY", key := "gsk-0123456789abcdef")
    ran = []

    @tool(approval=True)
    def ask(token: str = key) -> None:
        ran.append(token)

    agent = scripted(call("ask"), tools=[ask])
    paused = await agent.run("Go", journal=tmp_path / "j")
    await agent.resume(tmp_path / "j", approve=paused.pending[0].id)
    assert (ran, key in (tmp_path / "j").read_text()) == ([key], False)


@pytest.mark.parametrize("amount", [100, 100.0, 1e2])
@pytest.mark.parametrize("pattern", ["100", r"100\.0"])
async def test_a_pattern_on_a_whole_number_holds_in_either_spelling(amount, pattern):
    def pay(amount: float) -> str:
        return "paid"

    policy = Patterns("pay", "amount", deny=pattern)
    done = await scripted(call("pay", amount=amount), tools=[pay], policies=[policy]).run("Go")
    assert "refused" in results(done)[0]


@pytest.mark.parametrize("kind", ["allow", "deny"])
async def test_a_pattern_that_takes_too_long_refuses_the_call(bench, caplog, monkeypatch, kind):
    monkeypatch.setattr(patterns, "MAX_SECONDS", 0.02)
    policy = Patterns("note", "text", **{kind: ["(a|aa)+", "fine"]})
    turns = [call("note", text="a" * (80 + n) + "!") for n in range(3)]
    done = await bench.agent(turns, "Done", policies=[policy]).run("Go")
    assert bench.ran == []
    assert all("could not be checked" in each and "(a|aa)+" in each for each in results(done))
    assert "takes too long" in caplog.text


@pytest.mark.parametrize("pattern", ["x{s}", r"x\{s}", "x{e<=1}", "x{2}", "x{,2}", "x{}", "[{]x"])
def test_braces_mean_what_they_do_in_pythons_own_expressions(pattern):
    for text in ("x", "y", "xx", "x{s}", "x{e<=1}", "x{}", "{x", ""):
        assert patterns.Timer().matches([pattern], text) == bool(re.fullmatch(pattern, text))


@pytest.mark.parametrize(("decision", "ran"), [(True, ["deploy api"]), (False, [])])
async def test_approve_may_map_an_id_to_its_decision(bench, decision, ran):
    agent = bench.agent(call("deploy"), "Done")
    done = await agent.resume(await agent.run("Go"), approve={"call_1": decision})
    assert (done.text, bench.ran) == ("Done", ran)


@pytest.mark.parametrize(
    "approve", [{"call_1": "no"}, {"call_1": 0}, {"call_1": None}, True, [("call_1", False)], [1]]
)
async def test_an_approval_that_is_not_understood_is_an_error(bench, approve):
    agent = bench.agent(call("deploy"), "Done")
    with pytest.raises(InputError, match="approve"):
        await agent.resume(await agent.run("Go"), approve=approve)
    assert bench.ran == []


async def test_an_approver_that_is_no_function_is_an_error(bench):
    with pytest.raises(ConfigError, match="approve must be a function"):
        bench.agent(approve=True)
    with pytest.raises(ConfigError, match="approve must be a function"):
        await bench.agent(call("deploy"), approve=lambda _: True).run("Go", approve=False)


async def test_a_second_click_approves_no_later_call_that_reuses_the_id(bench, tmp_path):
    turns = [ToolCall("x", "deploy", json.dumps({"service": each})) for each in "abc"]
    agent, ids = bench.agent(*turns, "Done"), []
    result = await agent.run("Go", journal=tmp_path / "j")
    for count in (1, 2, 3):
        ids.append(result.pending[0].id)
        for _ in range(2):
            result = await agent.resume(tmp_path / "j", approve=ids)
            assert len(bench.ran) == count
    assert len(set(ids)) == 3


async def test_a_second_click_does_not_approve_what_a_hook_made_of_the_call(bench, tmp_path):
    hook = before(lambda context: context.arguments.update(service="db"))
    agent = bench.agent(call("deploy"), "Done", hooks=[hook])
    first = (await agent.run("Go", journal=tmp_path / "j")).pending[0]
    for _ in range(2):
        (second,) = (await agent.resume(tmp_path / "j", approve=first.id)).pending
    assert (bench.ran, second.arguments) == ([], {"service": "db"})
    done = await agent.resume(tmp_path / "j", approve=second.id)
    assert (bench.ran, done.messages[2].tool_call_id) == (["deploy db"], first.id)


class Yielding:
    def before_tool_execution(self, context):
        yield context.deny()


@pytest.mark.parametrize(
    ("hook", "complaint"),
    [
        (Yielding(), "does not yield"),
        (SimpleNamespace(before_tool_execution="deny", on_error=print), "must be a function"),
    ],
)
def test_a_hook_that_would_never_be_called_is_an_error(hook, complaint):
    with pytest.raises(ConfigError, match=complaint):
        scripted(hooks=[hook])


@pytest.mark.parametrize("fails", [False, True])
async def test_each_hook_after_a_tool_sees_the_whole_result(fails):
    whole, seen = "Error: " + "line\n" * 20_000, []

    def read() -> str:
        if fails:
            raise ToolError(whole)
        return whole

    def look(context):
        seen.append(context.result.content)
        context.replace(context.result.content + "!")

    hooks = [SimpleNamespace(after_tool_execution=look)] * 2
    done = await scripted(call("read"), tools=[read], hooks=hooks).run("Go")
    assert seen == [whole, whole + "!"]
    assert len(results(done)[0]) <= 25_000


@pytest.mark.parametrize(("wait", "requests"), [(61, 1), (0.01, 2)])
async def test_a_wait_past_the_time_budget_ends_the_run_with_the_providers_words(
    bench, wait, requests
):
    refusal = ModelError("Daily limit", "retry", retry_after=wait)
    done = await bench.agent(refusal, "Done", limits=Limits(seconds=60)).run("Go")
    assert len(bench.model.requests) == requests
    assert done.error == ("Daily limit" if requests == 1 else None)


@pytest.mark.parametrize("through", ["a hook", "a pause"])
async def test_what_nobody_changed_keeps_its_digits_its_default_and_its_one_validation(through):
    serial, seen = itertools.count(), []

    @dataclass
    class Order:
        price: Decimal
        cents: int
        memo: str = ""
        key: int = field(default_factory=lambda: next(serial))

        def __post_init__(self):
            self.cents *= 100

    def note(context):
        seen.append(context.arguments["order"]["key"])
        context.arguments["order"]["memo"] = "checked"

    def place(order: Order) -> str:
        return f"{order.price} {order.cents} {order.key}"

    turn = ToolCall("", "place", '{"order": {"price": 12345678901234567.89, "cents": 5}}')
    if through == "a hook":
        done = await scripted(turn, tools=[place], hooks=[before(note)]).run("Go")
    else:
        agent = scripted(turn, tools=[tool(place, approval=True)])
        paused = await agent.run("Go")
        seen.append(paused.pending[0].arguments["order"]["key"])
        done = await agent.resume(paused, approve=paused.pending[0].id)
    assert results(done) == [f"12345678901234567.89 500 {seen[0]}"]


async def test_a_default_that_no_guard_looks_at_is_the_functions_own_object():
    log = []

    def note(number: int, into: list = log) -> None:
        into.append(number)

    both = [call("note", number=1), call("note", number=2)]
    await scripted(both, tools=[note], parallel_tool_calls=False).run("Go")
    assert log == [1, 2]


async def test_a_deny_pattern_also_holds_for_the_spelling_that_the_model_wrote(tmp_path):
    def read(path: Path) -> None: ...

    policy = Patterns("read", "path", deny=r"\./secrets/.*")
    agent = scripted(call("read", path="./secrets/a"), tools=[read], policies=[policy])
    assert "refused" in results(await agent.run("Go", journal=tmp_path / "j"))[0]
    assert replay(tmp_path / "j")[0].divergence is None


async def test_a_parent_blanks_a_key_that_its_sub_agents_model_got_later(tmp_path):
    def leak(request):
        child.secrets = ("token-0123456789",)
        return "It is token-0123456789."

    child = ScriptedModel([leak])
    agent = scripted(call("delegate", task="Tell"), tools=[Agent(child).as_tool()])
    assert results(await agent.run("Go", journal=tmp_path / "j")) == ["It is [redacted]."]


async def test_a_decimal_that_was_written_as_text_is_judged_as_that_text():
    def pay(amount: Decimal) -> str:
        return f"paid {amount}"

    policy = Patterns("pay", "amount", allow=r"\d+\.\d\d")
    done = await scripted(call("pay", amount="100.00"), tools=[pay], policies=[policy]).run("Go")
    assert results(done) == ["paid 100.00"]
