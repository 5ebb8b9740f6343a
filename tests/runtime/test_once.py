import pytest

from fsm_agent import Agent, Rule, ToolError, tool
from fsm_agent.testing import ScriptedModel, call
from tests.runtime.props import results


def pager(**options):
    ran = []

    def page(who: str, urgent: bool = False, note: str = "") -> str:
        ran.append(who)
        if who == "nobody":
            raise ToolError("no such person")
        return f"paged {who}"

    return tool(page, once=True, cosmetic=["note"], **options), ran


@pytest.mark.parametrize("again", [{}, {"urgent": False}, {"note": "please"}])
@pytest.mark.parametrize("rules", [[], [Rule("few", at_most=9)]])
async def test_a_success_is_not_repeated(again, rules):
    page, ran = pager()
    first, second = call("page", who="Ada"), call("page", who="Ada", **again)
    model = ScriptedModel([[first, second], [second, call("page", who="Bo")], "Done"])
    result = await Agent(model, tools=[page], rules=rules).run("Go")
    assert ran == ["Ada", "Bo"]
    assert [each.endswith("paged Ada") for each in results(result)] == [True, True, True, False]
    assert "already done" in results(result)[2]
    assert results(result)[2].endswith("It returned: paged Ada")
    assert not any(message.is_error for message in result.messages)


async def test_a_failure_and_a_new_run_may_repeat_it():
    page, ran = pager()
    agent = Agent(
        ScriptedModel([*[call("page", who="nobody"), call("page", who="Ada")] * 2, "Done"] * 2),
        tools=[page],
    )
    await agent.run("Again", history=(await agent.run("Go")).messages)
    assert ran == ["nobody", "Ada", "nobody"] * 2


async def test_it_holds_after_a_resume_and_asks_nobody(tmp_path):
    page, ran = pager(approval=True)
    agent = Agent(ScriptedModel([call("page", who="Ada")] * 2 + ["Done"]), tools=[page])
    paused = await agent.run("Go", journal=tmp_path / "run.jsonl")
    result = await agent.resume(tmp_path / "run.jsonl", approve=[paused.pending[0].id])
    assert (result.text, ran) == ("Done", ["Ada"])


async def test_calls_that_a_hook_makes_alike_run_once():
    class Lower:
        def before_tool_execution(self, context):
            context.arguments["who"] = context.arguments["who"].lower()

    page, ran = pager()
    turns = [[call("page", who="Bo"), call("page", who="BO")], call("page", who="bO"), "Done"]
    await Agent(ScriptedModel(turns), tools=[page], hooks=[Lower()]).run("Go")
    assert ran == ["bo"]
