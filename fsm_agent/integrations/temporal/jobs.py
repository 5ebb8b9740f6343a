"""Schedules a workflow's activities, and turns their reports and failures into entries."""

from collections.abc import Callable
from datetime import timedelta
from functools import partial
from typing import Any

import msgspec
from attrs import define
from temporalio import exceptions, workflow
from temporalio.common import RetryPolicy

from fsm_agent.conversation.messages import Usage
from fsm_agent.core import effects, events
from fsm_agent.integrations.temporal import wire
from fsm_agent.integrations.temporal.signals import Keyed
from fsm_agent.runtime.entries import Entry, charged
from fsm_agent.runtime.journal.format import read_entry

# The largest results of this many activities still fit in the history of a full workflow.
MAX_AT_ONCE = 24
NO_LIMIT = timedelta(days=3650)  # the run's own timeouts are enforced inside the activity


@define
class _Running:
    effect: effects.Operation | None  # None for a recovery
    handle: workflow.ActivityHandle[Any]
    received: int = 0  # how many of its entries have arrived


class Jobs:
    """The queued and running activities. What must survive a continue-as-new is kept in `saved`."""

    def __init__(
        self,
        saved: wire.Checkpoint,
        post: Callable[[Keyed], None],
        consulted: Callable[[effects.Ask], None],
    ) -> None:
        self._saved, self._post, self._consulted = saved, post, consulted
        self._running: dict[int, _Running] = {}
        self._owed: Usage | None = None
        self.recovery: Keyed | None = None  # what the last `recover` has given
        self.changed = False  # a job has ended since this was last reset

    @property
    def busy(self) -> bool:
        return bool(self._running)

    def add(self, effect: effects.Operation) -> None:
        self._saved.orders.append(wire.order_of(effect))

    def launch(self) -> None:
        orders = self._saved.orders
        while orders and len(self._running) < MAX_AT_ONCE:
            order = orders.pop(0)
            self._watch(wire.effect_of(order), self.send(wire.PERFORM, order.name, order=order))

    def recover(self) -> None:
        """Have a worker work out the `recovered` entry."""
        self._watch(None, self.send(wire.PERFORM, "Recover"))

    def send(self, activity: str, summary: str, **fields: Any) -> workflow.ActivityHandle[Any]:
        """Schedule an activity. Its input carries the steps since the last one into the history."""
        saved = self._saved
        saved.jobs += 1
        job, saved.steps = wire.Job(saved.jobs, saved.steps, **fields), []
        return workflow.start_activity(
            activity,
            wire.plain(job),
            summary=summary,
            start_to_close_timeout=NO_LIMIT,
            heartbeat_timeout=timedelta(seconds=saved.plan.heartbeat_timeout),
            retry_policy=RetryPolicy(maximum_attempts=1),
        )

    def receive(self, report: wire.Report) -> None:
        """Post the report's new entries, unless its job was abandoned."""
        job = self._running.get(report.job)
        if job is None or report.first > job.received:
            return
        self._owed = report.owed
        for index in range(job.received - report.first, len(report.entries)):
            keyed = Keyed(read_entry(report.entries[index]), report.key(index))
            if job.effect is None:
                self.recovery = keyed
            else:
                self._post(keyed)
            job.received += 1
        if report.put_off:
            self._saved.lost = self._saved.put_off = True

    def charge(self) -> Usage | None:
        """The estimated usage of a stream that was cut short. A second call gives None."""
        owed, self._owed = self._owed, None
        return owed

    def abandon(self, kind: type = object) -> None:
        """Drop or cancel the jobs whose effect is of this kind."""
        saved = self._saved
        saved.orders = [each for each in saved.orders if not isinstance(wire.effect_of(each), kind)]
        for number, job in list(self._running.items()):
            if isinstance(job.effect, kind):
                del self._running[number]
                job.handle.cancel()

    def _watch(
        self, effect: effects.Operation | None, handle: workflow.ActivityHandle[Any]
    ) -> None:
        self._running[self._saved.jobs] = _Running(effect, handle)
        handle.add_done_callback(partial(self._on_done, self._saved.jobs))

    def _on_done(self, number: int, handle: workflow.ActivityHandle[Any]) -> None:
        error = None if handle.cancelled() else handle.exception()
        if (job := self._running.get(number)) is None:
            return
        if error is not None:
            self._fail(job.effect, error.__cause__ or error)
        else:
            self.receive(msgspec.convert(handle.result(), wire.Report))
            if isinstance(job.effect, effects.Ask):
                self._consulted(job.effect)
        del self._running[number]
        self.changed = True

    def _fail(self, effect: effects.Operation | None, cause: BaseException) -> None:
        usage = self.charge()
        event: events.Event
        if isinstance(cause, exceptions.FailureError) and not _is_loss(cause):
            event, text = events.HookFailed(**charged(usage)), cause.message[:4_000]
        elif effect is None:
            return
        elif effect.lost is not None:
            event = effect.answer(effect.lost, **charged(usage))
            text = "The worker that was calling the model was lost."
        else:
            self._saved.lost = True
            return
        self._post(Keyed(Entry(event, usage=usage, text=text)))


def _is_loss(cause: exceptions.FailureError) -> bool:
    if isinstance(cause, exceptions.ApplicationError):
        return cause.type == wire.LOST
    return isinstance(cause, exceptions.TimeoutError)
