"""Holds the decisions that came as signals until the machine asks for them."""

from temporalio import workflow

from fsm_agent.core import effects
from fsm_agent.integrations.temporal.signals import Decision
from fsm_agent.integrations.temporal.wire import Question
from fsm_agent.result import ParsedCall
from fsm_agent.runtime.entries import Entry
from fsm_agent.runtime.handlers import decided
from fsm_agent.runtime.state import RunState


class Approvals:
    def __init__(self, run: RunState, question: Question) -> None:
        self._run, self._question = run, question
        self._answered = False  # somebody has answered a pause that is about no call

    def ask(self, effect: effects.Ask) -> effects.Ask | None:
        """Open the question. Gives the part of it that the approve callback has yet to see."""
        question = self._question
        question.ask = effect
        question.consulted = [each for each in question.consulted if each[0] == effect.operation]
        fresh = tuple(slot for slot in effect.slots if self._mark(slot) not in question.consulted)
        return effects.Ask(effect.operation, fresh) if fresh or not effect.slots else None

    def note_consulted(self, effect: effects.Ask) -> None:
        self._question.consulted += map(self._mark, effect.slots)

    def receive(self, signal: Decision) -> None:
        """Keep a decision for the calls that wait now. It covers no later call with their ids."""
        question, waiting = self._question, self._run.questions() | self._below()
        self._answered = question.ask is not None and not question.ask.slots
        for named in signal.calls:
            slot, call = waiting.get(named.id, (0, None))
            if call is None or named.arguments not in (None, call.arguments):
                workflow.logger.warning("A decision was about no call that awaits approval.")
            elif named.id in self.decisions():
                continue
            elif self._run.control.slots[slot].status != "unapproved":
                question.below.append((named.id, signal.decision))
            else:
                question.decisions.append((slot, signal.decision))

    def decisions(self) -> dict[str, bool | str]:
        """Those not yet given to the machine, by pending id."""
        own = {self._run.record.pending_id(slot): each for slot, each in self._question.decisions}
        return own | dict(self._question.below)

    def answer(self) -> Entry | None:
        """The `decided` entry, if a question is open and has an answer."""
        question = self._question
        if question.ask is None:
            return None
        asked = self._run.questions()
        decisions = {key: each for key, each in self.decisions().items() if key in asked}
        if not (decisions or self._answered):
            return None
        question.below = [each for each in question.below if each[0] not in decisions]
        return decided(question.ask.operation, decisions, self._run)

    def close(self) -> None:
        self._question.ask, self._answered = None, False

    def forget_settled(self) -> None:
        """Drop the decisions on calls that have stopped waiting. Called after each step."""
        slots, question = self._run.control.slots, self._question
        question.decisions = [
            (slot, decision)
            for slot, decision in question.decisions
            if slot < len(slots) and slots[slot].status == "unapproved"
        ]
        question.below = [each for each in question.below if each[0] in self._below()]

    def _below(self) -> dict[str, tuple[int, ParsedCall]]:
        """What sub-agents asked last. One that got some answers runs, and then asks the rest."""
        record, slots = self._run.record, self._run.control.slots
        at_work = (at for at in record.children if slots and slots[at].is_under_way)
        return {call.id: (at, call) for at in at_work for call in record.pending_below(at)}

    def _mark(self, slot: int) -> tuple[int, int, bool]:
        control = self._run.control
        return control.operation, slot, control.slots[slot].amended
