"""Tools, models and waits that the runtime's tests share."""

import asyncio

from fsm_agent import Agent, Retry, tool
from fsm_agent.providers import TextDelta
from fsm_agent.testing import ScriptedModel

AT_ONCE = Retry(base_seconds=0)


def echo(text: str) -> str:
    """Say it back."""
    return text


class Bench:
    """Tools that note each time they run. `hold` waits until it is released."""

    def __init__(self):
        self.ran = []
        self.holding, self.release = asyncio.Event(), asyncio.Event()
        self.interrupted = False
        self.tools = [self.note, self.hold, self.deploy]

    async def note(self, text: str = "") -> str:
        self.ran.append(f"note {text}".strip())
        return f"noted {text}".strip()

    async def hold(self) -> str:
        self.ran.append("hold")
        self.holding.set()
        try:
            await self.release.wait()
        except asyncio.CancelledError:
            self.interrupted = True
            raise
        return "held"

    @tool(approval=True)
    async def deploy(self, service: str = "api") -> str:
        self.ran.append(f"deploy {service}")
        return f"deployed {service}"

    def agent(self, *turns, repeat=False, **arguments):
        self.model = ScriptedModel(turns, repeat=repeat)
        return Agent(self.model, **{"tools": self.tools, "retry": AT_ONCE, **arguments})


class Silent:
    """A model that says its words, and then nothing for ever."""

    def __init__(self, *words):
        self.words, self.calls, self.closed = words, 0, 0
        self.silent = asyncio.Event()

    async def stream(self, request):
        self.calls += 1
        try:
            for word in self.words:
                yield TextDelta(word)
            self.silent.set()
            await asyncio.Event().wait()
        finally:
            self.closed += 1


def results(result):
    return [message.content for message in result.messages if message.role == "tool"]


def said(request):
    return [message.content for message in request.messages]


def of_kind(events, kind):
    return [event for event in events if isinstance(event, kind)]


async def until(run, kind):
    async for event in run:
        if isinstance(event, kind):
            return event
    raise AssertionError(f"the run ended without {kind.__name__}")


def other_tasks():
    return asyncio.all_tasks() - {asyncio.current_task()}
