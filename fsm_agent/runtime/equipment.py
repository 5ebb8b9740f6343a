"""What has to be in place before a run's first step: the model loaded, and every tool known."""

import asyncio
from collections.abc import Callable
from contextlib import AsyncExitStack

from fsm_agent.core.policies import Patterns, unknown_names
from fsm_agent.core.settings import Settings
from fsm_agent.errors import ConfigError
from fsm_agent.runtime.kit import Kit
from fsm_agent.runtime.state import RunState
from fsm_agent.support.text import suggestion
from fsm_agent.tools import Tool, Toolbox


async def equip(
    run: RunState,
    kit: Kit,
    *,
    loaded: Callable[[], None],
    ready: Callable[[], None],
    release: asyncio.Event,
) -> None:
    """Load and connect, then stay connected until `release`: one task must do both."""
    if prepare := getattr(kit.model, "prepare", None):
        await prepare()
    loaded()
    async with AsyncExitStack() as stack:
        found: list[Tool] = []
        for source in kit.tool_sources:
            found += await stack.enter_async_context(source.connect())
        kit.toolbox = kit.toolbox.extended(found) if found else kit.toolbox
        try:
            check_tools(run.settings, run, kit.toolbox)
            if not release.is_set():  # else a source went on connecting after the run had ended
                ready()
        except ConfigError:
            await stack.aclose()  # first, so that no source can wrap the error in its own
            raise
        await release.wait()


def check_tools(settings: Settings, run: RunState, toolbox: Toolbox) -> None:
    policies = settings.policies
    for complaint in unknown_names(policies, toolbox.tools):
        raise ConfigError(complaint[0].upper() + complaint[1:])
    for policy in policies:
        known = toolbox.tools[policy.tool].schema.parameters
        names = known.get("properties")
        closed = names is not None and not known.get("additionalProperties")
        if isinstance(policy, Patterns) and closed and policy.argument not in (names or ()):
            raise ConfigError(
                f"A policy names the argument {policy.argument!r}, which {policy.tool} does not "
                f"have.{suggestion(policy.argument, names or ())}"
            )
    for slot in run.control.slots:
        if slot.call.valid and not slot.answered and slot.call.tool not in toolbox.tools:
            raise ConfigError(
                f"The run has an open call of {slot.call.tool!r}, and this agent has no such tool."
            )
