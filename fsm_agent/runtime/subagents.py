"""Makes an agent into a tool of another agent."""

from typing import Any

from attrs import evolve

from fsm_agent import events as news
from fsm_agent.core.control import StopReason
from fsm_agent.result import Result
from fsm_agent.rules.order import ANY_TOOL
from fsm_agent.runtime.builder import RunBuilder
from fsm_agent.runtime.options import RunOptions
from fsm_agent.runtime.resources import MAX_DEPTH, PARENT_RUN
from fsm_agent.tools import Tool, ToolContext, ToolError, tool


def as_tool(agent: RunBuilder, name: str, description: str | None, approval: bool) -> Tool:
    """The tool. The parent's deadline or cancel stops the child by cancelling the tool's task."""
    limits = agent.settings.limits

    async def delegate(task: str, context: ToolContext) -> str:
        """Hand a task to another agent, and get its answer.

        Args:
            task: The whole task. The other agent sees nothing else.
        """
        parent = PARENT_RUN.get()
        if parent.depth > MAX_DEPTH:
            raise ToolError(f"agents may nest at most {MAX_DEPTH} deep. Do the task yourself.")
        if parent.allowance == 0:
            raise ToolError("the token budget has nothing left for another agent.")

        def listen(event: news.Event) -> None:
            if isinstance(event, news.TokensSpent):
                parent.spend(event.usage)
            elif isinstance(event, news.ToolStarted):
                context.progress(f"calls {event.call.name}")

        tokens = min(filter(None, (limits.tokens, parent.allowance)), default=0)
        own = RunOptions(limits=evolve(limits, tokens=tokens), state=context.state, on_event=listen)
        child = agent.start(task, own, backlog=False, parent=parent)
        return _answer(name, await child.result())

    made = tool(delegate, name=name, approval=approval, timeout=0)
    made = made if description is None else tool(made, description=description)
    reaches = [name for each in agent.toolbox.tools.values() for name in (each.name, *each.reaches)]
    return evolve(
        made,
        spends=True,
        secrets=(*agent.models.given_keys(), *agent.toolbox.secrets),
        reaches=(*dict.fromkeys(reaches), *[ANY_TOOL] * bool(agent.tool_sources)),
    )


def _answer(name: str, result: Result[Any]) -> str:
    if result.stop_reason == StopReason.COMPLETED:
        return result.text
    if result.stop_reason == StopReason.PAUSED:
        waiting = ", ".join(call.name for call in result.pending)
        raise ToolError(f"{name} could not finish: nobody was there to approve {waiting}.")
    detail = result.error or result.stop_detail
    raise ToolError(
        f"{name} did not finish: {result.stop_reason}" + (f" ({detail})" if detail else ".")
    )
