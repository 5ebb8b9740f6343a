"""The estimate of a request's tokens, where a provider reports none."""

import pytest

from fsm_agent import Agent, Limits, Message
from fsm_agent.conversation import estimates
from fsm_agent.conversation.messages import ToolCall
from fsm_agent.providers import Reply

HISTORY = [Message(role, f"Text é {n}") for n in range(500) for role in ("user", "assistant")]
CHANGES = {
    "nothing": lambda messages: None,
    "append": lambda messages: messages.append(Message("user", "Be brief " * len(messages))),
    "insert": lambda messages: messages.insert(1, Message("user", "Remember this")),
    "drop": lambda messages: messages.__delitem__(slice(1, 301)),
}


class Silent:
    """Calls a tool five times, and reports no usage."""

    def __init__(self):
        self.requests = []

    async def stream(self, request):
        self.requests.append(request)
        turn = len(self.requests)
        calls = (ToolCall(f"c{turn}", "look", f'{{"page": {turn}}}'),) * (turn <= 5)
        yield Reply(Message("assistant", "Done", tool_calls=calls))


@pytest.mark.parametrize("change", [None, *CHANGES])
async def test_it_is_of_what_was_sent_and_measures_old_messages_once(change, monkeypatch):
    class Hook:
        async def before_model_call(self, context):
            CHANGES[change](context.messages)

    async def look(page: int) -> str:
        counts.append(len(measured))
        return "x" * 100 * page

    real, measured, counts, model = estimates.size, [], [], Silent()
    monkeypatch.setattr(estimates, "size", lambda message: measured.append(0) or real(message))
    agent = Agent(model, tools=[look], hooks=[Hook()] if change else [], limits=Limits(tokens=0))
    result = await agent.run("Go", history=HISTORY)
    sizes = [sum(map(real, r.messages)) + estimates.schemas_size(r.tools) for r in model.requests]
    assert result.usage.input_tokens == sum(estimates.usage(each, 0).input_tokens for each in sizes)
    assert counts[4] - counts[3] < len(HISTORY) / 4
