"""Has the engine judge a call and count it, for this run and for each run above it."""

import logging
from collections.abc import Callable
from datetime import UTC, datetime
from typing import Any, TypeVar

import msgspec
from attrs import evolve

from fsm_agent.conversation import wording
from fsm_agent.core import events
from fsm_agent.core.effects import Judge
from fsm_agent.core.phases import FINISHED
from fsm_agent.core.rules import Breach, matches
from fsm_agent.rules import engine
from fsm_agent.rules.facts import Facts
from fsm_agent.runtime.entries import Entry, Ruling
from fsm_agent.runtime.handlers import consult_approver
from fsm_agent.runtime.hooks import attempt
from fsm_agent.runtime.resources import Work
from fsm_agent.support.text import clip, redact
from fsm_agent.tools.results import ToolResult, result_of

Value = TypeVar("Value")

_log = logging.getLogger(__name__)


class RuledCall:
    """A call of the run of `work`, as the rules of `owner` see it: that run, or one above it."""

    def __init__(self, work: Work, slot: int, owner: Work, path: str = "") -> None:
        self._work, self._slot, self.owner = work, slot, owner
        self._key, self._ledgers = f"{path}{slot}", owner.run.record.ledgers
        self._call = work.run.record.calls[slot]

    async def judge(self) -> Ruling:
        """The rules that it breaks now."""
        self.owner.resources.facts.pop(self._key, None)
        return await self._work_out(self._judged)

    async def count(self, result: ToolResult) -> Ruling:
        ruling = await self._work_out(lambda facts: self._counted(facts, result))
        del self.owner.resources.facts[self._key]
        for fault in ruling.faults:
            _log.warning("A condition failed on a call of %s: %s", self._call.name, fault)
        return ruling

    async def announce(self) -> None:
        """Put on the record of a run above that the call starts, in case its result is lost."""
        await report(self.owner, Ruling(self._key, if_lost=await self._work_out(self._if_lost)))

    async def consult(self) -> bool | str | None:
        """The decision of the owner's approver, or the one that the topmost run has passed down."""
        run = self._work.run
        if run.record.pending_id(self._slot) in self._work.resources.parent.approved:
            return True
        call = run.parsed_call(self._slot)
        return (await consult_approver([call], self.owner)).get(call.id)

    def _judged(self, facts: list[Facts]) -> Ruling:
        found = [
            evolve(
                each, call_id=self._call.id, cause=redact(each.cause, self._work.resources.secrets)
            )
            for ledger, about in zip(self._ledgers.each, facts, strict=True)
            for each in engine.judge(ledger, about, self._binding_phase())
        ]
        may_start = self.owner is self._work and engine.verdict(found) != "refuse"
        if_lost = self._if_lost(facts) if may_start else None
        return Ruling(self._key, tuple(found), if_lost, faults=self._faults(facts))

    def _binding_phase(self) -> int | None:
        """A sub-agent's tool is bound to the phases if the owner has it, or a phase lists it."""
        book, tool = self.owner.run.settings.phased, self._call.name
        if book is None or self.owner is self._work:
            return self._ledgers.phase
        is_listed = any(matches(each.tools or (), tool) for each in book.phases.values())
        return (
            self._ledgers.phase if is_listed or tool in self.owner.resources.toolbox.tools else None
        )

    def _if_lost(self, facts: list[Facts]) -> engine.Outcome:
        return engine.count_lost(self._ledgers.each, facts, self._ledgers.phase)

    def _counted(self, facts: list[Facts], result: ToolResult) -> Ruling:
        for each in facts:
            each.finished(result.content)
        ok = not result.is_error and not any(map(engine.has_failed, facts))
        outcome = engine.count(self._ledgers.each, facts, self._ledgers.phase, ok)
        return Ruling(self._key, outcome=outcome, faults=self._faults(facts))

    def _faults(self, facts: list[Facts]) -> tuple[str, ...]:
        secrets = self._work.resources.secrets
        return tuple(redact(fault, secrets) for each in facts for fault in each.faults.values())

    async def _work_out(self, job: Callable[[list[Facts]], Value]) -> Value:
        """Python conditions run on a thread, under the time limit of hooks."""
        resources = self.owner.resources
        facts = resources.facts.get(self._key) or self._facts()
        if any(each.book.has_functions for each in facts):
            value, error = await attempt(job, facts, seconds=resources.hook_timeout)
            if error is None:
                resources.facts[self._key] = facts
                return value  # type: ignore[no-any-return]
            facts = self._facts()  # the thread may still be at work on the others
            for each in facts:
                each.excuse = self._work.hooks.quote(error)
        resources.facts[self._key] = facts
        return job(facts)

    def _facts(self) -> list[Facts]:
        names: dict[str, Any] = {
            "args": self._work.run.record.arguments(self._slot),
            "said": said(self._work),
            "state": self.owner.resources.state,
            "phase": self._ledgers.phase_name,
            "now": datetime.now(UTC),
        }
        return [Facts(x.book, x.memories, self._call.name, **names) for x in self._ledgers.each]


