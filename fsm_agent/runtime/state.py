"""The state of one run: the machine's `Control` and the conversation, updated together."""

from typing import Any

from attrs import evolve

from fsm_agent.conversation.messages import Message
from fsm_agent.core import effects, events
from fsm_agent.core.control import StopReason
from fsm_agent.core.machine import Step
from fsm_agent.core.settings import Settings
from fsm_agent.errors import SpecError
from fsm_agent.result import ParsedCall, Result, Snapshot
from fsm_agent.rules.history import with_ledger
from fsm_agent.runtime.entries import Entry, Opening
from fsm_agent.runtime.record import Record
from fsm_agent.spec.table import TERMINATED
from fsm_agent.tools.answers import AnswerType, InvalidAnswerError


def ends_wait(entry: Entry, step: Step) -> bool:
    """Whether this step closes an open `Ask`."""
    if effects.Suspend in map(type, step.effects):
        return False
    answers = isinstance(entry.event, events.Decided | events.Unattended)
    return answers or any(row.target for row in step.rows)


class RunState:
    def __init__(self, opening: Opening) -> None:
        self.opening = opening
        self.settings = opening.settings
        self.record = Record(opening)
        self.control = opening.machine.start(opening.settings, self.record.ledgers.phase)
        self.steps = 0
        self.asking = False  # an `Ask` is open, which is what "paused" means under any spec
        self.pauses = 0
        self.in_use = False  # a host is driving it

    @property
    def ended(self) -> bool:
        return self.control.stop_reason is not None or self.control.state == TERMINATED

    def step(self, entry: Entry) -> Step:
        """The step that this entry would cause. Nothing changes until `commit`."""
        return self.opening.machine.step(self._settings_at(entry), self.control, entry.event)

    def commit(self, entry: Entry, step: Step) -> None:
        self.control = step.control
        self.settings = self.record.settings = self._settings_at(entry)
        self.steps += 1
        self.asking = self.asking and not ends_wait(entry, step)
        if not self.asking and effects.Ask in map(type, step.effects):
            self.asking, self.pauses = True, self.pauses + 1
        self.record.apply(entry, step)

    def parsed_call(self, slot: int) -> ParsedCall:
        call = self.record.calls[slot]
        return ParsedCall(call.id, call.name, self.record.arguments(slot))

    def pending_call(self, slot: int) -> ParsedCall:
        """A call as the person who decides on it sees it."""
        return evolve(self.parsed_call(slot), id=self.record.pending_id(slot))

    def pending(self) -> dict[int, ParsedCall]:
        """This run's own calls that wait for approval, by slot."""
        slots = enumerate(self.control.slots)
        return {at: self.pending_call(at) for at, slot in slots if slot.status == "unapproved"}

    def questions(self) -> dict[str, tuple[int, ParsedCall]]:
        """Every call that waits for approval, those of sub-agents too, with its slot, by id."""
        found = {}
        for at, slot in enumerate(self.control.slots):
            if slot.status == "unapproved":
                found[self.record.pending_id(at)] = at, self.pending_call(at)
            elif slot.status == "paused":
                found |= {call.id: (at, call) for call in self.record.pending_below(at)}
        return found

    def snapshot(self) -> Snapshot:
        control = self.control
        return Snapshot(
            state=control.state,
            iterations=control.iterations,
            usage=self.record.usage,
            seconds=control.elapsed,
            retry_attempt=control.retries,
            messages=tuple(self.record.messages),
        )

    def result(self, answer: AnswerType[Any] | None = None) -> Result[Any]:
        """The result of a run that has ended or is paused. `answer` parses its `output`."""
        record, reason = self.record, self.control.stop_reason
        output = record.answer if reason == StopReason.COMPLETED else None
        try:
            output = output if answer is None or output is None else answer.parse(output)
        except InvalidAnswerError:  # the run was made with another type, or with a custom spec
            output = None
        if self.ended and reason is None:
            place = self.opening.machine.spec.place
            raise SpecError(f"{place}: a row went to {TERMINATED} without a finish action.")
        messages = record.messages if self.ended else self.open_messages()
        if record.ledgers.each:
            messages = with_ledger(messages, record.ledgers.saved(), len(self.opening.messages))
        return Result(
            stop_reason=reason or StopReason.PAUSED,
            text=record.answer,
            output=output,
            iterations=self.control.iterations,
            usage=record.usage,
            seconds=self.control.elapsed,
            path=list(record.path),
            messages=messages,
            pending=[call for _, call in self.questions().values()],
            undelivered=[message for queue in record.queues.values() for message in queue],
            error=record.trouble if reason == StopReason.ERROR else None,
            stop_detail=record.trouble if reason == StopReason.STOPPED else None,
            phase=record.ledgers.phase_name,
            violations=list(record.ledgers.breaches),
        )

    def open_messages(self) -> list[Message]:
        """The last reply says which calls have not started, in case this becomes a history."""
        record = self.record
        calls = zip(record.calls, self.control.slots, strict=False)
        ids = [call.id for call, slot in calls if not (slot.answered or slot.may_have_run)]
        if not record.changes:  # a journal from before `not_run` gives the messages that it gave
            return record.messages
        return [evolve(m, not_run=ids) if m is record.reply else m for m in record.messages]

    def _settings_at(self, entry: Entry) -> Settings:
        return self.settings if entry.guards is None else self.settings.tightened(entry.guards)
