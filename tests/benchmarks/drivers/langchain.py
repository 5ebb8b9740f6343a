from langchain.agents import create_agent
from langchain_openai import ChatOpenAI

from drivers import KEY


class Driver:
    def __init__(self, url, model, tools):
        chat = ChatOpenAI(model=model, base_url=url, api_key=KEY, use_responses_api=False)
        self.agent = create_agent(chat, tools)

    async def run(self, on_text):
        prompt = {"messages": [("user", "go")]}
        async for mode, data in self.agent.astream(prompt, stream_mode=["messages", "values"]):
            if mode == "messages" and data[0].type == "AIMessageChunk" and data[0].content:
                on_text(data[0].content)
