"""Has the engine work out a journal's rulings again, under rules that are not the recorded ones.

A journal lacks `state`, `now`, the calls of sub-agents, and the middle of a long result. So the
record still speaks for the rules, memories and phases that have not changed.
"""

from collections.abc import Sequence

from attrs import evolve

from fsm_agent.conversation import wording
from fsm_agent.conversation.messages import Message
from fsm_agent.core import events
from fsm_agent.core.control import Call
from fsm_agent.core.rulebook import Rulebook
from fsm_agent.core.rules import PHASE_RULE, Breach
from fsm_agent.rules import engine, history
from fsm_agent.rules.conditions import programs
from fsm_agent.rules.facts import Facts
from fsm_agent.rules.ledger import Ledger, Marks, Saved
from fsm_agent.rules.order import ANY_TOOL, earlier_related
from fsm_agent.runtime.entries import Entry, Ruling
from fsm_agent.runtime.journal.format import BLANK
from fsm_agent.runtime.state import RunState
from fsm_agent.transcripts.replay.audit import NO_RULES, with_recorded
from fsm_agent.transcripts.replay.host import arguments_of


class NewRules:
    """`books`, one or none, in place of all that the recorded run had."""

    def __init__(self, books: Sequence[Rulebook], recorded: RunState) -> None:
        opening = recorded.opening
        self._book = new = next(iter(books), NO_RULES)
        self._first = old = next(iter(opening.settings.rulebooks), NO_RULES)
        self._recorded = recorded.settings.rulebooks  # with those that a resume added
        self._memories = {k for k, each in new.remember.items() if old.remember.get(k) == each}
        self.kept = self._kept_rules(old, new)
        earlier = history.carried(new, opening.messages, arguments_of, len(opening.messages))
        saved = opening.ledger or Saved()
        ledger = Ledger(new).restore(earlier).restore(saved)
        ledger.begin_run()
        phase = saved.phase if saved.phase in new.phases else earlier.phase
        self.start = history.saved([ledger], new.place_of(phase) if phase else 0)

    def succeeded(self, facts: Facts, result: Message) -> bool:
        """An error that the recorded `failed_when` may have made is told by its text."""
        old = [x for book in self._recorded for x in engine.concerns(book, facts.tool).failed_when]
        first, new = (engine.concerns(x, facts.tool).failed_when for x in (self._first, self._book))
        if old == first == new:
            return not result.is_error
        raised = result.is_error and (not old or result.content.startswith("Error:"))
        return not (raised or engine.has_failed(facts))

    def in_order(self, calls: Sequence[Call], run: RunState) -> tuple[Call, ...]:
        """The calls of a reply, each with the earlier ones that it waits for."""
        books = [(self._book, run.control.phase)] if self._book.judges else []
        reached = [
            ((x.tool, ANY_TOOL) if x.spends else (x.tool,)) if x.valid else () for x in calls
        ]
        waits = zip(calls, earlier_related(books, reached), strict=True)
        return tuple(evolve(x, ruled=x.valid and bool(books), after=after) for x, after in waits)

    def ruled(self, run: RunState, slot: int, recorded: Sequence[Breach] | None) -> Entry:
        """The verdict on a call. One on record stands where a kept rule cannot be worked out."""
        (ledger,), phase = run.record.ledgers.each, run.control.phase
        facts, call = self._facts(run, slot), run.record.calls[slot]
        found = engine.judge(ledger, facts, phase)
        if recorded is not None:
            blanked = BLANK in call.arguments or BLANK in run.record.said
            unsure = self.kept if blanked else self.kept & {x.rule for x in found if x.cause}
            found = with_recorded(self._book, found, recorded, unsure)
        verdict, progress = engine.verdict(found), run.control.slots[slot]
        is_held = (verdict == "ask" or progress.call.approval) and not progress.approved
        refusals = [(each.rule, each.advice) for each in found if each.action == "refuse"]
        lost = None if is_held or refusals else engine.count_lost([ledger], [facts], phase)
        return Entry(
            events.Ruled(slot=slot, verdict=verdict),
            text=wording.broke(refusals) if refusals else "",
            ruling=Ruling(str(slot), tuple(evolve(x, call_id=call.id) for x in found), lost),
        )

    def counted(self, entry: Entry, run: RunState, recorded_phase: int) -> Entry:
        """A call's result, or a ruling on a sub-agent's call, as the new rules count it."""
        event, ruling, phase = entry.event, entry.ruling or Ruling(), run.control.phase
        same_phase = PHASE_RULE in self.kept and phase == recorded_phase
        if isinstance(event, events.Counted):
            breaches = tuple(each for each in ruling.breaches if each.rule in self.kept)
            lost, outcome = (
                each and self._merged(engine.Outcome(each.ok, (Marks(),)), each, same_phase)
                for each in (ruling.if_lost, ruling.outcome)
            )
            event = evolve(event, move=event.move if same_phase else None)
            return evolve(entry, event=event, ruling=Ruling(ruling.call, breaches, lost, outcome))
        if not (isinstance(event, events.ToolDone) and entry.message) or event.outcome == "denied":
            return entry
        facts = self._facts(run, event.slot).finished(entry.message.content)
        ok = self.succeeded(facts, entry.message)
        outcome = engine.count(run.record.ledgers.each, [facts], phase, ok)
        if ruling.outcome and outcome.marks and ruling.outcome.ok == ok:
            outcome = self._merged(outcome, ruling.outcome, same_phase)
        return evolve(
            entry,
            event=evolve(event, outcome="ok" if ok else "error", move=outcome.move),
            message=evolve(entry.message, is_error=not ok),
            ruling=Ruling(str(event.slot), outcome=outcome),
        )

    def _merged(self, new: engine.Outcome, old: engine.Outcome, same_phase: bool) -> engine.Outcome:
        """The new outcome, with the recorded one for all that is kept."""
        mine, theirs = new.marks[0], next(iter(old.marks), Marks())
        counts = [each for each in mine.counts if each.rule not in self.kept]
        counts += [each for each in theirs.counts if each.rule in self.kept]
        notes = [each for each in mine.notes if each.memory not in self._memories]
        notes += [each for each in theirs.notes if each.memory in self._memories]
        marks = Marks(tuple(counts), tuple(notes))
        return engine.Outcome(new.ok, (marks,), old.move if same_phase else new.move)

    def _facts(self, run: RunState, slot: int) -> Facts:
        record, ledgers = run.record, run.record.ledgers
        memories = ledgers.each[0].memories if ledgers.each else {}
        names = {"args": record.arguments(slot), "said": record.said, "phase": ledgers.phase_name}
        return Facts(self._book, memories, record.calls[slot].name, **names)

    def _kept_rules(self, old: Rulebook, new: Rulebook) -> set[str]:
        """The rules that are as they were, if all that conditions read is too."""
        reads = {name for each in programs(new).values() for name in each.reads}
        same_phases = old.outline() == new.outline()
        if (
            any(each.failed_when != new.failed_when for each in self._recorded[:1])
            or any(each.failed_when for each in self._recorded if each is not old)
            or ("phase" in reads and not same_phases)
            or (reads & old.remember.keys()) - self._memories
        ):
            self._memories = set()
            return set()
        kept = {rule.name for rule in new.rules if rule in old.rules}
        return kept | {PHASE_RULE} if same_phases else kept
