import datetime
import enum
import subprocess
import sys
import uuid
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Annotated, Literal

import msgspec
import pytest
from hypothesis import Phase, find, given, settings
from hypothesis import strategies as st

from fsm_agent import Agent, ToolContext, tool
from fsm_agent.errors import ConfigError
from fsm_agent.testing import (
    Attempt,
    BrokenPromiseError,
    Move,
    Plan,
    ScriptedModel,
    call,
    check_promises,
    plans,
    play,
)
from fsm_agent.testing.strategies import _spoiled
from fsm_agent.testing.values import values
from tests.properties.agents import agent

QUICK = settings(phases=[Phase.generate], max_examples=300)


class Colour(enum.Enum):
    RED = "red"
    BLUE = "blue"


@dataclass
class Tree:
    label: str
    children: "list[Tree]"
    twin: "Tree | None" = None


def everything(
    count: Annotated[int, msgspec.Meta(ge=1, le=9)],
    only: Annotated[int, msgspec.Meta(gt=0, lt=2)],
    ratio: float,
    share: Annotated[float, msgspec.Meta(gt=0, lt=1)],
    code: Annotated[str, msgspec.Meta(pattern="^[A-Z]{3}$")],
    word: Annotated[str, msgspec.Meta(min_length=20)],
    mode: Literal["a", "b"],
    colour: Colour,
    pair: tuple[int, bool],
    table: dict[str, list[int | None]],
    day: datetime.date,
    moment: Annotated[datetime.datetime, msgspec.Meta(tz=True)],
    key: uuid.UUID,
    tree: Tree,
    note: str | None = None,
) -> None:
    """Take one of each."""


EVERYTHING = tool(everything)


@settings(max_examples=30)
@given(values(EVERYTHING.schema.parameters))
def test_arguments_drawn_from_a_schema_fit_it(arguments):
    assert isinstance(EVERYTHING.validate(arguments)["tree"], Tree)


@pytest.mark.parametrize("complaint", ["unknown tool", "not valid JSON", "invalid arguments"])
def test_a_call_is_spoilt_in_each_way(complaint):
    toolbox = agent()._builder.toolbox
    spoilt = find(
        _spoiled(call("read", place="docs")),
        lambda each: isinstance(found := toolbox.prepare(each), str) and complaint in found,
        settings=QUICK,
    )
    observed = play(agent(), Plan((Attempt(calls=(spoilt,)),)))
    assert complaint in observed.result.messages[2].content
    assert not observed.executions


@settings(max_examples=10)
@given(st.data())
def test_calls_can_be_given(data):
    plan = data.draw(plans(agent(), calls=st.just(call("check"))))
    assert all("check" in each.name for attempt in plan.attempts for each in attempt.calls)


@settings(max_examples=10)
@given(st.data())
def test_an_agent_needs_no_tools_and_its_model_no_key(data):
    bare = Agent("anthropic/none")
    check_promises(play(bare, data.draw(plans(bare))))


def test_a_hook_that_parts_a_call_from_its_result_is_found():
    class Window:
        async def before_model_call(self, context):
            context.messages = context.messages[-3:]

    subject = agent(hooks=[Window()])

    @QUICK
    @given(plans(subject))
    def holds(plan):
        check_promises(play(subject, plan))

    with pytest.raises(BrokenPromiseError, match="out of place") as caught:
        holds()
    assert caught.value.promise == "tool_results"


def test_play_runs_the_tools_and_hooks_with_the_state_and_leaves_the_agent_as_it_was():
    @tool(approval=True)
    def note(text: str, context: ToolContext) -> str:
        """Take a note."""
        context.state.append(text)
        return "Noted."

    model, notes = ScriptedModel([call("note", text="own")]), []
    hook = SimpleNamespace(after_loop_complete=lambda context: context.state.append("over"))
    subject = Agent(model, tools=[note], hooks=[hook])
    plan = Plan(
        (Attempt(calls=(call("note", text="one"), call("note", text="two"))),),
        moves=(Move("steer", text="Quickly."),),
        decisions=(None, None, "No.", True),
        crashes=(1,),
    )
    observed = play(subject, plan, state=notes)
    assert (notes, observed.result.text, model.requests) == (["two", "over"], "Done.", [])
    assert [each.id for each in observed.executions] == ["call_1_1"]
    assert observed.requests[0].messages[-1].content == "Quickly."
    assert "No." in observed.requests[1].messages[-2].content
    assert subject.run_sync("Go").stop_reason == "paused"


def test_a_tool_source_is_refused():
    class Source:
        def connect(self):
            raise AssertionError

    with pytest.raises(ConfigError, match="real time"):
        play(agent(tools=[Source()]), Plan())


def test_all_but_the_strategy_works_without_hypothesis():
    code = """
import sys
sys.modules["hypothesis"] = None
from fsm_agent import Agent
from fsm_agent.testing import *
agent = Agent(ScriptedModel("Hi"))
print(agent.run_sync("Go").text, play(agent, Plan()).result.text)
try:
    plans(agent)
except ImportError as error:
    print(error)
"""
    printed = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout
    assert printed.startswith('Hi Done.\nGenerating plans needs the "testing" extra')
