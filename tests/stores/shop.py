"""What the tests of stores have in common."""

import asyncio

from fsm_agent import Agent, replay, tool
from fsm_agent.stores.store import journals
from fsm_agent.testing import ScriptedModel


class Shop:
    def __init__(self):
        self.refunded = []
        self.entered, self.proceed = asyncio.Event(), asyncio.Event()

        @tool(approval=True)
        async def refund(order: int) -> str:
            self.refunded.append(order)
            return f"Refunded {order}."

        @tool(idempotent=True)
        async def look_up(order: int) -> dict:
            return {"order": order, "total": order * 10}

        async def ship(order: int) -> str:
            self.entered.set()
            await self.proceed.wait()
            return f"Shipped {order}."

        self.tools = [refund, look_up, ship]

    def agent(self, *turns, repeat=False, **arguments):
        self.model = ScriptedModel(turns, repeat=repeat)
        return Agent(self.model, **{"tools": self.tools, **arguments})

    @property
    def sent(self):
        return said(self.model.requests[-1].messages)


def said(messages):
    return [each.content for each in messages]


async def until(condition):
    async with asyncio.timeout(30):
        while not await condition():
            await asyncio.sleep(0.01)


def replayed(location, folder):
    """Each run's replay, which must agree with its journal."""
    found = []
    for run in journals(location):
        (path := folder / "run.jsonl").write_bytes(b"".join(run.lines))
        found.append(replay(path))
        assert found[-1][0].divergence is None
    return found
