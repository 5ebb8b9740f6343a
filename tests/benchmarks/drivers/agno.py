from agno.agent import Agent
from agno.models.openai import OpenAIChat

from drivers import KEY


class Driver:
    def __init__(self, url, model, tools):
        chat = OpenAIChat(id=model, base_url=url, api_key=KEY)
        self.agent = Agent(model=chat, tools=tools, telemetry=False)

    async def run(self, on_text):
        async for event in self.agent.arun("go", stream=True):
            if event.event == "RunContent" and event.content:
                on_text(event.content)
            elif event.event == "RunError":
                raise RuntimeError(event.content)
