"""Takes a live run through its stages: connect, drive the loop, shut down, give the result."""

import asyncio
import contextlib
import inspect
import logging
from typing import Any

from attrs import evolve

from fsm_agent import events as news
from fsm_agent.conversation import estimates
from fsm_agent.core import effects
from fsm_agent.core.control import StopReason
from fsm_agent.errors import StoreError
from fsm_agent.result import Result
from fsm_agent.runtime.entries import charged
from fsm_agent.runtime.hooks import attempt
from fsm_agent.runtime.host import AsyncioHost
from fsm_agent.runtime.journal.resume import Paused, Resumption
from fsm_agent.runtime.listeners import Listeners, Reader, report_failure
from fsm_agent.runtime.loop import Log, drive
from fsm_agent.runtime.mailbox import Mailbox
from fsm_agent.runtime.options import RunOptions
from fsm_agent.runtime.resources import Resources, connect
from fsm_agent.runtime.state import RunState

CLOSING_SECONDS = 1.0  # what a closing hook gets when the duration budget has less than that left
DISCONNECT_SECONDS = 10.0

_HURRIED = (
    StopReason.CANCELLED,
    StopReason.MAX_DURATION_EXCEEDED,
)  # these do not wait to disconnect
_log = logging.getLogger(__name__)


class Session:
    """One start or resume of a run, up to its ending or pause. A new run has no `resumption`."""

    def __init__(
        self,
        run: RunState,
        resources: Resources,
        listeners: Listeners,
        journal: Log | None,
        resumption: Resumption | None,
        options: RunOptions,
        mailbox: Mailbox,
    ) -> None:
        self.run = run
        self._resources, self._listeners, self._journal = resources, listeners, journal
        self._resumed, self._ready, self._paused = resumption, False, Paused(run, options)
        self._host = AsyncioHost(run, resources, listeners, journal, resumption, mailbox)
        on_event = options.get("on_event")
        self.mailbox, self._hooks = mailbox, self._host.work.hooks
        self._feeder: asyncio.Task[None] | None = None
        if inspect.iscoroutinefunction(on_event) or inspect.iscoroutinefunction(
            type(on_event).__call__
        ):
            self._feeder = asyncio.create_task(
                self._feed(on_event, listeners.attach(from_start=False))
            )
        elif on_event is not None:
            listeners.callbacks.append(on_event)

    async def live(self) -> Result[Any]:
        run, listeners = self.run, self._listeners
        run.in_use, run.record.publish = True, self._publish
        try:
            with self._resources.tracer.run(run.opening) as trace:
                if self._resources.tracer.active:
                    listeners.callbacks.append(trace)
                if run.ended:
                    await self._finish_journal()
                result = self._result([]) if run.ended else await self._run_until_ending_or_pause()
                listeners.publish(news.RunFinished(result))
            listeners.close()
            return result
        except BaseException as error:
            try:
                if isinstance(error, Exception):
                    with contextlib.suppress(StoreError):  # the first failure is the one to tell
                        await self._finish_journal()
            finally:
                listeners.close(error)
            raise
        finally:
            run.in_use, run.record.publish = False, lambda event: None
            self._host.close()
            if self._journal is not None:
                self._journal.close()
            patience = self._resources.hook_timeout or None
            if self._feeder is not None and not await _join(self._feeder, patience):
                _log.warning("An on_event callback outlasted hook_timeout, and missed events.")

    async def _run_until_ending_or_pause(self) -> Result[Any]:
        host, release = self._host, asyncio.Event()
        connection = asyncio.create_task(
            connect(
                self.run,
                self._resources,
                loaded=host.stopwatch.start,
                ready=self._begin,
                release=release,
            )
        )
        connection.add_done_callback(self._connection_done)
        try:
            await drive(self.run, host)
        except BaseException:
            if self._journal is not None and not (self._resumed or self._ready):
                self._journal.discard()
            raise
        finally:
            undelivered = self.mailbox.close()
            release.set()
            if not self._ready or self.run.control.stop_reason in _HURRIED:
                connection.cancel()
            await host.shut_down()
            await _join(connection, DISCONNECT_SECONDS)
        await self._finish_journal()
        result = self._result(undelivered)
        if self.run.ended:
            await self._hooks.close(result, self._closing_seconds())
        return result

    async def _finish_journal(self) -> None:
        if self._journal is not None:
            await self._journal.finish()

    def _begin(self) -> None:
        if self._resumed is None:
            self._ready = True
            return self._host.start(effects.Begin())
        entry, self._ready = self._resumed.entry(self.run, self._resources.toolbox), True
        record, usage = self.run.record, None
        if record.streaming:  # the lost attempt's request was paid for
            usage = estimates.usage(
                record.view.size + estimates.schemas_size(self._resources.toolbox.schemas), 0
            )
            usage = self._resources.lineup.at(self.run.control).priced(usage)
        self._host.post(evolve(entry, event=evolve(entry.event, **charged(usage)), usage=usage))

    def _connection_done(self, task: asyncio.Task[None]) -> None:
        if task.cancelled() or (error := task.exception()) is None:
            return
        if self._ready:
            _log.warning("A tool source failed: %s", self._hooks.quote(error))
        else:
            self.mailbox.post(error)

    def _publish(self, event: news.Event) -> None:
        if isinstance(event, news.InputDelivered):
            self.mailbox.delivered(event.queue, event.message)
        self._listeners.publish(event)

    def _result(self, undelivered: list[Any]) -> Result[Any]:
        result = self.run.result(self._resources.answer)
        return evolve(
            result,
            undelivered=undelivered or result.undelivered,
            journal=self._journal.path if self._journal else None,
            paused=self._paused if result.stop_reason == StopReason.PAUSED else None,
        )

    def _closing_seconds(self) -> float:
        limit, timeout = self.run.settings.limits.seconds, self._resources.hook_timeout
        if not limit:
            return timeout
        left = max(limit - self.run.control.elapsed, CLOSING_SECONDS)
        return min(left, timeout or left)

    async def _feed(self, on_event: Any, reader: Reader[news.Event]) -> None:
        try:
            async for event in reader:
                if error := (await attempt(on_event, event, seconds=0))[1]:
                    report_failure(error)
        except Exception:  # the run's own failure, which its caller is told of
            return


async def _join(task: asyncio.Task[None], seconds: float | None) -> bool:
    """Whether the task ended in time. If not, it is cancelled."""
    try:
        if not task.done():
            await asyncio.wait((task,), timeout=seconds)
        return task.done()
    finally:
        task.cancel()
