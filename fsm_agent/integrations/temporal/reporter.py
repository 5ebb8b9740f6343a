"""The `Reporter` of an activity. It collects a job's entries and sends them to the workflow."""

import asyncio
import contextlib
import copy
from collections.abc import Iterable
from typing import Any

from attrs import evolve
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
from fsm_agent.runtime.entries import Entry
from fsm_agent.runtime.journal.format import Encoder
from fsm_agent.runtime.resources import Resources
from fsm_agent.runtime.state import RunState

PROGRESS_SECONDS = 0.25  # entries of a job that goes on for longer are sent ahead, as a signal


class ActivityReporter:
    def __init__(self, client: Client, job: int, run: RunState, resources: Resources) -> None:
        self._client, self._job, self._resources = client, job, resources
        # It shares the record, but its control moves on with each entry, as the workflow's will.
        self.run = copy.copy(run)
        self._encoder = Encoder(run.opening, resources.secrets)
        self._loop = asyncio.get_running_loop()
        self._entries: list[Entry] = []
        self._sent = 0
        self.halted = asyncio.Event()  # the job has no more to do

    def post(self, entry: Entry) -> None:
        self._entries.append(entry)
        with contextlib.suppress(IllegalEventError):  # the workflow raises it
            self.run.control = self.run.step(entry).control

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
        """The steps are on record already. Make sure instead that this job is still wanted."""
        handle = self._client.get_async_activity_handle(task_token=activity.info().task_token)
        try:
            await handle.heartbeat()
        except AsyncActivityCancelledError:
            await self._halt()

    async def send_progress(self) -> None:
        """Keep the workflow up to date with a stream that has begun, or a sub-agent's tokens."""
        info = activity.info()
        handle = self._client.get_workflow_handle(
            info.workflow_id or "", run_id=info.workflow_run_id
        )
        converter = Converter(self._client, handle.id)
        while True:
            await asyncio.sleep(PROGRESS_SECONDS)
            posted = len(self._entries)
            # A message ends the job. Sent now, it might be stored again with the result.
            if posted > self._sent and not any(entry.message for entry in self._entries):
                await handle.signal(wire.REPORT, await self.report(converter))
                self._sent = posted

    async def report(self, converter: Converter) -> Any:
        """The entries that the workflow is not known to have."""
        entries = self._entries[self._sent :]
        for version in (entries, map(_without_images, entries)):
            if await converter.fits(report := self._encode_report(version)):
                return report
        raise FsmAgentError(too_large("What a model or a hook gave"))

    def _encode_report(self, entries: Iterable[Entry]) -> Any:
        owed, streamed = None, any(isinstance(e.event, events.FirstChunk) for e in self._entries)
        if streamed and all(entry.usage is None for entry in self._entries):
            schemas = estimates.schemas_size(self._resources.toolbox.schemas)
            owed = estimates.usage(self.run.record.view.size + schemas, 0)
        report = wire.Report(self._job, self._sent, list(map(self._encoder.entry, entries)), owed)
        return wire.plain(report)

    async def _halt(self) -> None:
        self.halted.set()
        await self._loop.create_future()


def _without_images(entry: Entry) -> Entry:
    result = entry.message
    if result is None or not result.images:
        return entry
    note = f"[Its images were left out. {too_large('The result')}]"
    return evolve(entry, message=evolve(result, content=f"{result.content}\n{note}", images=()))
