import pytest

from fsm_agent import Agent, Limits, Retry, Usage, events, replay
from fsm_agent.providers import ModelError
from fsm_agent.testing import ScriptedModel, call
from tests.runtime.props import results

ONCE = Retry(retries=1, base_seconds=0)
OUTAGE = ModelError("Overloaded", "retry")


def named(name, *turns, **more):
    model = ScriptedModel(turns, repeat=True, **more)
    model.name = name
    return model


@pytest.mark.parametrize(
    ("fault", "tries"),
    [(OUTAGE, 2), (ModelError("No credit"), 1), (ModelError("Too long", "context_overflow"), 1)],
)
async def test_each_model_gets_its_own_retries(fault, tries, tmp_path):
    models, heard = [named("a", fault), named("b", fault), named("c", "Hello")], []
    agent = Agent(models[0], fallback=models[1:], retry=ONCE)
    result = await agent.run("Go", on_event=heard.append, journal=tmp_path / "run.jsonl")
    assert (result.text, [len(each.requests) for each in models]) == ("Hello", [tries, tries, 1])
    switches = [(x.source, x.target) for x in heard if isinstance(x, events.ModelSwitched)]
    assert switches == [("a", "b"), ("b", "c")]
    assert replay(result.journal)[0].result.messages == result.messages


async def test_the_last_models_error_ends_the_run():
    agent = Agent(named("a", OUTAGE), fallback=[named("b", ModelError("No credit"))], retry=ONCE)
    result = await agent.run("Go")
    assert (result.stop_reason, "No credit" in result.error) == ("error", True)


async def test_budgets_go_on_counting_at_each_models_price(bench):
    usage = Usage(1_000, 0)
    first = named("a", call("note"), ModelError("Gone"), usage=usage)
    spare = named("b", lambda request: call("note", text=str(len(request.messages))), usage=usage)
    prices = {"a": {"input": 100, "output": 0}, "b": {"input": 200, "output": 0}}
    limits = Limits(dollars=0.5)
    agent = Agent(first, fallback=[spare], tools=bench.tools, prices=prices, limits=limits)
    result = await agent.run("Go")
    assert (result.stop_reason, result.iterations) == ("cost_budget_exceeded", 3)
    assert result.usage.dollars == pytest.approx(0.5)


async def test_rules_and_the_phase_survive_a_fallback(bench):
    agent = Agent(
        named("a", call("note"), ModelError("Gone")),
        fallback=[named("b", call("note", text="again"), "Done")],
        tools=bench.tools,
        rules=[{"name": "once", "tool": "note", "at_most": 1}],
        phases={"one": {"next": [{"after": "note", "to": "two"}]}, "two": {}},
    )
    result = await agent.run("Go")
    assert (result.text, result.phase, bench.ran) == ("Done", "two", ["note"])
    assert "once" in results(result)[1]


async def test_a_resumed_run_stays_on_its_fallback(bench, tmp_path):
    first, spare = named("a", ModelError("Gone")), named("b", call("deploy"), "Done")
    agent = Agent(first, fallback=[spare], tools=bench.tools)
    paused = await agent.run("Go", journal=tmp_path / "run.jsonl")
    result = await agent.resume(paused.journal, approve=[paused.pending[0].id])
    assert (result.text, len(first.requests), bench.ran) == ("Done", 1, ["deploy api"])


@pytest.mark.parametrize(("spare", "shares"), [("openai/spare", True), ("groq/spare", False)])
def test_the_address_and_key_carry_over_only_within_a_provider(monkeypatch, spare, shares):
    monkeypatch.setenv("GROQ_API_KEY", "the-key-of-groq")
    agent = Agent(
        "openai/m", base_url="http://127.0.0.1:1/v1", api_key="the-first-key", fallback=[spare]
    )
    (found,) = agent._builder.models.lineup(agent._builder.settings, {}).fallback
    assert ("the-first-key" in found.model.secrets) == shares
