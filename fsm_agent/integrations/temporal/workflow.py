"""The workflow, which opens a run and drives the loop with a `TemporalHost`."""

import asyncio
from collections.abc import Sequence
from datetime import timedelta
from typing import Any

import msgspec
from temporalio import workflow
from temporalio.common import RawValue, RetryPolicy
from temporalio.exceptions import ApplicationError

from fsm_agent.core import events
from fsm_agent.errors import FsmAgentError
from fsm_agent.integrations.temporal import signals, wire
from fsm_agent.integrations.temporal.host import Incoming, TemporalHost
from fsm_agent.integrations.temporal.jobs import NO_LIMIT
from fsm_agent.runtime.entries import Entry
from fsm_agent.runtime.loop import drive

OPENING_HEARTBEAT = timedelta(seconds=10)  # the worker's own setting comes with the opening


@workflow.defn(name=wire.WORKFLOW)
class AgentWorkflow:
    def __init__(self) -> None:
        self._host: TemporalHost | None = None
        self._early: list[Incoming] = []

    @workflow.run
    async def run(self, request: Any = None, checkpoint: Any = None) -> Any:
        if checkpoint is None:
            saved = wire.Checkpoint(await self._open(request))
        else:
            saved = msgspec.convert(checkpoint, wire.Checkpoint)
            saved.steps = []  # the checkpoint itself has put them on record
        self._host = host = TemporalHost(saved)
        for incoming in self._early:
            host.receive(incoming)
        try:
            await drive(host.run, host)
        except FsmAgentError as error:  # a spec that has no row for an event
            raise ApplicationError(str(error), type=wire.BROKEN, non_retryable=True) from None
        if not host.run.ended:
            workflow.continue_as_new(args=[None, wire.plain(host.checkpoint())])
        return wire.plain(await host.finish())

    @workflow.signal(dynamic=True)
    def signal(self, name: str, arguments: Sequence[RawValue]) -> None:
        try:
            read = workflow.payload_converter().from_payload
            incoming = signals.read(name, [read(each.payload) for each in arguments])
        except signals.UNREADABLE as error:
            workflow.logger.warning(
                "The signal %.60r was ignored (%s).", name, type(error).__name__
            )
            return
        if self._host is None:
            self._early.append(incoming)
        else:
            self._host.receive(incoming)

    @workflow.query(name=wire.STATE)
    def state(self) -> Any:
        return wire.plain(self._host.status() if self._host else wire.Status(state="Starting"))

    async def _open(self, request: Any) -> wire.Plan:
        """Opening calls no model, tool or hook, so Temporal may try it again on another worker."""
        opening = workflow.start_activity(
            wire.OPEN,
            request,
            start_to_close_timeout=NO_LIMIT,
            heartbeat_timeout=OPENING_HEARTBEAT,
            retry_policy=RetryPolicy(non_retryable_error_types=[wire.BAD_INPUT, wire.BROKEN]),
        )
        while not opening.done():
            try:
                await workflow.wait_condition(opening.done)
            except asyncio.CancelledError:
                self._early.append(signals.Keyed(Entry(events.Cancel())))
        return msgspec.convert(opening.result(), wire.Opened).plan
