"""Makes an agent into a tool of another agent."""

from collections.abc import Iterable
from itertools import starmap
from typing import Any

from attrs import evolve

from fsm_agent import events as news
from fsm_agent.core.budgets import Limits
from fsm_agent.core.control import StopReason
from fsm_agent.core.machine import Step
from fsm_agent.result import Result
from fsm_agent.rules.order import ANY_TOOL
from fsm_agent.runtime.builder import RunBuilder, start_run
from fsm_agent.runtime.entries import Child, Entry, Opening
from fsm_agent.runtime.journal.file import restore
from fsm_agent.runtime.journal.format import Decoder, Encoder
from fsm_agent.runtime.options import RunOptions
from fsm_agent.runtime.resources import MAX_DEPTH, PARENT_RUN, ParentRun
from fsm_agent.runtime.run import Run
from fsm_agent.tools import Tool, ToolContext, ToolError, tool


class Steps:
    """A sub-agent's journal. It stays in memory, and goes into its parent's only at a pause."""

    path = None

    def __init__(self, opening: Opening, secrets: Iterable[str], *, is_new: bool) -> None:
        self._encoder, self._is_new = Encoder(opening, secrets), is_new
        self._steps: list[tuple[int, Entry, Step]] = []

    def append(self, number: int, entry: Entry, step: Step) -> None:
        self._steps.append((number, entry, step))

    def lines(self) -> tuple[str, ...]:
        head = [self._encoder.opening()] if self._is_new else []
        return tuple(x.decode() for x in (*head, *starmap(self._encoder.step, self._steps)))

    async def sync(self) -> None:
        pass

    finish = sync

    def close(self) -> None:
        pass

    discard = close


def as_tool(agent: RunBuilder, name: str, description: str | None, approval: bool) -> Tool:
    """The tool. The parent's deadline or cancel stops the child by cancelling the tool's task."""

    async def delegate(task: str, context: ToolContext) -> str:
        """Hand a task to another agent, and get its answer.

        Args:
            task: The whole task. The other agent sees nothing else.
        """
        parent = PARENT_RUN.get()
        if parent.depth > MAX_DEPTH:
            raise ToolError(f"agents may nest at most {MAX_DEPTH} deep. Do the task yourself.")
        for left, budget in ((parent.allowance, "token"), (parent.dollars, "dollar")):
            if left == 0:
                raise ToolError(f"the {budget} budget has nothing left for another agent.")

        def listen(event: news.Event) -> None:
            if isinstance(event, news.TokensSpent):
                parent.spend(event.usage)
            elif isinstance(event, news.ToolStarted):
                context.progress(f"calls {event.call.name}")

        options = RunOptions(state=context.state, on_event=listen)
        child, steps = (
            _resume(agent, options, parent)
            if parent.lines
            else _start(agent, task, options, parent)
        )
        result = await child.result()
        if result.stop_reason == StopReason.PAUSED and parent.pause is not None:
            parent.pause(Child(steps.lines(), tuple(result.pending)))
            return ""
        return _answer(name, result)

    made = tool(delegate, name=name, approval=approval, timeout=0)
    made = made if description is None else tool(made, description=description)
    reaches = [name for each in agent.toolbox.tools.values() for name in (each.name, *each.reaches)]
    return evolve(
        made,
        spends=True,
        agent=agent,
        secrets=(*agent.models.given_keys(), *agent.toolbox.secrets),
        reaches=(*dict.fromkeys(reaches), *[ANY_TOOL] * bool(agent.tool_sources)),
    )


def _start(
    agent: RunBuilder, task: str, options: RunOptions, parent: ParentRun
) -> tuple[Run[Any], Steps]:
    limits = agent.settings.limits
    options["limits"] = evolve(
        limits,
        tokens=min(filter(None, (limits.tokens, parent.allowance)), default=0),
        dollars=min(filter(None, (limits.dollars, parent.dollars)), default=0),
    )
    run, resources = agent.prepare(agent.opening(task, options), options, parent)
    steps = Steps(run.opening, resources.secrets, is_new=True)
    return start_run(run, resources, steps, None, options, backlog=False), steps


def _resume(agent: RunBuilder, options: RunOptions, parent: ParentRun) -> tuple[Run[Any], Steps]:
    """Its share may have shrunk since it paused, because other sub-agents went on."""
    run = restore(Decoder((line.encode() for line in parent.lines), "a sub-agent's journal"))
    within = Limits(
        tokens=0 if parent.allowance is None else run.control.tokens + parent.allowance,
        dollars=0 if parent.dollars is None else run.control.dollars + parent.dollars,
    )
    approve = [call_id for call_id, each in parent.decisions.items() if each is True]
    deny = {call_id: each or "" for call_id, each in parent.decisions.items() if each is not True}
    resources, resumed = agent.prepare_resume(run, approve, deny, options, parent, within)
    steps = Steps(run.opening, resources.secrets, is_new=False)
    return start_run(run, resources, steps, resumed, options, backlog=False), steps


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
