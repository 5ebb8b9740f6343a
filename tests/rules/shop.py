"""Tools that note what ran, for the tests of rules and phases."""

import asyncio

from fsm_agent import Agent, ToolError
from fsm_agent.testing import ScriptedModel


class Shop:
    def __init__(self):
        self.ran, self.most_at_once, self._running = [], 0, 0
        self.holding = asyncio.Event()
        self.tools = [self.order, self.refund, self.read, self.edit, self.tests, self.deploy]

    async def _run(self, name, how="ok"):
        self.ran.append(name)
        self._running += 1
        self.most_at_once = max(self.most_at_once, self._running)
        try:
            await asyncio.sleep(0.002)
            if how == "hang":
                self.holding.set()
                await asyncio.Event().wait()
        finally:
            self._running -= 1
        if how == "fail":
            raise ToolError("it broke")
        return f"{name}: done"

    async def order(self, id: int | str, paid: float = 50, how: str = "ok") -> dict:
        await self._run(f"order {id}", how)
        return {"id": id, "paid": paid}

    async def refund(self, id: int | str = 1, amount: float = 10, how: str = "ok") -> str:
        return await self._run(f"refund {id} {amount:g}", how)

    async def read(self, path: str = "a", how: str = "ok") -> str:
        return await self._run(f"read {path}", how)

    async def edit(self, path: str = "a", how: str = "ok") -> str:
        return await self._run(f"edit {path}", how)

    async def tests(self, says: str = "12 passed") -> str:
        await self._run("tests")
        return says

    async def deploy(self, target: str = "staging", how: str = "ok") -> str:
        return await self._run(f"deploy {target}", how)

    def agent(self, *turns, **arguments):
        self.model = ScriptedModel([*turns, "Done."], repeat=True)
        return Agent(self.model, **{"tools": self.tools, **arguments})


def told(result):
    return [message.content for message in result.messages if message.role == "tool"]


def broken(result):
    return [(each.rule, each.action) for each in result.violations]
