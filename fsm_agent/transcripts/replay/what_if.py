"""Replays a journal under other settings or another spec, as far as its entries still apply."""

import math
from collections import defaultdict, deque
from collections.abc import Iterator, Sequence

from attrs import evolve

from fsm_agent.core import effects, events
from fsm_agent.core.budgets import BUDGETS
from fsm_agent.core.machine import EndlessStepError, load_machine
from fsm_agent.errors import ConfigError, IllegalEventError
from fsm_agent.runtime.entries import Entry
from fsm_agent.runtime.handlers import scored
from fsm_agent.runtime.journal.resume import recovered
from fsm_agent.transcripts.replay.comparison import ComparingHost, Played, slot_of, with_verdicts
from fsm_agent.transcripts.replay.host import ReplayHost
from fsm_agent.transcripts.replay.new_rules import NewRules
from fsm_agent.transcripts.replay.overrides import Overrides
from fsm_agent.transcripts.replay.report import WhatIf
from fsm_agent.transcripts.replay.timeline import Decision, Timeline

UNKNOWN = "What the model would have done next is unknown."


class WhatIfHost(ReplayHost):
    """Takes what the model, tools and people did from a journal, and computes the rest again.

    The rest is the detector's scores, the policies' verdicts and the budgets' interruptions,
    and the rulings if the rules are not the recorded ones.
    """

    def __init__(self, recorded: ComparingHost, overrides: Overrides) -> None:
        opening = recorded.run.opening
        machine, settings = overrides.machine or opening.machine, opening.settings
        new, at_end = (overrides.applied_to(each) for each in (settings, recorded.run.settings))
        self.replaces_spec = False  # by the bundled one, because it cannot enforce the new rules
        self.rules: NewRules | None = None
        if (new.rulebooks, at_end.rulebooks) != (
            settings.rulebooks,
            recorded.run.settings.rulebooks,
        ):
            self.rules = NewRules(new.rulebooks, recorded.run)
            opening = evolve(opening, ledger=self.rules.start)
            try:
                machine.check(evolve(settings, rulebooks=new.rulebooks))
            except ConfigError:
                if overrides.machine is None:
                    machine, self.replaces_spec = load_machine(), True
        opening = evolve(opening, machine=machine, settings=new)
        super().__init__(opening, Timeline(machine.spec, opening.settings))
        self._recorded, self._overrides = recorded, overrides
        self._old = settings  # those of the recorded run at the step being played
        self._held: dict[int, deque[Played]] = defaultdict(deque)  # for calls not yet started
        self._early: deque[Entry] = deque()  # decisions that this run has yet to ask for
        self._verdicts = {batch.turn: batch.breaches for batch in recorded.batches}
        self._is_ruled = bool(new.rulebooks or recorded.run.settings.rulebooks)
        self._unrecorded: deque[Entry] = deque()  # answers to operations that the journal lacks

    def follow(self) -> None:
        """Play until the run ends, or reaches a state in which the next entry is illegal."""
        try:
            self.play(self._adapted_entries())
        except EndlessStepError:
            raise
        except IllegalEventError:
            return

    async def next_entry(self) -> Entry | None:
        return self._unrecorded.popleft() if self._unrecorded else await super().next_entry()

    def start(self, effect: effects.Effect) -> None:
        super().start(effect)
        spec = self._recorded.timeline.spec
        if isinstance(effect, effects.Judge):
            return
        if isinstance(effect, effects.Operation) and not effect.answer().for_spec(spec):
            self._unrecorded.append(Entry(effect.answer()))

    def _adapted_entries(self) -> Iterator[Entry]:
        for played in self._recorded.steps:
            entry, self._old, was_asking, _ = played
            if (event := entry.event.for_spec(self.timeline.spec)) is None:
                continue
            entry = evolve(entry, event=event)
            if was_asking or isinstance(event, events.Scored):
                yield from self._released(all_judged=True)
            if isinstance(event, events.Scored | events.FirstChunk | events.Failed):
                self._held.clear()
                self._early.clear()
                if self.run.control.scoring == "under way":
                    yield self._adapted(scored(self.run, event.elapsed))
            if isinstance(event, events.CallReport):
                self._held[event.slot].append(played._replace(entry=entry))
            elif isinstance(event, events.Counted) and entry.ruling:
                self._held[slot_of(entry.ruling)].append(played)
            elif self._still_happens(event, was_asking):
                yield self._adapted(entry)
            elif isinstance(event, events.Decided) and self._is_ruled:
                self._early.append(entry)
            yield from self._released()
        yield from self._released(all_judged=self._recorded.run.asking)

    def _released(self, *, all_judged: bool = False) -> Iterator[Entry]:
        """The entries whose time has come. Rules may put a batch in another order."""
        while True:
            if (slot := self._judged_slot(all_judged)) is not None and self.rules:
                if (held := self._held[slot]) and isinstance(held[0].entry.event, events.Ruled):
                    held.popleft()
                recorded = self._verdicts.get(self.run.control.iterations, {}).get(slot)
                yield self._adapted(self.rules.ruled(self.run, slot, recorded))
            elif (slot := self._running_slot()) is not None:
                entry, _, _, phase = self._held[slot].popleft()
                if self.rules is None:
                    yield self._adapted(entry)
                elif not isinstance(entry.event, events.Ruled):
                    yield self._adapted(self.rules.counted(entry, self.run, phase))
            elif self._early and self.run.asking:
                yield self._adapted(self._early.popleft())
            else:
                return

    def _judged_slot(self, all_judged: bool) -> int | None:
        """A call that awaits a new verdict, and that the journal has got as far as judging."""
        if self.rules is None:
            return None
        is_due = all_judged or not any(book.judges for book in self._old.rulebooks)
        waiting = (at for at, slot in enumerate(self.run.control.slots) if slot.status == "judging")
        return next((at for at in waiting if is_due or self._held[at]), None)

    def _still_happens(self, event: events.Event, was_asking: bool) -> bool:
        if budgets := [each for each in BUDGETS if each.event == event.name]:
            old, new = self._old.limits, self.run.settings.limits
            ending = self._recorded.run.control.stop_reason
            budgets = [each for each in budgets if each.reason == ending] or budgets
            return any(
                0 < b.limit(new) <= max(b.limit(old), event.elapsed if b.is_duration else 0)
                for b in budgets
            )
        if isinstance(event, events.Decided | events.Unattended):
            return self.run.asking
        if isinstance(event, events.Recovered):
            return self.run.asking or not was_asking
        return not isinstance(event, events.Scored)

    def _running_slot(self) -> int | None:
        """A call that is being judged or has started, and for which entries are held."""
        slots = self.run.control.slots
        waiting = (slot for slot, held in self._held.items() if held and slot < len(slots))
        return next((at for at in waiting if slots[at].status in ("judging", "running")), None)

    def _adapted(self, entry: Entry) -> Entry:
        """The entry as it would have been in this run, or the interruption that replaces it."""
        if isinstance(event := entry.event, events.Received) and self.rules:
            event = evolve(event, calls=self.rules.in_order(event.calls, self.run))
        if isinstance(event, events.Report):
            entry = evolve(entry, event=evolve(event, operation=self.run.control.operation))
        elif isinstance(event, events.Recovered):
            entry = self._resumed(entry, event)
        entry = with_verdicts(entry, self.run, self._old.policies)
        cut = None if self.run.asking else self.interruption(entry)
        # Under a budget that is no lower, the journal already has every interruption.
        old, new = self._old.limits, self.run.settings.limits
        cutting = (each for each in BUDGETS if each.fact != "dollars")  # a journal has no prices
        lower = (b.event for b in cutting if 0 < b.limit(new) < (b.limit(old) or math.inf))
        return cut if cut and cut.event.name in lower else entry

    def _resumed(self, entry: Entry, event: events.Recovered) -> Entry:
        """The overrides hold for the whole run, so they also replace what a resume added."""
        guards = entry.guards and self._overrides.applied_to(self._old.tightened(entry.guards))
        anew = recovered(self.run, guards or self.run.settings, {})
        if guards:
            states = anew.policies
            event = evolve(event, policies=states, rejected=event.rejected if states else ())
        if self.rules:
            event = evolve(event, ruled=False, move=anew.move)
        return evolve(entry, event=event, guards=guards)


def first_change(recorded: Sequence[Decision], alternative: Sequence[Decision]) -> WhatIf:
    """Describe the first turn in which the two runs' decisions differ."""
    changed = set(recorded) ^ set(alternative)
    if not changed:
        return WhatIf(None, "Nothing would have changed.")
    turn = min(decision.turn for decision in changed)
    lost, new = (
        [each for each in dict.fromkeys(decisions) if each.turn == turn and each in changed]
        for decisions in (recorded, alternative)
    )
    waits = any(each.kind == "unattended" for each in lost)
    would = f"been {_listed(new)}" if new else "stayed paused" if waits else "gone on"
    where = f", where it was {_listed(lost)}" if lost else ""
    return WhatIf(turn, f"At turn {turn} the run would have {would}{where}. {UNKNOWN}")


def _listed(decisions: Sequence[Decision]) -> str:
    return " and ".join(dict.fromkeys(map(str, decisions)))
