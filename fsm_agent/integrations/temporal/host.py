"""The host of a run inside a workflow: activities, durable timers and signals."""

import asyncio
import contextlib
from collections import deque

from attrs import evolve
from temporalio import workflow

from fsm_agent.core import effects, events
from fsm_agent.core.machine import Step
from fsm_agent.integrations.temporal import wire
from fsm_agent.integrations.temporal.approvals import Approvals
from fsm_agent.integrations.temporal.jobs import NO_LIMIT, Jobs
from fsm_agent.integrations.temporal.signals import Decision, Keyed
from fsm_agent.integrations.temporal.workflow_state import WorkflowState
from fsm_agent.runtime.entries import Entry, charged
from fsm_agent.runtime.handlers import countdown
from fsm_agent.runtime.journal.format import Encoder
from fsm_agent.runtime.mailbox import CAPACITY
from fsm_agent.runtime.state import ends_wait
from fsm_agent.runtime.timing import Stopwatch

# A workflow this long hands over to a new one. Temporal warns at 10,240 events or 10 MB.
FULL_EVENTS = 8_000
FULL_BYTES = 8_000_000

Incoming = Keyed | Decision | wire.Report

_QUEUES: dict[str, effects.Queue] = {"steer": "steering", "follow_up": "follow_up"}


