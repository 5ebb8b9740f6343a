"""The keys for dollars, fallback and compaction."""

import pytest

from fsm_agent import Agent, Compaction, Usage
from fsm_agent.config import read_config
from fsm_agent.errors import ConfigError
from fsm_agent.testing import ScriptedModel


@pytest.fixture
def written(tmp_path):
    def write(text):
        (path := tmp_path / "agent.yaml").write_text(text)
        return path

    return write


def test_the_keys_are_read(written):
    config = read_config(
        written("maxCost: 0.5\nfallback: ollama/b\ncompaction: {atTokens: 9000, summarize: true}\n")
    )
    settings = config.settings
    assert (settings.limits.dollars, settings.fallback) == (0.5, ("ollama/b",))
    assert (settings.compaction, config.warnings) == (
        Compaction(at_tokens=9000, summarize=True),
        (),
    )


def test_prices_reach_the_agent(written):
    path = written("max_cost: 9\nprices:\n  scripted: {input: 2, output: 0}\n")
    agent = Agent.from_config(path, model=ScriptedModel(["Hi"], usage=Usage(1_000, 5)))
    assert agent.run_sync("Go").usage.dollars == pytest.approx(0.002)


@pytest.mark.parametrize(
    "line",
    ["compaction: {enabled: true, threshold: 0.8}", "fallback: {provider: x}", "prices: [1, 2]"],
)
def test_another_programs_value_is_only_warned_of(written, line):
    config = read_config(written(line))
    assert "has no effect in this form" in config.warnings[0]
    assert (config.settings.compaction, config.settings.fallback, config.prices) == (None, (), None)


@pytest.mark.parametrize(
    ("line", "told"),
    [
        ("max_cost: $5", "line 1, max_cost: .*number of dollars"),
        ("compaction: {at_tokens: 0}", "compaction.at_tokens: .*1 or more"),
        ("compaction: {at_tokens: 9, summarise: true}", "summarise: unknown key.*summarize"),
        ("prices: {a/b: {input: 1}}", "prices: .*output is missing"),
    ],
)
def test_a_mistake_is_named_with_its_place(written, line, told):
    with pytest.raises(ConfigError, match=told):
        read_config(written(line))
