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
from fsm_agent.integrations.temporal import payloads, signals, wire
from fsm_agent.result import Result
from fsm_agent.runtime.entries import Entry
from fsm_agent.runtime.journal.format import Decoder, Encoder, read_entry
from fsm_agent.runtime.state import RunState
from fsm_agent.tools.answers import AnswerType, InvalidAnswerError


async def lineage(client: Client, workflow_id: str, run_id: str) -> AsyncIterator[str]:
    """The Temporal runs that make up one of ours, from this one back to the first."""
    latest = run_id
    while run_id:
        yield run_id
        events = client.get_workflow_handle(workflow_id, run_id=run_id).fetch_history_events
        try:
            started = (await anext(events(page_size=1))).workflow_execution_started_event_attributes
        except RPCError as error:
            if error.status != RPCStatusCode.NOT_FOUND or run_id == latest:
                raise
            raise JournalError(
                f"The workflow {workflow_id}: Temporal has deleted an earlier part of this run "
                f"({run_id}). The namespace's retention period must outlast a run."
            ) from None
        continued = started.initiator == ContinueAsNewInitiator.CONTINUE_AS_NEW_INITIATOR_WORKFLOW
        run_id = started.continued_execution_run_id if continued else ""


class Reader:
    """Reads each event once, and can go on from where it stopped. `lines` gets the journal."""

    def __init__(self, client: Client, workflow_id: str, lines: list[bytes] | None = None) -> None:
        self._client, self._id, self._lines = client, workflow_id, lines
        self._run: RunState | None = None
        self._encoder: Encoder
        self._entries: dict[str, Entry] = {}  # by key, as they came
        self._converter = payloads.of_workflow(client, workflow_id)
        # The type and converter of each activity, by the event that scheduled it.
        self._activities: dict[int, tuple[str, payloads.Converter]] = {}
        self._ahead: list[str] = []  # Temporal's runs that are yet to be read
        self._events: AsyncIterator[HistoryEvent] | None = None
        self._job = 0
        self._undelivered: list[str] = []

    @property
    def run(self) -> RunState:
        if self._run is None:
            raise JournalError(f"The workflow {self._id}: no worker has opened this run.")
        return self._run

    def extend(self, run_ids: Iterable[str]) -> None:
        self._ahead += run_ids

    async def read(self, up_to_job: int | None = None) -> None:
        """Read until a job has been scheduled, or else all that is there."""
        while up_to_job is None or self._job < up_to_job:
            if self._events is None:
                if not self._ahead:
                    return
                handle = self._client.get_workflow_handle(self._id, run_id=self._ahead.pop(0))
                self._events = handle.fetch_history_events(wait_new_event=up_to_job is not None)
            if (event := await anext(self._events, None)) is None:
                self._events = None
            else:
                await self._absorb(event)

    def result(self, answer: AnswerType[Any] | None) -> Result[Any]:
        result = self.run.result()
        output = result.output
        if answer is not None and output is not None:
            try:
                output = answer.parse(output)
            except InvalidAnswerError:  # the worker's agent has another output type
                output = None
        late = [message for key in self._undelivered if (message := self._entries[key].message)]
        return evolve(result, output=output, undelivered=result.undelivered + late)

    async def _absorb(self, event: HistoryEvent) -> None:
        match event.WhichOneof("attributes"):
            case "workflow_execution_started_event_attributes" if self._run is not None:
                started = event.workflow_execution_started_event_attributes
                self._take((await self._converter.decode(started.input))[1]["steps"])
            case "activity_task_scheduled_event_attributes":
                scheduled = event.activity_task_scheduled_event_attributes
                name, queue = scheduled.activity_type.name, scheduled.task_queue.name
                converter = payloads.of_activity(
                    self._client, self._id, scheduled.activity_id, name, queue
                )
                self._activities[event.event_id] = name, converter
                if name != wire.OPEN:
                    job = msgspec.convert((await converter.decode(scheduled.input))[0], wire.Job)
                    self._take(job.steps)
                    self._job, self._undelivered = job.number, job.undelivered
            case "activity_task_completed_event_attributes":
                completed = event.activity_task_completed_event_attributes
                name, converter = self._activities.pop(completed.scheduled_event_id)
                if name == wire.OPEN:
                    self._open((await converter.decode(completed.result))[0]["opening"].encode())
                elif name == wire.PERFORM:
                    await self._keep(wire.REPORT, completed.result, converter)
            case "workflow_execution_signaled_event_attributes":
                signalled = event.workflow_execution_signaled_event_attributes
                await self._keep(signalled.signal_name, signalled.input, self._converter)
            case "workflow_execution_completed_event_attributes":
                ended = event.workflow_execution_completed_event_attributes
                ending = msgspec.convert(
                    (await self._converter.decode(ended.result))[0], wire.Ending
                )
                self._take(ending.steps)
                self._undelivered = ending.undelivered

    def _open(self, line: bytes) -> None:
        self._run = RunState(Decoder([line], f"The workflow {self._id}").opening)
        self._encoder = Encoder(self._run.opening)
        if self._lines is not None:
            self._lines.append(line)

    async def _keep(self, name: str, sent: Payloads, converter: payloads.Converter) -> None:
        try:
            mail = signals.read(name, await converter.decode(sent))
        except signals.UNREADABLE:  # the workflow has ignored it too
            return
        if isinstance(mail, wire.Report):
            for index, data in enumerate(mail.entries):
                self._entries[mail.key(index)] = read_entry(data)
        elif isinstance(mail, signals.Keyed) and mail.key:
            self._entries[mail.key] = mail.entry

    def _take(self, steps: Sequence[wire.Data]) -> None:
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
        if "key" not in data:
            return read_entry(data)
        event = msgspec.convert(data["facts"], EVENTS[data["event"]])
        usage = msgspec.convert(data.get("usage"), Usage | None)
        return evolve(self._entries[data["key"]], event=event, usage=usage)