class TemporalHost:
    """`next_entry` gives None when the history is full, and the workflow must continue as new."""

    def __init__(self, saved: wire.Checkpoint) -> None:
        self.run = run = WorkflowState(saved)
        self._saved, self._encoder = saved, Encoder(run.opening)
        self._inbox: deque[Keyed | Decision] = deque()
        self._interruptions: list[Keyed] = []
        self._approvals = Approvals(run, saved.question)
        self._jobs = Jobs(saved, self._inbox.append, self._approvals.note_consulted)
        self._key = ""  # of the entry that the loop is taking
        self._recovering: object = None  # the progress for which a worker was asked to recover
        self._countdown: asyncio.TimerHandle | None = None
        limit, zero = run.settings.limits.seconds, saved.clock_zero
        self._stopwatch = Stopwatch(
            saved.elapsed if zero is None else workflow.time() - zero,
            limit if limit < NO_LIMIT.total_seconds() else 0,
            lambda: self.receive(Keyed(Entry(events.Deadline()))),
        )
        if saved.question.ask is None:
            self._stopwatch.start()
        if saved.control is None:
            self.start(effects.Begin())

    def receive(self, incoming: Incoming) -> None:
        if isinstance(incoming, wire.Report):
            self._jobs.receive(incoming)
        elif isinstance(incoming, Keyed) and isinstance(incoming.entry.event, events.INTERRUPTIONS):
            self._interruptions.append(incoming)
        else:
            self._inbox.append(incoming)

    async def next_entry(self) -> Entry | None:
        self._approvals.forget_settled()
        while (taken := self._take()) is None:
            if not self._is_full():
                self._jobs.launch()
                if self._must_recover():
                    self._recovering = self._progress()
                    self._jobs.recover()
            elif not self._jobs.busy and self._countdown is None:
                return None
            await self._wait()
        self._key, entry = taken.key, taken.entry
        event, usage = evolve(entry.event, elapsed=self._stopwatch.elapsed), entry.usage
        if isinstance(event, events.INTERRUPTIONS) and (owed := self._jobs.charge()):
            event, usage = evolve(event, **charged(owed)), owed
        return evolve(entry, event=event, usage=usage)

    def write(self, entry: Entry, step: Step) -> None:
        if self._key:
            data = self._encoder.entry(Entry(entry.event, usage=entry.usage)) | {"key": self._key}
        else:
            data = self._encoder.entry(entry)
        self._saved.steps.append(wire.plain(data))
        if self._saved.question.ask is not None and ends_wait(entry, step):
            self._approvals.close()
            self._jobs.abandon(effects.Ask)
            self._saved.lost = False  # in a pause, only the approve callback can have been lost
            self._stopwatch.start()

    def start(self, effect: effects.Effect) -> None:
        plan = self._saved.plan
        match effect:
            case effects.BackOff():
                seconds = countdown(effect, self.run.settings.retry, workflow.random().random())
                self._countdown = asyncio.get_running_loop().call_later(
                    min(seconds, NO_LIMIT.total_seconds()), self._retry_due, effect
                )
            case effects.Ask():
                self._stopwatch.stop()
                if (fresh := self._approvals.ask(effect)) and plan.consults:
                    self._jobs.add(fresh)
            # With no hook to call, these two need no activity.
            case effects.Begin() | effects.ReviewReply() if not plan.reviews:
                self._inbox.append(Keyed(Entry(effect.answer())))
            case effects.Operation():
                self._jobs.add(effect)

    def status(self) -> wire.Status:
        run, control = self.run, self.run.control
        decided = self._approvals.decisions()
        return wire.Status(
            state=control.state,
            stop_reason=control.stop_reason,
            iterations=control.iterations,
            usage=run.record.usage,
            seconds=control.elapsed,
            retry_attempt=control.retries,
            pending=[call for _, call in run.questions().values() if call.id not in decided],
            dropped=self._saved.dropped,
        )

    def checkpoint(self) -> wire.Checkpoint:
        saved = self._saved
        self.run.save(saved)
        saved.elapsed = self._stopwatch.elapsed
        saved.clock_zero = workflow.time() - saved.elapsed if saved.question.ask is None else None
        return saved

    async def finish(self) -> wire.Ending:
        """Cancel the running activities, and call the closing hooks at most once."""
        self._stopwatch.stop()
        self._jobs.abandon()
        if self._saved.plan.closes:
            closing = self._jobs.send(wire.CLOSE, "Finish", undelivered=self._undelivered())
            while not closing.done():
                with contextlib.suppress(asyncio.CancelledError):  # the run has ended already
                    await workflow.wait_condition(closing.done)
            if closing.exception() is not None:
                workflow.logger.warning("The closing hooks may not have run to their end.")
        return wire.Ending(self.run.control.stop_reason, self._saved.steps, self._undelivered())

    def _take(self) -> Keyed | None:
        # Temporal hands over signals and timers first, even if a result reached it before them.
        self._inbox += self._interruptions
        self._interruptions.clear()
        while self._inbox:
            incoming = self._inbox.popleft()
            if isinstance(incoming, Decision):
                self._approvals.receive(incoming)
            elif self._has_room(incoming):
                return incoming
        if answer := self._approvals.answer():
            return Keyed(answer)
        return self._recovery() if self._must_recover() else None

    def _must_recover(self) -> bool:
        """`recovered` treats every running call as lost, so it waits for the others to finish."""
        return self._saved.lost and not self._jobs.busy and not self._saved.orders

    def _recovery(self) -> Keyed | None:
        """The `recovered` entry. Only a worker knows the rules to add, or a lost call's move."""
        saved = self._saved
        found, self._jobs.recovery = self._jobs.recovery, None
        if not (saved.put_off or saved.plan.phases):
            found = Keyed(Entry(events.Recovered()))
        elif found is None or self._recovering != self._progress():
            return None
        saved.lost = saved.put_off = False
        return found

    def _progress(self) -> object:
        return self.run.control.operation, self.run.control.slots

    def _has_room(self, incoming: Keyed) -> bool:
        queue = _QUEUES.get(incoming.entry.event.name)
        if queue is None or self.run.queued[queue] < CAPACITY[queue]:
            return True
        workflow.logger.warning("The %s queue is full: a message was dropped.", queue)
        self._saved.dropped += 1
        return False

    async def _wait(self) -> None:
        self._jobs.changed = False
        try:
            await workflow.wait_condition(
                lambda: bool(self._inbox or self._interruptions or self._jobs.changed)
            )
        except asyncio.CancelledError:  # Temporal's own cancellation
            self.receive(Keyed(Entry(events.Cancel())))

    def _is_full(self) -> bool:
        info = workflow.info()
        return (
            info.get_current_history_length() >= FULL_EVENTS
            or info.get_current_history_size() >= FULL_BYTES
        )

    def _retry_due(self, effect: effects.BackOff) -> None:
        self._countdown = None
        self._inbox.append(Keyed(Entry(effect.answer())))

    def _undelivered(self) -> list[str]:
        """The keys of the steering and follow-ups that came after the ending."""
        late = (each for each in self._inbox if isinstance(each, Keyed))
        keys = [each.key for each in late if each.entry.event.name in _QUEUES]
        return keys[: sum(CAPACITY.values())]
