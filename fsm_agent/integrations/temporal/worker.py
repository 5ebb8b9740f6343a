"""Runs a Temporal worker for an agent."""

import asyncio
import contextlib
from collections.abc import AsyncIterator
from datetime import timedelta
from typing import Any

from temporalio.client import Client
from temporalio.worker import Replayer, Worker
from temporalio.worker.workflow_sandbox import SandboxedWorkflowRunner, SandboxRestrictions

from fsm_agent.agent import Agent
from fsm_agent.core import checks
from fsm_agent.integrations.temporal import wire
from fsm_agent.integrations.temporal.activities import HEARTBEAT_SECONDS, Activities
from fsm_agent.integrations.temporal.workflow import AgentWorkflow
from fsm_agent.integrations.temporal.workflow_state import machine_of

SHORTEST_HEARTBEAT_TIMEOUT, LONGEST_HEARTBEAT_TIMEOUT = 2, 86_400
SHUTDOWN_SECONDS = 10


@contextlib.asynccontextmanager
async def serve(
    client: Client,
    agent: Agent[Any],
    *,
    task_queue: str = wire.TASK_QUEUE,
    state: Any = None,
    heartbeat_timeout: float = 15,
    **options: Any,
) -> AsyncIterator[Worker]:
    """Work on the runs of a task queue, for as long as the block lasts.

    Tools and hooks get `state`. A worker that is silent for `heartbeat_timeout` seconds counts as
    lost. `options` go to Temporal's `Worker`.
    """
    checks.arguments(checks.seconds, heartbeat_timeout=heartbeat_timeout)
    if not SHORTEST_HEARTBEAT_TIMEOUT <= heartbeat_timeout <= LONGEST_HEARTBEAT_TIMEOUT:
        raise checks.refuse("heartbeat_timeout", "from 2 seconds to a day", heartbeat_timeout)
    activities = Activities(client, agent._builder, state, heartbeat_timeout)
    # Compiled now, outside the time limit of a workflow task.
    machine_of(agent._builder.machine.spec.text)
    defaults: dict[str, Any] = {
        "workflow_runner": _runner(),
        "max_heartbeat_throttle_interval": timedelta(seconds=HEARTBEAT_SECONDS),
        "sticky_queue_schedule_to_start_timeout": timedelta(seconds=SHORTEST_HEARTBEAT_TIMEOUT),
        "graceful_shutdown_timeout": timedelta(seconds=SHUTDOWN_SECONDS),
    }
    worker = Worker(
        client,
        task_queue=task_queue,
        workflows=[AgentWorkflow],
        activities=[activities.open, activities.perform, activities.close],
        **defaults | options,
    )
    sweeping = asyncio.create_task(activities.cache.sweep())
    try:
        async with worker:
            yield worker
    finally:
        sweeping.cancel()
        await activities.cache.close()


def replayer(**options: Any) -> Replayer:
    """Temporal's `Replayer` for the workflow: it tells whether this release can take a run over."""
    return Replayer(workflows=[AgentWorkflow], workflow_runner=_runner(), **options)


def _runner() -> SandboxedWorkflowRunner:
    """These modules keep no state of a run, so the sandbox need not load them anew for each."""
    modules = ("fsm_agent", "attr", "attrs", "msgspec", "transitions", "yaml")
    return SandboxedWorkflowRunner(
        restrictions=SandboxRestrictions.default.with_passthrough_modules(*modules)
    )
