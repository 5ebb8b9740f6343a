"""All three protocols against a real llama.cpp server whose window is 2,048 tokens."""

import pytest

from fsm_agent import Agent, Limits, Message, ModelOptions, StopReason
from fsm_agent.providers import ModelError, resolve
from tests import needs
from tests.providers.wire import ask

pytestmark = [
    pytest.mark.slow,
    pytest.mark.model,
    pytest.mark.timeout(1200),
    pytest.mark.parametrize("provider", ["openai", "openai-responses", "anthropic"]),
]


@pytest.fixture
def settings(provider):
    root = needs.variable("FSM_AGENT_TEST_SERVER", "a llama.cpp server's address, without /v1")
    return {
        "base_url": root if provider == "anthropic" else f"{root}/v1",
        "options": ModelOptions(temperature=0, max_output_tokens=64),
    }


async def test_a_run_that_uses_a_tool(provider, settings):
    listed = []

    def list_dir(path: str) -> str:
        """List the files in a directory"""
        listed.append(path)
        # After names on separate lines, this small model is as likely to call again as to answer.
        return '["main.py", "utils.py", "config.toml"]'

    limits = Limits(iterations=3, seconds=1000)
    agent = Agent(f"{provider}/m", tools=[list_dir], limits=limits, **settings)
    result = await agent.run("List the files in src/")

    assert (result.stop_reason, result.error) == (StopReason.COMPLETED, None)
    assert "src" in listed[0] and "utils.py" in result.text
    assert result.usage.output_tokens and not result.usage.estimated


async def test_a_conversation_whose_answer_is_cut(provider, settings):
    settings["options"] = ModelOptions(temperature=0, max_output_tokens=4)
    history = [Message("user", "Hello"), Message("assistant", "Hello. What shall I do?")]
    result = await Agent(f"{provider}/m", **settings).run("Tell a long story.", history=history)
    assert (result.stop_reason, result.error) == (StopReason.OUTPUT_TRUNCATED, None)


async def test_a_real_context_overflow(provider, settings):
    prompt = "Count these words. " + "word " * 5000
    with pytest.raises(ModelError) as caught:
        await ask(resolve(f"{provider}/m", **settings), [Message("user", prompt)])
    assert (caught.value.kind, caught.value.status) == ("context_overflow", 400)

    result = await Agent(f"{provider}/m", **settings).run(prompt)
    assert result.stop_reason == StopReason.ERROR and "context size" in result.error
    assert "BackingOff" not in result.path
