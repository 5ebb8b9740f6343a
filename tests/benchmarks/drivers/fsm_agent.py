from drivers import KEY, MAX_TURNS
from fsm_agent import Agent, Limits


class Driver:
    def __init__(self, url, model, tools):
        limits = Limits(iterations=MAX_TURNS)
        self.agent = Agent(f"openai/{model}", tools=tools, base_url=url, api_key=KEY, limits=limits)

    async def run(self, on_text):
        run = self.agent.start("go")
        async for text in run.stream_text():
            on_text(text)
        result = await run.result()
        assert result.stop_reason == "completed", result.stop_reason
