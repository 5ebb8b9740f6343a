from agents import Agent, OpenAIChatCompletionsModel, Runner, function_tool, set_tracing_disabled
from openai import AsyncOpenAI

from drivers import KEY, MAX_TURNS

set_tracing_disabled(True)


class Driver:
    def __init__(self, url, model, tools):
        chat = OpenAIChatCompletionsModel(model, AsyncOpenAI(base_url=url, api_key=KEY))
        self.agent = Agent("a", model=chat, tools=[function_tool(each) for each in tools])

    async def run(self, on_text):
        prompt = [{"role": "user", "content": "go"}]
        result = Runner.run_streamed(self.agent, prompt, max_turns=MAX_TURNS)
        async for event in result.stream_events():
            is_raw = event.type == "raw_response_event"
            if is_raw and event.data.type == "response.output_text.delta":
                on_text(event.data.delta)
