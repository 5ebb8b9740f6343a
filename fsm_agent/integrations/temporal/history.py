"""Rebuilds a run from Temporal's history. It needs the server, and no worker."""

from collections.abc import AsyncIterator, Iterable, Sequence
from typing import Any

import msgspec
from attrs import evolve
from temporalio.api.common.v1 import Payloads
from temporalio.api.enums.v1 import ContinueAsNewInitiator
from temporalio.api.history.v1 import HistoryEvent
from temporalio.client import Client
from temporalio.service import RPCError, RPCStatusCode

from fsm_agent.conversation.messages import Usage
from fsm_agent.core.events import EVENTS
from fsm_agent.errors import JournalError
from fsm_agent.integrations.temporal import signals, wire
from fsm_agent.integrations.temporal.payloads import Converter
from fsm_agent.result import Result
from fsm_agent.runtime.entries import Entry
from fsm_agent.runtime.journal.format import Decoder, Encoder, read_entry
from fsm_agent.runtime.state import RunState
from fsm_agent.tools.answers import AnswerType


async def run_ids(client: Client, workflow_id: str, run_id: str) -> list[str]:
    """The ids of the Temporal runs that continued into this one, oldest first, and its own."""
    found: list[str] = []
    while run_id:
        events = client.get_workflow_handle(workflow_id, run_id=run_id).fetch_history_events
        try:
            started = (await anext(events(page_size=1))).workflow_execution_started_event_attributes
        except RPCError as error:
            if error.status != RPCStatusCode.NOT_FOUND or not found:
                raise
            raise JournalError(
                f"The workflow {workflow_id}: Temporal has deleted an earlier part of this run "
                f"({run_id}). The namespace's retention period must outlast a run."
            ) from None
        found.insert(0, run_id)
        continued = started.initiator == ContinueAsNewInitiator.CONTINUE_AS_NEW_INITIATOR_WORKFLOW
        run_id = started.continued_execution_run_id if continued else ""
    return found


class Reader:
    """Reads a history into a `RunState`, a part at a time. It appends the journal to `lines`."""

    def __init__(self, client: Client, workflow_id: str, lines: list[bytes] | None = None) -> None:
        self._client, self._id, self._lines = client, workflow_id, lines
        self._run: RunState | None = None
        self._encoder: Encoder
        self._entries: dict[str, Entry] = {}  # from reports and signals, by key
        self._converter = Converter(client, workflow_id)
        # The type and converter of each activity, by the event that scheduled it.
        self._activities: dict[int, tuple[str, Converter]] = {}
        self._unread: list[str] = []  # Temporal's runs that are yet to be read
        self._events: AsyncIterator[HistoryEvent] | None = None
        self._job = 0
        self._undelivered: list[str] = []

    @property
    def run(self) -> RunState:
        if self._run is None:
            raise JournalError(f"The workflow {self._id}: no worker has opened this run.")
        return self._run

    def extend(self, ids: Iterable[str]) -> None:
        """Add Temporal runs to read, oldest first."""
        self._unread += ids

    async def read(self, up_to_job: int | None = None) -> None:
        """Read until a job has been scheduled, or else all that is there."""
        while up_to_job is None or self._job < up_to_job:
            if self._events is None:
                if not self._unread:
                    return
                handle = self._client.get_workflow_handle(self._id, run_id=self._unread.pop(0))
                self._events = handle.fetch_history_events(wait_new_event=up_to_job is not None)
            if (event := await anext(self._events, None)) is None:
                self._events = None
            else:
                await self._read_event(event)

    def result(self, answer: AnswerType[Any] | None) -> Result[Any]:
        result = self.run.result(answer)
        late = [message for key in self._undelivered if (message := self._entries[key].message)]
        return evolve(result, undelivered=result.undelivered + late)

    async def _read_event(self, event: HistoryEvent) -> None:
        match event.WhichOneof("attributes"):
            case "workflow_execution_started_event_attributes" if self._run is not None:
                started = event.workflow_execution_started_event_attributes
                self._apply_steps((await self._converter.decode(started.input))[1]["steps"])
            case "activity_task_scheduled_event_attributes":
                scheduled = event.activity_task_scheduled_event_attributes
                name, queue = scheduled.activity_type.name, scheduled.task_queue.name
                converter = Converter(self._client, self._id, (scheduled.activity_id, name, queue))
                self._activities[event.event_id] = name, converter
                if name != wire.OPEN:
                    job = msgspec.convert((await converter.decode(scheduled.input))[0], wire.Job)
                    self._apply_steps(job.steps)
                    self._job, self._undelivered = job.number, job.undelivered
            case "activity_task_completed_event_attributes":
                completed = event.activity_task_completed_event_attributes
                name, converter = self._activities.pop(completed.scheduled_event_id)
                if name == wire.OPEN:
                    self._open((await converter.decode(completed.result))[0]["opening"].encode())
                elif name == wire.PERFORM:
                    await self._store_entries(wire.REPORT, completed.result, converter)
            case "workflow_execution_signaled_event_attributes":
                signalled = event.workflow_execution_signaled_event_attributes
                await self._store_entries(signalled.signal_name, signalled.input, self._converter)
            case "workflow_execution_completed_event_attributes":
                ended = event.workflow_execution_completed_event_attributes
                [result] = await self._converter.decode(ended.result)
                ending = msgspec.convert(result, wire.Ending)
                self._apply_steps(ending.steps)
                self._undelivered = ending.undelivered

    def _open(self, line: bytes) -> None:
        self._run = RunState(Decoder([line], f"The workflow {self._id}").opening)
        self._encoder = Encoder(self._run.opening)
        if self._lines is not None:
            self._lines.append(line)

    async def _store_entries(self, name: str, sent: Payloads, converter: Converter) -> None:
        try:
            incoming = signals.read(name, await converter.decode(sent))
        except signals.UNREADABLE:  # the workflow has ignored it too
            return
        if isinstance(incoming, wire.Report):
            for index, data in enumerate(incoming.entries):
                self._entries[incoming.key(index)] = read_entry(data)
        elif isinstance(incoming, signals.Keyed) and incoming.key:
            self._entries[incoming.key] = incoming.entry

    def _apply_steps(self, steps: Sequence[wire.Data]) -> None:
        run = self.run
        for data in steps:
            entry = self._entry(data)
            if not (step := run.step(entry)).rows:
                raise JournalError(
                    f"The workflow {self._id}: no row takes its step {run.steps + 1}. "
                    "Another release of fsm_agent may have run it."
                )
            if self._lines is not None:
                self._lines.append(self._encoder.step(run.steps + 1, entry, step))
            run.commit(entry, step)

    def _entry(self, data: wire.Data) -> Entry:
        """The entry of a step, which is either whole or refers to a stored one."""
        if "key" not in data:
            return read_entry(data)
        event = msgspec.convert(data["facts"], EVENTS[data["event"]])
        usage = msgspec.convert(data.get("usage"), Usage | None)
        return evolve(self._entries[data["key"]], event=event, usage=usage)
