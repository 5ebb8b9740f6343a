"""Applies the guards that a worker's agent has and a run lacks.

A workflow keeps the settings that it started with, so the worker that is asked to do the work has
to check these guards itself. It can refuse a tool call or end the run, but not pause it.
"""

import copy
import logging

from attrs import evolve

from fsm_agent.conversation import wording
from fsm_agent.conversation.messages import Message, ToolCall
from fsm_agent.core import batch, effects, events
from fsm_agent.core.budgets import BUDGETS
from fsm_agent.core.settings import Settings
from fsm_agent.errors import ConfigError
from fsm_agent.runtime.builder import RunBuilder
from fsm_agent.runtime.entries import Entry, Ruling
from fsm_agent.runtime.handlers.reply import judge
from fsm_agent.runtime.journal.resume import guards_of, recovered
from fsm_agent.runtime.resources import Resources, check_tools
from fsm_agent.runtime.state import RunState

NEEDS_APPROVAL = "it needs approval. Call it again, and a person will be asked."

_log = logging.getLogger(__name__)


def refusal(
    effect: effects.Operation, run: RunState, agent: RunBuilder, resources: Resources
) -> Entry | None:
    """The answer to a tool call that the agent forbids. A `ConfigError` ends the run."""
    guards = guards_of(agent.settings, agent.machine, run)
    # Without the first agent's limits, a lower one may be one that the run was told to raise.
    if isinstance(effect, effects.CallModel) and run.opening.launch.limits:
        for budget in BUDGETS:
            if budget.is_spent(run.settings.tightened(guards).limits, run.control):
                raise ConfigError(f"The run has reached this worker's lower {budget.key}.")
    if not isinstance(effect, effects.StartTool):
        return None
    guards = evolve(guards, need_approval=resources.toolbox.need_approval)
    if (text := _objection(effect.slot, run, guards, resources)) is None:
        return None
    call = run.record.calls[effect.slot]
    _log.warning("A call of %s is refused by a guard that its run lacks. %s", call.name, text)
    if run.control.slots[effect.slot].crashed:
        text = wording.CRASHED
    return denial(effect, call, text)


def denial(
    effect: effects.StartTool, call: ToolCall, text: str, ruling: Ruling | None = None
) -> Entry:
    return Entry(
        events.ToolDone(operation=effect.operation, slot=effect.slot, outcome="denied"),
        Message("tool", text, tool_call_id=call.id, name=call.name, is_error=True),
        ruling=ruling,
    )


def _objection(at: int, run: RunState, guards: Settings, resources: Resources) -> str | None:
    """Why the call in this slot must not run, in words for the model."""
    slots, call = run.control.slots, run.record.calls[at]
    stricter = copy.copy(run)
    settings = stricter.settings = run.settings.tightened(guards)
    if added := settings.policies[len(run.settings.policies) :]:
        check_tools(guards, run, resources.toolbox)
    found = recovered(run, guards, resources.toolbox.tools)
    # The policies' states have already counted the calls that are done.
    unfinished = [evolve(each, status="refused") if each.answered else each for each in slots]
    others = batch.other_calls(unfinished, at, run.settings.parallel_tool_calls)
    rejected = dict(found.rejected).get(at)
    if added and at not in run.record.changes:  # an older history lacks the call's defaults
        if isinstance(judged := judge(call, stricter, resources), str):
            return judged
        rejected = judged.rejected_by
    if rejected is not None:
        return wording.refused(settings.policies[rejected])
    for policy, state in zip(added, found.policies, strict=True):
        if policy.tool == call.name and policy.forbids(state, others):
            return wording.refused(policy)
    if at in found.held:
        return wording.denied(NEEDS_APPROVAL)
    if others.beside and (at in found.alone or not settings.parallel_tool_calls):
        return wording.denied("it may not run beside other calls. Call it on its own.")
    tool = resources.toolbox.tools.get(call.name)
    return wording.CRASHED if slots[at].crashed and tool and not tool.idempotent else None
