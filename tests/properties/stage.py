"""A model, tools, hooks and an approver that each wait at a gate until they are told what to do."""

import asyncio
import contextlib
import functools

from fsm_agent import Agent, Limits, Retry, ToolContext, Usage, tool
from fsm_agent.providers.model import ModelError, Reply

FLAGS = ("approval", "idempotent", "sequential", "once")


class OffPath(Exception):
    """The run cannot be made to raise the next event."""


class Stage:
    def __init__(self):
        self.gates = {}
        self.contexts = []  # that the hooks have kept
        self.failing = False
        self.connect_seconds = 0

    async def wait(self, *name):
        self.gates[name] = gate = asyncio.get_running_loop().create_future()
        try:
            return await gate
        finally:
            if self.gates.get(name) is gate:
                del self.gates[name]

    def open(self, *name, value=None):
        if name not in self.gates:
            raise OffPath(f"nothing waits at {name}")
        self.gates.pop(name).set_result(value)

    async def stream(self, request):
        while not isinstance(piece := await self.wait("model"), Reply):
            if isinstance(piece, Exception):
                raise piece
            yield piece
        yield piece

    async def approve(self, call):
        decision = await self.wait("approver")
        self.fail_if_told()
        return decision

    @contextlib.asynccontextmanager
    async def connect(self):
        if self.connect_seconds:
            await asyncio.sleep(self.connect_seconds)
        yield []

    def fail_if_told(self):
        if self.failing:
            raise RuntimeError("A callback's own fault.")


class GatedHooks:
    def __init__(self, stage):
        self._stage = stage

    async def _hold(self, context, *name):
        self._stage.contexts.append(context)
        if name and (act := await self._stage.wait(*name)):
            act(context)
        self._stage.fail_if_told()

    async def before_loop_begin(self, context):
        await self._hold(context, "interlude")

    async def before_model_call(self, context):
        await self._hold(context, "request")

    async def on_stream_chunk(self, context):
        await self._hold(context)

    async def after_model_response(self, context):
        await self._hold(context, "interlude")

    async def before_tool_execution(self, context):
        await self._hold(context, "check", slot_of(context.call))

    async def after_tool_execution(self, context):
        await self._hold(context)

    async def after_loop_iteration(self, context):
        if context.run.state == "ExecutingTools":
            await self._hold(context, "interlude")


def slot_of(call):
    return int(call.id.rpartition("_")[2])


def name_of(facts):
    flags = [each for each in FLAGS if getattr(facts, each)]
    return "_".join(["agent" if facts.spends else facts.tool, *flags])


async def _gated(text: str, context: ToolContext) -> str:
    """Wait to be told the result."""
    return await context.state.wait("tool", slot_of(context.call))


_GATED = tool(_gated, timeout=0)


def tool_for(facts, stage):
    return _sub_agent(stage) if facts.spends else _plain_tool(facts)


@functools.cache
def _plain_tool(facts):
    flags = {each: getattr(facts, each) for each in FLAGS}
    return tool(_GATED, name=name_of(facts), **flags)


def _sub_agent(stage):
    """A real one. Its task ends in its slot, and each failed attempt of its model costs tokens."""

    class Model:
        async def stream(self, request):
            slot = int(request.messages[-1].content.rpartition("_")[2])
            if await stage.wait("tool", slot) is None:
                raise ModelError("Busy.", "retry", retry_after=0, usage=Usage(1, 1))
            raise ModelError("Over.")  # a reply would cost tokens too
            yield

    retry = Retry(retries=99, idle_seconds=0)
    return Agent(Model(), limits=Limits(seconds=0), retry=retry).as_tool("agent")
