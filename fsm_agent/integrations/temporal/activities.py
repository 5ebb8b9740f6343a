"""The three activities: open a run, perform one effect, and call the closing hooks."""

import asyncio
import contextlib
from collections.abc import AsyncIterator
from typing import Any

import msgspec
from attrs import evolve
from temporalio import activity
from temporalio.client import Client
from temporalio.exceptions import ApplicationError, ApplicationErrorCategory
from temporalio.service import RPCError, RPCStatusCode

from fsm_agent.core import effects
from fsm_agent.core.declarations import plain
from fsm_agent.errors import FsmAgentError, InputError
from fsm_agent.integrations.temporal import guards, rules, wire
from fsm_agent.integrations.temporal.payloads import Converter
from fsm_agent.integrations.temporal.reporter import ActivityReporter
from fsm_agent.integrations.temporal.run_cache import CachedRun, RunCache
from fsm_agent.runtime import handlers
from fsm_agent.runtime.builder import RunBuilder
from fsm_agent.runtime.host import GRACE_SECONDS
from fsm_agent.runtime.journal.format import Encoder
from fsm_agent.runtime.journal.resume import take_code
from fsm_agent.runtime.resources import Resources, Work
from fsm_agent.runtime.state import RunState
from fsm_agent.support.text import clip, describe, redact

HEARTBEAT_SECONDS = 0.5  # the answer to a heartbeat is also how an activity learns of a cancel

_REVIEW_HOOKS = {"before_loop_begin", "after_model_response", "after_loop_iteration"}
_CLOSING_HOOKS = {"after_loop_complete", "on_error"}
_TRANSIENT = (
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
        # Resolved here, so that a missing key keeps the worker from starting.
        self._secrets = agent.resources({}, None).secrets
        rules.check_storable(agent.settings, tuple(self._secrets))
        self._state, self.cache = state, RunCache(client, self._resources)

    @activity.defn(name=wire.OPEN)
    async def open(self, given: Any) -> Any:
        async with self._current_run() as cached:
            request = _request(given)
            opening = self._agent.opening(
                request.prompt, {"history": request.history, "limits": request.limits}
            )
            await cached.connect(run := RunState(opening))
            resources, book = cached.resources, opening.settings.phased
            plan = wire.Plan(
                opening.machine.spec.text,
                evolve(opening.settings, rulebooks=()).to_dict(),
                self._heartbeat_timeout,
                reviews=not _REVIEW_HOOKS.isdisjoint(resources.hooks),
                closes=not _CLOSING_HOOKS.isdisjoint(resources.hooks),
                consults=resources.approve is not None,
                phases=[(str(k), plain(each)) for k, each in book.outline()] if book else [],
                phase=run.control.phase,
            )
            line = Encoder(opening, resources.secrets).opening().decode()
            opened = wire.plain(wire.Opened(line, plan))
            await self._converter().check_size(opened, "The prompt, with its history and the spec,")
            return opened

    @activity.defn(name=wire.PERFORM)
    async def perform(self, given: Any) -> Any:
        job = msgspec.convert(given, wire.Job)
        effect = None if job.order is None else wire.effect_of(job.order)
        async with self._current_run() as cached:
            run = await cached.catch_up(job.number)
            await cached.connect(run)
            reporter = ActivityReporter(self._client, job.number, run, cached.resources)
            await _until_halted(self._work(reporter, cached, effect), reporter)
            return await reporter.report(self._converter())

    @activity.defn(name=wire.CLOSE)
    async def close(self, given: Any) -> None:
        job = msgspec.convert(given, wire.Job)
        async with self._current_run() as cached:
            run, resources = await cached.catch_up(job.number), cached.resources
            reporter = ActivityReporter(self._client, job.number, run, resources)
            hooks = Work(run, resources, reporter).hooks
            await hooks.close(cached.reader.result(resources.answer), resources.hook_timeout)

    async def _work(
        self, reporter: ActivityReporter, cached: CachedRun, effect: effects.Operation | None
    ) -> None:
        # Another activity may have brought the shared record past a job that was given up.
        run = cached.reader.run
        current = run.control.operation
        if run.ended or getattr(effect, "operation", current) != current:
            return
        work, settings = Work(reporter.run, cached.resources, reporter), self._agent.settings
        take_code(settings, run)
        if isinstance(effect, effects.StartTool) and run.control.slots[effect.slot].call.spends:
            reporter.count_at_once()
        if effect is None:
            reporter.post(rules.recovery(work, settings))
        elif rules.must_add(effect, run, settings):
            rules.note_not_started(effect, work)
            reporter.put_off = True
        elif refusal := (
            guards.refusal(effect, run, self._agent, cached.resources)
            or await rules.refusal(effect, work)
        ):
            reporter.post(refusal)
        elif job := handlers.start(effect, work):
            await job

    def _resources(self, run: RunState | None) -> Resources:
        """A run's phases name its models and choices, whatever this worker's agent has."""
        if run is not None:
            take_code(self._agent.settings, run)
        settings = None if run is None else run.settings
        return self._agent.resources({"state": self._state}, self._agent.approve, settings=settings)

    def _converter(self) -> Converter:
        info = activity.info()
        which = (info.activity_id, info.activity_type, info.task_queue)
        return Converter(self._client, info.workflow_id or "", which)

    @contextlib.asynccontextmanager
    async def _current_run(self) -> AsyncIterator[CachedRun]:
        """The current activity's run. It sends heartbeats, and blanks the keys in a failure."""
        info, heartbeats = activity.info(), asyncio.create_task(_send_heartbeats())
        try:
            async with self.cache.use(info.workflow_id or "", info.workflow_run_id or "") as cached:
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
            heartbeats.cancel()


async def _send_heartbeats() -> None:
    while True:
        await asyncio.sleep(HEARTBEAT_SECONDS / 2)
        activity.heartbeat()


async def _until_halted(work: handlers.Job, reporter: ActivityReporter) -> None:
    """Do the work and send its progress, until it is done or the run no longer wants it."""
    jobs = (work, reporter.halted.wait(), reporter.send_progress())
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
        return msgspec.convert({"prompt": given} if isinstance(given, str) else given, wire.Request)
    except msgspec.ValidationError as error:
        raise InputError(
            f"The workflow's input must be text, or have prompt, history and limits: {error}."
        ) from None


def _kind(error: Exception) -> str:
    if isinstance(error, RPCError) and error.status in _TRANSIENT:
        return wire.LOST
    return wire.BAD_INPUT if isinstance(error, InputError) else wire.BROKEN


def _failure(kind: str, text: str) -> ApplicationError:
    """A failure that Temporal logs without a traceback, as the run's result names the cause."""
    return ApplicationError(text, type=kind, category=ApplicationErrorCategory.BENIGN)
