"""The providers under an agent: a resumed journal, and an attempt that is dropped."""

import json

import pytest

from fsm_agent import Agent, StopReason, tool
from tests.providers import wire
from tests.providers.server import Server, answer, ending, fragment

SIGNED = {"google": {"thought_signature": "SEALED"}}
EXCHANGES = {
    "gemini": (fragment("now", "{}", id="c1", extra_content=SIGNED) + ending(), answer("Noon")),
    "anthropic": (
        wire.blocks(wire.thinking_block(0, "", "SEALED"), wire.call_block(1, "c1")),
        wire.blocks(wire.text_block(0, "Noon")),
    ),
    "openai-responses": (
        wire.items(wire.reasoning_item(encrypted_content="SEALED"), wire.call_item("c1")),
        wire.items(wire.message_item("Noon")),
    ),
}


@tool(approval=True)
def now() -> str:
    """The time."""
    return "12:00"


@pytest.mark.parametrize("provider", EXCHANGES)
async def test_signed_data_returns_after_a_journal_is_resumed(provider, tmp_path):
    journal = tmp_path / "run.jsonl"
    with Server(*EXCHANGES[provider]) as server:
        first, second = (Agent(f"{provider}/m", tools=[now], base_url=server.url) for _ in range(2))
        await first.run("When?", journal=journal)
        result = await second.resume(journal, approve=["c1"])
    assert (result.stop_reason, result.text) == (StopReason.COMPLETED, "Noon")
    before, after = (request.body for request in server.requests)
    assert after.startswith(before.removesuffix(b"]}")) and b"SEALED" in after


async def test_half_an_answer_stays_out_of_the_record():
    busy = wire.typed("error", error={"type": "overloaded_error", "message": "Busy"})
    half = wire.MESSAGE_START + wire.text_block(0, "Half") + busy
    with Server(half, wire.blocks(wire.text_block(0, "Whole"))) as server:
        result = await Agent("anthropic/m", base_url=server.root).run("Go")
    assert result.text == "Whole" and "BackingOff" in result.path
    assert "Half" not in json.dumps(result.to_dict())
