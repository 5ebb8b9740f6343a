import dataclasses
from typing import TypedDict

import attrs
import pytest

from fsm_agent import Agent, Limits, Message, Usage
from fsm_agent.providers import ModelError
from fsm_agent.testing import ScriptedModel, call
from tests import needs
from tests.runtime.props import other_tasks, results, said


@attrs.frozen
class Frozen:
    count: int


@dataclasses.dataclass
class Plain:
    count: int


class Keyed(TypedDict):
    count: int


def modelled():
    return needs.module("pydantic").create_model("Modelled", count=int)


@pytest.mark.parametrize("make", [lambda: Frozen, lambda: Plain, lambda: Keyed, modelled])
async def test_an_invalid_answer_goes_back_with_the_reason(make):
    kind, model = (
        make(),
        ScriptedModel(["Three", '{"count": "many"}', '```json\n{"count": 3}\n```']),
    )
    result = await Agent(model, output=kind, system="S").run("Count")
    assert (result.output, result.iterations) == (kind(count=3), 3)
    assert '"count"' in said(model.requests[0])[0]
    assert "count" in said(model.requests[2])[-1]
    assert result.messages[0] == Message("system", "S")


async def test_invalid_answers_end_at_the_budget():
    agent = Agent(ScriptedModel(["No"], repeat=True), output=Plain, limits=Limits(iterations=4))
    result = await agent.run("Count")
    assert (result.stop_reason, result.output, result.text) == ("max_iterations", None, "")


async def test_a_childs_tokens_count_against_its_parent():
    child = Agent(ScriptedModel(["Found"], usage=Usage(100, 10)))
    model = ScriptedModel([call("ask", task="Look"), "Done"], usage=Usage(5, 1))
    result = await Agent(model, tools=[child.as_tool("ask", "Look things up.")]).run("Go")
    assert (results(result), result.usage) == (["Found"], Usage(110, 12))
    assert model.requests[0].tools[0].description == "Look things up."


async def test_parallel_children_share_what_is_left(bench):
    turn = lambda request: call("note", text=str(len(request.messages)))  # noqa: E731
    child = Agent(ScriptedModel([turn], repeat=True, usage=Usage(90, 10)), tools=bench.tools)
    model = ScriptedModel([[call("delegate", task=each) for each in "abc"]], usage=Usage(90, 10))
    result = await Agent(model, tools=[child.as_tool()], limits=Limits(tokens=1000)).run("Go")
    assert (result.stop_reason, result.usage.total_tokens) == ("token_budget_exceeded", 1000)
    assert all("token_budget_exceeded" in each for each in results(result))


async def test_no_child_starts_with_nothing_left():
    unused = ScriptedModel([])
    model = ScriptedModel([call("delegate", task="a")], usage=Usage(990, 10))
    await Agent(model, tools=[Agent(unused).as_tool()], limits=Limits(tokens=1000)).run("Go")
    assert unused.requests == []


@pytest.mark.parametrize("reason", ["cancelled", "max_duration_exceeded"])
async def test_a_parents_ending_reaches_its_child(bench, reason):
    child = bench.agent(call("hold"))
    limits = Limits(seconds=0 if reason == "cancelled" else 1)
    model = ScriptedModel([call("delegate", task="a")])
    run = Agent(model, tools=[child.as_tool()], limits=limits).start("Go")
    await bench.holding.wait()
    if reason == "cancelled":
        run.cancel()
    assert ((await run.result()).stop_reason, bench.interrupted, other_tasks()) == (
        reason,
        True,
        set(),
    )


async def test_nesting_is_bounded():
    def turn(request):
        last = request.messages[-1]
        return last.content if last.role == "tool" else call("delegate", task="deeper")

    model = ScriptedModel([turn], repeat=True)
    agent = Agent(model)
    for _ in range(10):
        agent = Agent(model, tools=[agent.as_tool()], max_concurrent_tools=1)
    assert "nest at most 4" in (await agent.run("Go")).text
    assert len(model.requests) == 10


async def test_a_child_that_does_not_finish_is_an_error_result(bench):
    turn, told = ModelError("No credit"), "No credit"
    model = ScriptedModel([call("delegate", task="a"), "Done"])
    result = await Agent(model, tools=[bench.agent(turn).as_tool()]).run("Go")
    assert (result.text, told in results(result)[0], bench.ran) == ("Done", True, [])


def at_least_ten(number):
    if int(number) < 10:
        raise ValueError(f"{number} is too small.")


@pytest.mark.parametrize(("output", "expected"), [(None, "12"), (int, 12)])
async def test_check_output_sends_an_answer_back(output, expected):
    model = ScriptedModel(["3", "12"])
    result = await Agent(model, output=output, check_output=at_least_ten).run("A number")
    assert (result.output, result.iterations) == (expected, 2)
    assert "not accepted: 3 is too small." in model.requests[1].messages[-1].content


@pytest.mark.parametrize("check", [lambda text: 1 / 0, lambda text: False])
async def test_a_check_that_fails_accepts_nothing(check):
    result = await Agent(ScriptedModel(["3"]), check_output=check).run("A number")
    assert (result.stop_reason, result.output, result.iterations) == ("error", None, 1)
    assert result.error.startswith("check_output failed")


@pytest.mark.parametrize("options", [{"output": int}, {"check_output": int}])
async def test_rejected_answers_climb_the_ladder(options):
    model = ScriptedModel([f"number {each}" for each in range(50)])
    result = await Agent(model, **options).run("A number")
    assert (result.stop_reason, result.iterations) == ("tool_loop_terminated", 6)
    assert "Reprompting" in result.path
