"""A run as the workflow holds it: all that the machine needs, and no conversation or rules."""

import json

from attrs import evolve

from fsm_agent.conversation.messages import ToolCall
from fsm_agent.core import effects
from fsm_agent.core.machine import Machine, Step, parse_machine
from fsm_agent.core.rulebook import Rulebook
from fsm_agent.core.settings import Settings
from fsm_agent.integrations.temporal.wire import Checkpoint
from fsm_agent.runtime.entries import Child, Entry, Opening
from fsm_agent.runtime.mailbox import CAPACITY
from fsm_agent.runtime.state import RunState


def machine_of(spec: str) -> Machine:
    return parse_machine(spec, "the spec of the run")


class WorkflowState(RunState):
    """Its record has only the usage and the open calls, so it fits a checkpoint at any length."""

    def __init__(self, saved: Checkpoint) -> None:
        plan = saved.plan
        phases = Rulebook.read({"phases": dict(plan.phases)})
        machine = machine_of(plan.spec)
        settings = evolve(Settings.from_dict(plan.settings), rulebooks=phases)
        super().__init__(Opening(machine=machine, settings=settings, messages=()))
        self.control = saved.control or machine.start(settings, plan.phase)
        self.queued = dict.fromkeys(CAPACITY, 0) | saved.queued
        self.record.usage = saved.usage
        self.record.calls = [
            ToolCall(call_id, slot.call.tool, arguments)
            for (call_id, arguments), slot in zip(saved.calls, self.control.slots, strict=False)
        ]
        self.record.children = {at: Child((), calls) for at, calls in saved.children}

    def commit(self, entry: Entry, step: Step) -> None:
        self.control, record = step.control, self.record
        if entry.usage is not None:
            record.usage += entry.usage
        record.note_calls(entry, step)
        for effect in step.effects:
            match effect:
                case effects.Enqueue(queue):
                    self.queued[queue] += 1
                case effects.Deliver("follow_up"):
                    self.queued["follow_up"] -= 1
                case effects.Deliver(queue) | effects.Discard(queue):
                    self.queued[queue] = 0

    def save(self, saved: Checkpoint) -> None:
        saved.control, saved.usage, saved.queued = self.control, self.record.usage, self.queued
        saved.calls = [
            ("", "") if slot.answered else (self._id(at), self._arguments(at))
            for at, slot in enumerate(self.control.slots)
        ]
        saved.children = [(at, each.pending) for at, each in self.record.children.items()]

    def _id(self, slot: int) -> str:
        is_paused = self.control.slots[slot].status == "paused"
        return self.record.calls[slot].id if is_paused else self.record.pending_id(slot)

    def _arguments(self, slot: int) -> str:
        if not self.record.changes.get(slot):
            return self.record.calls[slot].arguments
        return json.dumps(self.record.arguments(slot), ensure_ascii=False)
