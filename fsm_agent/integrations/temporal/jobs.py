"""The activities of a run, as the workflow sees them: which wait, which are out, what came back."""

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
from fsm_agent.runtime.entries import Entry
from fsm_agent.runtime.journal.format import read_entry

# So many payloads of the largest size still fit the history that is left when a workflow is full.
MAX_AT_ONCE = 24
NO_LIMIT = timedelta(days=3650)  # the run's own timeouts are enforced inside the activity


@define
class _Flight:
    effect: effects.Operation
    handle: workflow.ActivityHandle[Any]
    heard: int = 0  # how many of its entries


class Jobs:
    """Keeps its lasting state in `saved`, so that it is handed on as it stands."""

    def __init__(
        self,
        saved: wire.Checkpoint,
        post: Callable[[Keyed], None],
        consulted: Callable[[effects.Ask], None],
    ) -> None:
        self._saved, self._post, self._consulted = saved, post, consulted
        self._flights: dict[int, _Flight] = {}
        self._owed: Usage | None = None
        self.changed = False  # a job has ended since this was last reset

    @property
    def out(self) -> bool:
        return bool(self._flights)

    def add(self, effect: effects.Operation) -> None:
        self._saved.orders.append(wire.order_of(effect))

    def launch(self) -> None:
        orders = self._saved.orders
        while orders and len(self._flights) < MAX_AT_ONCE:
            order = orders.pop(0)
            handle = self.send(wire.PERFORM, order.name, order=order)
            self._flights[self._saved.jobs] = _Flight(wire.effect_of(order), handle)
            handle.add_done_callback(partial(self._land, self._saved.jobs))

    def send(self, activity: str, summary: str, **fields: Any) -> workflow.ActivityHandle[Any]:
        """Schedule an activity, which puts the steps so far on record before it can start."""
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

    def hear(self, report: wire.Report) -> None:
        """Take the entries that are new. A job that was given up has no more to say."""
        flight = self._flights.get(report.job)
        if flight is None or report.first > flight.heard:
            return
        self._owed = report.owed
        for index in range(flight.heard - report.first, len(report.entries)):
            self._post(Keyed(read_entry(report.entries[index]), report.key(index)))
            flight.heard += 1

    def charge(self) -> Usage | None:
        """What a stream that will never report has cost, once."""
        owed, self._owed = self._owed, None
        return owed

    def abandon(self, kind: type = object) -> None:
        """Give up the jobs whose effect is of this kind."""
        saved = self._saved
        saved.orders = [each for each in saved.orders if not isinstance(wire.effect_of(each), kind)]
        for number, flight in list(self._flights.items()):
            if isinstance(flight.effect, kind):
                del self._flights[number]
                flight.handle.cancel()

    def _land(self, number: int, handle: workflow.ActivityHandle[Any]) -> None:
        error = None if handle.cancelled() else handle.exception()
        if (flight := self._flights.get(number)) is None:
            return
        if error is not None:
            self._fail(flight.effect, error.__cause__ or error)
        else:
            self.hear(msgspec.convert(handle.result(), wire.Report))
            if isinstance(flight.effect, effects.Ask):
                self._consulted(flight.effect)
        del self._flights[number]
        self.changed = True

    def _fail(self, effect: effects.Operation, cause: BaseException) -> None:
        usage = self.charge()
        tokens = usage.total_tokens if usage else 0
        event: events.Event
        if isinstance(cause, exceptions.FailureError) and not _is_loss(cause):
            event, text = events.HookFailed(tokens=tokens), cause.message[:4_000]
        elif effect.lost is not None:
            event = effect.answer(effect.lost, tokens=tokens)
            text = "The worker that was calling the model was lost."
        else:
            self._saved.lost = True
            return
        self._post(Keyed(Entry(event, usage=usage, text=text)))


def _is_loss(cause: exceptions.FailureError) -> bool:
    if isinstance(cause, exceptions.ApplicationError):
        return cause.type == wire.LOST
    return isinstance(cause, exceptions.TimeoutError)
