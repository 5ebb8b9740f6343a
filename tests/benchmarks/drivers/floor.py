"""A loop with no features, which shows what the transport alone costs.

It has one httpx client a run, and one SSL context for all. FLOOR_TRANSPORT is httpx or aiohttp.
"""

import asyncio
import json
import os
import ssl

import httpx
from msgspec.json import decode, encode

from drivers import KEY, MAX_TURNS

PARAMETERS = {"type": "object", "properties": {"key": {"type": "string"}}, "required": ["key"]}
LOOKUP = {"name": "lookup", "description": "Look up a key.", "parameters": PARAMETERS}
HEADERS = {"authorization": f"Bearer {KEY}", "content-type": "application/json"}
SSL = ssl.create_default_context()


def new_client():
    transport = None
    if os.environ["FLOOR_TRANSPORT"] == "aiohttp":
        from httpx_aiohttp import AiohttpTransport

        transport = AiohttpTransport(verify=SSL, trust_env=False)
    return httpx.AsyncClient(verify=SSL, transport=transport, timeout=120, trust_env=False)


class Driver:
    def __init__(self, url, model, tools):
        self.url, self.tools = f"{url}/chat/completions", {each.__name__: each for each in tools}
        fixed = {
            "model": model,
            "stream": True,
            "tools": [{"type": "function", "function": LOOKUP}],
        }
        self.prefix = encode(fixed)[:-1] + b',"messages":['

    async def run(self, on_text):
        history = [encode({"role": "user", "content": "go"})]
        async with new_client() as client:
            for _ in range(MAX_TURNS):
                text, calls = await self.reply(client, history, on_text)
                if not calls:
                    return
                history.append(encode({"role": "assistant", "content": text, "tool_calls": calls}))
                history += await asyncio.gather(*map(self.answer, calls))

    async def reply(self, client, history, on_text):
        body = b"".join((self.prefix, b",".join(history), b"]}"))
        text, calls, rest = [], {}, b""
        async with client.stream("POST", self.url, content=body, headers=HEADERS) as response:
            async for data in response.aiter_raw():
                *lines, rest = (rest + data).split(b"\n")
                for line in lines:
                    if not line.startswith(b"data: {"):
                        continue
                    for choice in decode(line[6:])["choices"]:
                        if piece := choice["delta"].get("content"):
                            text.append(piece)
                            on_text(piece)
                        for part in choice["delta"].get("tool_calls") or ():
                            if (call := calls.setdefault(part.pop("index"), part)) is not part:
                                call["function"]["arguments"] += part["function"]["arguments"]
        return "".join(text), list(calls.values())

    async def answer(self, call):
        function = call["function"]
        result = await self.tools[function["name"]](**json.loads(function["arguments"]))
        return encode({"role": "tool", "tool_call_id": call["id"], "content": result})
