"""The host of a live run: tasks, timers and the journal, on asyncio."""

import asyncio
import random
from operator import attrgetter

from attrs import evolve, fields

from fsm_agent import events as news
from fsm_agent.conversation.messages import Message
from fsm_agent.core import effects, events
from fsm_agent.core.machine import Step
from fsm_agent.runtime import handlers
from fsm_agent.runtime.entries import Entry, charged
from fsm_agent.runtime.handlers import Job, countdown, decided
from fsm_agent.runtime.journal.resume import Resumption
from fsm_agent.runtime.listeners import Listeners
from fsm_agent.runtime.loop import Log
from fsm_agent.runtime.mailbox import Mailbox
from fsm_agent.runtime.resources import Resources, Work
from fsm_agent.runtime.state import RunState, ends_wait
from fsm_agent.runtime.timing import Stopwatch

GRACE_SECONDS = 0.08  # how long cancelled work is waited for

_the_rest = attrgetter(*(each.name for each in fields(Entry)[3:]))


class AsyncioHost:
    """The loop's `Host`, and the `Reporter` of its handlers."""

    def __init__(
        self,
        run: RunState,
        resources: Resources,
        listeners: Listeners,
        journal: Log | None,
        resumption: Resumption | None,
        mailbox: Mailbox,
    ) -> None:
        self._run, self._journal, self._above = run, journal, resources.parent
        self.mailbox = mailbox
        settings = run.settings.tightened(resumption.guards) if resumption else run.settings
        self.stopwatch = Stopwatch(
            run.control.elapsed,
            settings.limits.seconds,
            lambda: mailbox.post(Entry(events.Deadline())),
        )
        self.publish, self.is_watched = listeners.publish, listeners.want_all_events
        self.work = Work(run, resources, self)
        self._tasks: set[asyncio.Task[None]] = set()
        self._given = dict(resumption.decisions) if resumption else {}  # by pending id
        self._just_resumed = resumption is not None
        self._asked: set[tuple[int, str, bool]] = set()  # the approver is asked once about a call
        self._consults = resources.approve is not None
        for queue, messages in run.record.queues.items():
            mailbox.hold(queue, messages)

    async def next_entry(self) -> Entry | None:
        try:
            entry = await self.mailbox.take()
        except asyncio.CancelledError:  # the event loop is shutting down
            if task := asyncio.current_task():
                task.uncancel()
            entry = Entry(events.Cancel())
        if entry is None:
            return None
        event, usage = evolve(entry.event, elapsed=self.stopwatch.elapsed), entry.usage
        if isinstance(event, events.INTERRUPTIONS) and (usage := self.work.charge()):
            event = evolve(event, **charged(usage))
        return Entry(event, entry.message, usage, *_the_rest(entry))  # quicker than `evolve`

    def write(self, entry: Entry, step: Step) -> None:
        if self._journal is not None:
            self._journal.append(self._run.steps + 1, entry, step)
        if isinstance(entry.event, events.Received):  # a later reply may use an id again
            self._given.clear()
        if self._run.asking and ends_wait(entry, step):
            self.stopwatch.start()

    def start(self, effect: effects.Effect) -> None:
        match effect:
            case effects.BackOff():
                seconds = countdown(effect, self._run.settings.retry, random.random())
                self.publish(news.RetryScheduled(effect.attempt, seconds, self._run.record.trouble))
                self.spawn(self._count_down(effect, seconds))
            case effects.Ask():
                self.stopwatch.stop()
                self.spawn(self._ask(effect))
            case effects.Suspend():
                self.mailbox.post(None)
            case effects.Operation():
                self.spawn(handlers.start(effect, self.work))

    def spawn(self, job: Job | None) -> None:
        if job is not None:
            task = asyncio.create_task(job)
            self._tasks.add(task)
            task.add_done_callback(self._reap)

    async def shut_down(self) -> None:
        self.stopwatch.stop()
        for task in self._tasks:
            task.cancel()
        if self._tasks:
            await asyncio.wait(self._tasks, timeout=GRACE_SECONDS)

    def close(self) -> None:
        self.mailbox.close()
        del self.work  # it refers back to this host, so the run would wait for the collector

    def post(self, entry: Entry) -> None:
        self.mailbox.post(entry)

    def post_from_thread(self, entry: Entry) -> None:
        self.mailbox.post_from_thread(entry)

    def note_waiting(self, entry: Entry) -> None:
        if entry.event.for_spec(self._run.opening.machine.spec):
            self.post(entry)

    def offer(self, queue: effects.Queue, message: Message) -> bool:
        return self.mailbox.offer(queue, message)

    async def settle(self) -> None:
        if self._run.ended:  # user code swallowed the cancellation
            raise asyncio.CancelledError
        await self.mailbox.settle()

    async def make_durable(self) -> None:
        if self._journal is not None:
            await self._journal.sync()
        await self._above.make_durable()

    async def _count_down(self, effect: effects.BackOff, seconds: float) -> None:
        await asyncio.sleep(seconds)
        self.spawn(handlers.start(effect, self.work))

    async def _ask(self, effect: effects.Ask) -> None:
        run = self._run
        questions = {key: each for key, each in run.questions().items() if each[0] in effect.slots}
        decisions = {key: self._given.pop(key) for key in questions if key in self._given}
        somebody_is_there, self._just_resumed = self._consults or self._just_resumed, False
        calls = {
            (effect.operation, key, run.control.slots[slot].amended): call
            for key, (slot, call) in questions.items()
            if key not in decisions
        }
        fresh = tuple(call for key, call in calls.items() if key not in self._asked)
        self._asked.update(calls)
        if fresh:
            self.publish(news.ApprovalRequested(fresh))
            decisions |= await handlers.consult_approver(fresh, self.work)
        if decisions or (somebody_is_there and not effect.slots):
            self.post(decided(effect.operation, decisions, run))
        else:  # under a spec without this event, the run is suspended
            event = events.Unattended(operation=effect.operation)
            known = event.for_spec(self._run.opening.machine.spec)
            self.mailbox.post(None if known is None else Entry(known))

    def _reap(self, task: asyncio.Task[None]) -> None:
        self._tasks.discard(task)
        if not task.cancelled() and (error := task.exception()) is not None:
            self.mailbox.post(error)
