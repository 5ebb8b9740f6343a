from pydantic_ai import Agent, UsageLimits
from pydantic_ai.messages import PartDeltaEvent, PartStartEvent, TextPart, TextPartDelta
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers.openai import OpenAIProvider

from drivers import KEY, MAX_TURNS


class Driver:
    def __init__(self, url, model, tools):
        chat = OpenAIChatModel(model, provider=OpenAIProvider(base_url=url, api_key=KEY))
        self.agent = Agent(chat, tools=tools)
        self.limits = UsageLimits(request_limit=MAX_TURNS)

    async def run(self, on_text):
        async with self.agent.run_stream_events("go", usage_limits=self.limits) as events:
            async for event in events:
                if isinstance(event, PartDeltaEvent) and isinstance(event.delta, TextPartDelta):
                    on_text(event.delta.content_delta)
                elif isinstance(event, PartStartEvent) and isinstance(event.part, TextPart):
                    on_text(event.part.content)