def said(work: Work) -> str:
    """A sub-agent's task was written by a model, so only the topmost run hears a person."""
    inherited = work.resources.parent.said
    return work.run.record.said if inherited is None else inherited


def above(work: Work, slot: int) -> list[RuledCall]:
    """The call under the rules of each run above this one. Its own choices are its own."""
    if (book := work.run.settings.phased) and work.run.record.calls[slot].name in book.choices:
        return []
    return [RuledCall(work, slot, *each) for each in work.resources.parent.ruled_by]


async def report(owner: Work, ruling: Ruling, text: str = "") -> None:
    """Put a ruling on a sub-agent's call on the owner's record."""
    move = ruling.outcome.move if ruling.outcome else None
    event = events.Counted(operation=owner.run.control.operation, move=move)
    owner.reporter.post(Entry(event, text=text if move == FINISHED else "", ruling=ruling))
    await owner.reporter.settle()


async def count(work: Work, slot: int, result: ToolResult) -> Ruling | None:
    """Count a call that has its whole result. Gives the ruling for this run's own record."""
    for owner, path in ((work, ""), *work.resources.parent.ruled_by):
        # A sub-agent may have ended while one of its calls was running.
        for call, lost in list(owner.run.record.ledgers.if_lost.items()):
            if call.startswith(f"{path}{slot}/"):
                await report(owner, Ruling(call, outcome=lost))
    for each in above(work, slot):
        await report(each.owner, await each.count(result), result_of(result).content)
    return await RuledCall(work, slot, work).count(result) if work.run.settings.rulebooks else None


async def judge(effect: Judge, work: Work) -> None:
    """Report the verdict. Where a rule of a run above asks, that run's approver decides here.

    If it does not, the call is held, until a decision comes down from the topmost run.
    """
    slot, others = effect.slot, above(work, effect.slot)
    own = await RuledCall(work, slot, work).judge()
    rulings = [await each.judge() for each in others]
    progress, verdict, text = work.run.control.slots[slot], engine.verdict(own.breaches), ""
    is_held = (verdict == "ask" or progress.call.approval) and not progress.approved
    for each, ruling in zip(others, rulings, strict=True):
        if ruling.breaches:
            await report(each.owner, ruling)
    refusals, anew = _refusals(own, *rulings), False
    for each, ruling in zip(others, rulings, strict=True):
        if not (refusals or text or is_held) and engine.verdict(ruling.breaches) == "ask":
            if (decision := await each.consult()) is True:
                await report(each.owner, ruling := await each.judge())
                refusals = _refusals(ruling)
            elif decision is None and work.resources.parent.pause:
                verdict, is_held, anew = "ask", True, True
            else:
                text = wording.denied(_unattended(ruling) if decision is None else decision or "")
    if refusals:
        text = clip(wording.broke((each.rule, each.advice) for each in refusals), 10_000)
    event = effect.answer(slot=slot, verdict="refuse" if text else verdict, anew=anew)
    if is_held or text:
        own = msgspec.structs.replace(own, if_lost=None)
    work.reporter.post(Entry(event, text=text, ruling=own))


def _refusals(*rulings: Ruling) -> list[Breach]:
    return [each for ruling in rulings for each in ruling.breaches if each.action == "refuse"]


def _unattended(ruling: Ruling) -> str:
    asking = ", ".join(repr(each.rule) for each in ruling.breaches if each.action == "ask")
    return f"the rule {asking} needs a person's approval, and nobody was there to give it."


HANDLERS = {Judge: judge}
