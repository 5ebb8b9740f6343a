import pytest

from fsm_agent import Agent, Limits, Usage, replay
from fsm_agent.errors import ConfigError
from fsm_agent.support.text import money
from fsm_agent.testing import ScriptedModel, call
from tests.runtime.props import echo

PRICES = {"scripted": {"input": 100, "output": 500}}
DIME = Usage(500, 100)


def looping(usage=DIME):
    return ScriptedModel(
        [lambda request: call("echo", text=str(len(request.messages)))], repeat=True, usage=usage
    )


@pytest.mark.parametrize(("dollars", "turns"), [(0.05, 1), (0.3, 3), (0.31, 4), (0.8, 8)])
async def test_no_request_starts_once_the_dollars_are_spent(dollars, turns):
    model = looping()
    agent = Agent(model, tools=[echo], prices=PRICES, limits=Limits(dollars=dollars))
    result = await agent.run("Go")
    assert (result.stop_reason, len(model.requests)) == ("cost_budget_exceeded", turns)
    assert result.usage.dollars == pytest.approx(turns / 10)


async def test_each_kind_of_token_has_its_own_price():
    usage = Usage(1_000, 300, cached_tokens=600, cache_write_tokens=100, reasoning_tokens=200)
    rates = {"input": 1, "output": 10, "cached": 0.1, "cache_write": 2, "reasoning": 100}
    result = await Agent(ScriptedModel(["Hi"], usage=usage), prices={"scripted": rates}).run("Go")
    assert result.usage.dollars == pytest.approx((300 + 60 + 200 + 1_000 + 20_000) / 1e6)


async def test_a_stream_is_cut_when_its_output_passes_the_budget():
    model = ScriptedModel([" ".join(map(str, range(5_000)))])
    result = await Agent(model, prices=PRICES, limits=Limits(dollars=0.05)).run("Go")
    assert result.stop_reason == "cost_budget_exceeded"
    assert 0.05 <= result.usage.dollars < 0.06


async def test_a_sub_agent_spends_the_parents_dollars():
    child = looping()
    helper = Agent(child, tools=[echo], prices=PRICES).as_tool()
    model = ScriptedModel([call("delegate", task="Work"), "Done"], usage=DIME)
    result = await Agent(model, tools=[helper], prices=PRICES, limits=Limits(dollars=0.5)).run("Go")
    assert (result.stop_reason, len(child.requests)) == ("cost_budget_exceeded", 4)
    assert result.usage.dollars == pytest.approx(0.5)


@pytest.mark.parametrize("more", [{}, {"prices": PRICES, "fallback": ["ollama/unpriced"]}])
async def test_a_budget_without_a_price_is_an_error_before_any_request(more):
    model = looping()
    with pytest.raises(ConfigError, match="needs the price of"):
        await Agent(model, limits=Limits(dollars=1), **more).run("Go")
    assert not model.requests


def test_the_extra_knows_a_listed_model():
    pytest.importorskip("genai_prices")
    from fsm_agent.providers.prices import listed_price

    assert listed_price("openai/gpt-4o")(Usage(1_000_000, 1_000_000)) == pytest.approx(12.5)
    assert listed_price("ollama/gpt-4o") is None


@pytest.mark.parametrize(
    ("rates", "told"),
    [
        ({"input": 3}, "output is missing"),
        ({"input": 3, "output": 1, "cachd": 1}, "no key 'cachd'"),
        ({"input": -1, "output": 1}, "input must be a number of dollars"),
        ({"input": float("nan"), "output": 1}, "input must be a number of dollars"),
        (3, "must be a mapping"),
    ],
)
def test_bad_prices_are_refused(rates, told):
    with pytest.raises(ConfigError, match=told):
        Agent(looping(), prices={"a/b": rates})


async def test_a_journal_replays_under_another_dollar_budget(tmp_path):
    agent = Agent(looping(), tools=[echo], prices=PRICES, limits=Limits(dollars=0.5))
    await agent.run("Go", journal=(path := tmp_path / "run.jsonl"))
    (same,), (lower,) = replay(path), replay(path, dollars=0.2)
    assert (same.stop_reason, same.usage.dollars) == ("cost_budget_exceeded", pytest.approx(0.5))
    assert (lower.stop_reason, lower.what_if.turn) == ("cost_budget_exceeded", 2)


async def test_replay_says_that_a_journal_without_costs_has_no_dollar_budget(tmp_path):
    await Agent(ScriptedModel(["Hi"])).run("Go", journal=(path := tmp_path / "run.jsonl"))
    assert "records no cost" in replay(path, dollars=0.2)[0].notes[0]


@pytest.mark.parametrize(
    ("dollars", "text"),
    [
        (0, "$0.00"),
        (0.5, "$0.50"),
        (0.001234, "$0.00123"),
        (2e-7, "$0.0000002"),
        (1234, "$1,234.00"),
    ],
)
def test_money_shows_the_digits_that_count(dollars, text):
    assert money(dollars) == text
