"""The three activities: open a run, perform one effect, and tell the hooks of the ending."""

import asyncio
import contextlib
from collections.abc import AsyncIterator
from typing import Any

import msgspec
from temporalio import activity
from temporalio.client import Client
from temporalio.exceptions import ApplicationError, ApplicationErrorCategory
from temporalio.service import RPCError, RPCStatusCode

from fsm_agent.core import effects
from fsm_agent.errors import FsmAgentError, InputError
from fsm_agent.integrations.temporal import guards, payloads, wire
from fsm_agent.integrations.temporal.reporter import ActivityReporter
from fsm_agent.integrations.temporal.run_cache import CachedRun, RunCache
from fsm_agent.runtime import handlers
from fsm_agent.runtime.builder import RunBuilder
from fsm_agent.runtime.host import GRACE_SECONDS
from fsm_agent.runtime.journal.format import Encoder
from fsm_agent.runtime.resources import Work
from fsm_agent.runtime.state import RunState
from fsm_agent.support.text import clip, describe, redact

HEARTBEAT_SECONDS = 0.5  # the answer to a heartbeat is also how an activity learns of a cancel

_REVIEWS = {"before_loop_begin", "after_model_response", "after_loop_iteration"}
_CLOSINGS = {"after_loop_complete", "on_error"}
_PASSING = (
    RPCStatusCode.UNAVAILABLE,
    RPCStatusCode.DEADLINE_EXCEEDED,
    RPCStatusCode.RESOURCE_EXHAUSTED,
    RPCStatusCode.CANCELLED,
)


class Activities:
    def __init__(
        self, client: Client, agent: RunBuilder, state: Any, heartbeat_timeout: float
    ) -> None:
        self._client, self._agent, self._heartbeat_timeout = client, agent, heartbeat_timeout
        self._secrets = agent.resources(
            {}, None
        ).secrets  # so a missing key stops the worker's start
        self.cache = RunCache(client, lambda: agent.resources({"state": state}, agent.approve))

    @activity.defn(name=wire.OPEN)
    async def open(self, given: Any) -> Any:
        async with self._attending() as cached:
            request, resources = _request(given), cached.resources
            opening = self._agent.opening(
                request.prompt, {"history": request.history, "limits": request.limits}
            )
            await cached.connect(RunState(opening))
            plan = wire.Plan(
                opening.machine.spec.text,
                opening.settings.to_dict(),
                self._heartbeat_timeout,
                reviews=not _REVIEWS.isdisjoint(resources.hooks),
                closes=not _CLOSINGS.isdisjoint(resources.hooks),
                consults=resources.approve is not None,
            )
            opened = wire.plain(
                wire.Opened(Encoder(opening, resources.secrets).opening().decode(), plan)
            )
            if not await payloads.of_current_activity(self._client).fits(opened):
                raise InputError(payloads.too_large("The prompt, with its history and the spec,"))
            return opened

    @activity.defn(name=wire.PERFORM)
    async def perform(self, given: Any) -> Any:
        job = msgspec.convert(given, wire.Job)
        assert job.order is not None
        effect = wire.effect_of(job.order)
        async with self._attending() as cached:
            run = await cached.catch_up(job.number)
            await cached.connect(run)
            reporter = ActivityReporter(self._client, job.number, run, cached.resources)
            await _until_halted(self._work(reporter, cached, effect), reporter)
            return await reporter.report(payloads.of_current_activity(self._client))

    @activity.defn(name=wire.CLOSE)
    async def close(self, given: Any) -> None:
        job = msgspec.convert(given, wire.Job)
        async with self._attending() as cached:
            run, resources = await cached.catch_up(job.number), cached.resources
            hooks = Work(
                run, resources, ActivityReporter(self._client, job.number, run, resources)
            ).hooks
            await hooks.close(cached.reader.result(resources.answer), resources.hook_timeout)

    async def _work(
        self, reporter: ActivityReporter, cached: CachedRun, effect: effects.Operation
    ) -> None:
        # Another activity may have brought the shared record past a job that was given up.
        run = cached.reader.run
        current = run.control.operation
        if run.ended or getattr(effect, "operation", current) != current:
            return
        if refusal := guards.refusal(effect, run, self._agent, cached.resources):
            reporter.post(refusal)
        elif job := handlers.start(effect, Work(reporter.run, cached.resources, reporter)):
            await job

    @contextlib.asynccontextmanager
    async def _attending(self) -> AsyncIterator[CachedRun]:
        """Heartbeat throughout, and let no failure reach the history but as a line without keys."""
        info, beating = activity.info(), asyncio.create_task(_beat())
        try:
            workflow_id, run_id = info.workflow_id or "", info.workflow_run_id or ""
            async with self.cache.use(workflow_id, run_id) as cached:
                yield cached
        except asyncio.CancelledError:
            details = activity.cancellation_details()
            if details is not None and details.cancel_requested:
                raise
            raise _failure(wire.LOST, "The worker gave up the activity.") from None
        except Exception as error:
            text = str(error) if isinstance(error, FsmAgentError) else describe(error)
            raise _failure(_kind(error), clip(redact(text, self._secrets), 4_000)) from None
        finally:
            beating.cancel()


async def _beat() -> None:
    while True:
        await asyncio.sleep(HEARTBEAT_SECONDS / 2)
        activity.heartbeat()


async def _until_halted(work: handlers.Job, reporter: ActivityReporter) -> None:
    """Do the work and send its progress, until it is done or the run no longer wants it."""
    jobs = (work, reporter.halted.wait(), reporter.dispatch())
    tasks = [asyncio.create_task(job) for job in jobs]
    try:
        done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.wait(tasks, timeout=GRACE_SECONDS)
    for task in done:
        task.result()


def _request(given: Any) -> wire.Request:
    try:
        return (
            wire.Request(given) if isinstance(given, str) else msgspec.convert(given, wire.Request)
        )
    except msgspec.ValidationError as error:
        raise InputError(
            f"The workflow's input must be text, or have prompt, history and limits: {error}."
        ) from None


def _kind(error: Exception) -> str:
    if isinstance(error, RPCError) and error.status in _PASSING:
        return wire.LOST
    return wire.BAD_INPUT if isinstance(error, InputError) else wire.BROKEN


def _failure(kind: str, text: str) -> ApplicationError:
    """Benign spares the worker's log a traceback: the run's result names the cause."""
    return ApplicationError(text, type=kind, category=ApplicationErrorCategory.BENIGN)
