"""The `Reporter` of an activity. It collects a job's entries and sends them to the workflow."""

import asyncio
import contextlib
import copy
import logging
from collections.abc import Iterable
from itertools import takewhile
from typing import Any

from attrs import evolve
from msgspec.structs import replace
from temporalio import activity
from temporalio.client import AsyncActivityCancelledError, Client

from fsm_agent import events as news
from fsm_agent.conversation import estimates
from fsm_agent.conversation.messages import Message
from fsm_agent.core import events
from fsm_agent.core.effects import Queue
from fsm_agent.errors import FsmAgentError, IllegalEventError
from fsm_agent.integrations.temporal import wire
from fsm_agent.integrations.temporal.payloads import Converter, too_large
from fsm_agent.rules import history
from fsm_agent.rules.ledger import MAX_MEMORY_BYTES, Ledger, Note
from fsm_agent.runtime.entries import Entry
from fsm_agent.runtime.journal.format import Encoder
from fsm_agent.runtime.ledgers import Ledgers
from fsm_agent.runtime.resources import Resources
from fsm_agent.runtime.state import RunState

PROGRESS_SECONDS = 0.25  # entries of a job that goes on for longer are sent ahead, as a signal
SMALL_VALUES_BYTES = 100_000  # what a call keeps in memories at least, if it cannot keep all

_log = logging.getLogger(__name__)


class ActivityReporter:
    def __init__(self, client: Client, job: int, run: RunState, resources: Resources) -> None:
        self._client, self._job, self._resources = client, job, resources
        # It shares the record, but its control moves on with each entry, as the workflow's will.
        self.run = copy.copy(run)
        self._encoder = Encoder(run.opening, resources.secrets)
        self._loop = asyncio.get_running_loop()
        self._entries: list[Entry] = []
        self._sent = 0
        self._sending = asyncio.Lock()
        self._info = info = activity.info()
        self._workflow = client.get_workflow_handle(
            info.workflow_id or "", run_id=info.workflow_run_id
        )
        self._counts = False
        self.put_off = False
        self.halted = asyncio.Event()  # the job has no more to do

    def count_at_once(self) -> None:
        """Take ledgers of its own for a sub-agent's calls. The shared ones follow the history."""
        run, shared = self.run, self.run.record.ledgers
        if shared.each:
            own = Ledgers(evolve(run.opening, ledger=None))
            own.each = [Ledger(x.book).restore(history.saved([x], 0)) for x in shared.each]
            own.phase, own.if_lost = shared.phase, dict(shared.if_lost)
            run.record, self._counts = copy.copy(run.record), True
            run.record.ledgers = own

    def post(self, entry: Entry) -> None:
        run = self.run
        self._entries.append(entry)
        with contextlib.suppress(IllegalEventError):  # the workflow raises it
            step, before = run.step(entry), run.control.slots
            run.control = step.control
            if self._counts and isinstance(entry.event, events.Counted):
                run.record.ledgers.apply(entry, step, before, run.settings, self.publish)

    def post_from_thread(self, entry: Entry) -> None:
        with contextlib.suppress(RuntimeError):  # the loop has closed meanwhile
            self._loop.call_soon_threadsafe(self.post, entry)

    def note_waiting(self, entry: Entry) -> None:
        """Does nothing: the end of the wait might not reach the history before the tool starts."""

    def offer(self, queue: Queue, message: Message) -> bool:
        self.post(Entry(events.Steer() if queue == "steering" else events.FollowUp(), message))
        return True

    def publish(self, event: news.Event) -> None:
        """A workflow has no listeners."""

    def is_watched(self) -> bool:
        return True

    async def settle(self) -> None:
        if self.run.ended:
            await self._halt()

    async def make_durable(self) -> None:
        """Put on record what the rules have counted, and make sure that the job is still wanted."""
        if any(entry.ruling for entry in self._entries):
            await self._send_ahead()
            if (await self._workflow.query(wire.STATE))["stop_reason"]:
                await self._halt()
        handle = self._client.get_async_activity_handle(task_token=self._info.task_token)
        try:
            await handle.heartbeat()
        except AsyncActivityCancelledError:
            await self._halt()

    async def send_progress(self) -> None:
        """Keep the workflow up to date with a stream that has begun, or with a sub-agent."""
        while True:
            await asyncio.sleep(PROGRESS_SECONDS)
            await self._send_ahead()

    async def report(self, converter: Converter) -> Any:
        """The entries that the workflow is not known to have."""
        async with self._sending:
            return await self._fitted(await self._last_part(), converter)

    async def _send_ahead(self) -> None:
        async with self._sending:
            entries = await self._last_part()
            # A message ends the job. Sent now, it might be stored again with the result.
            if entries := list(takewhile(lambda entry: entry.message is None, entries)):
                await self._signal(entries)

    async def _last_part(self) -> list[Entry]:
        """The unsent entries. Rulings that are too large together are first sent one by one."""
        converter = Converter(self._client, self._workflow.id)
        while True:
            entries = self._entries[self._sent :]
            ahead = takewhile(lambda entry: entry.message is None, entries[:-1])
            if not any(x.ruling for x in ahead) or await converter.fits(self._encode(entries)):
                return entries
            await self._signal(entries[:1])

    async def _signal(self, entries: list[Entry]) -> None:
        report = await self._fitted(entries, Converter(self._client, self._workflow.id))
        await self._workflow.signal(wire.REPORT, report)
        self._sent += len(entries)

    async def _fitted(self, entries: list[Entry], converter: Converter) -> Any:
        for version in (
            entries,
            map(_without_images, entries),
            map(_without_memories, entries),
            map(_without_images, map(_without_memories, entries)),
        ):
            if await converter.fits(report := self._encode(version)):
                return report
        adds_rules = any(entry.ruling and entry.ruling.ledger for entry in entries)
        subject = (
            "What this worker's rules remember" if adds_rules else "What a model or a hook gave"
        )
        raise FsmAgentError(too_large(subject))

    def _encode(self, entries: Iterable[Entry]) -> Any:
        owed, streamed = None, any(isinstance(e.event, events.FirstChunk) for e in self._entries)
        if streamed and all(entry.usage is None for entry in self._entries):
            schemas = estimates.schemas_size(self._resources.toolbox.schemas)
            owed = estimates.usage(self.run.record.view.size + schemas, 0)
        encoded = list(map(self._encoder.entry, entries))
        return wire.plain(wire.Report(self._job, self._sent, encoded, owed, self.put_off))

    async def _halt(self) -> None:
        self.halted.set()
        await self._loop.create_future()


def _without_images(entry: Entry) -> Entry:
    result = entry.message
    if result is None or not result.images:
        return entry
    note = f"[Its images were left out. {too_large('The result')}]"
    return evolve(entry, message=evolve(result, content=f"{result.content}\n{note}", images=()))


def _without_memories(entry: Entry) -> Entry:
    """The entry in which each large value overfills its memory, so that conditions fail closed."""
    ruling = entry.ruling
    if ruling is None or (outcome := ruling.outcome) is None:
        return entry
    count = sum(len(marks.notes) for marks in outcome.marks)

    def kept(note: Note) -> Note:
        if note.size * count <= SMALL_VALUES_BYTES:
            return note
        _log.warning("%s", too_large(f"What the memory {note.memory} keeps of a call"))
        return Note(note.memory, note.key, None, MAX_MEMORY_BYTES + 1)

    marks = tuple(replace(each, notes=tuple(map(kept, each.notes))) for each in outcome.marks)
    return evolve(entry, ruling=replace(ruling, outcome=replace(outcome, marks=marks)))
