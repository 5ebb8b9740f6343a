"""Replays a journal under other settings or another spec, as far as its entries still apply."""

import math
from collections import defaultdict, deque
from collections.abc import Iterator, Sequence

from attrs import evolve

from fsm_agent.core import effects, events
from fsm_agent.core.budgets import BUDGETS
from fsm_agent.core.machine import EndlessStepError
from fsm_agent.errors import IllegalEventError
from fsm_agent.runtime.entries import Entry
from fsm_agent.runtime.handlers import scored
from fsm_agent.runtime.journal.resume import recovered
from fsm_agent.transcripts.replay.comparison import ComparingHost, with_verdicts
from fsm_agent.transcripts.replay.host import ReplayHost
from fsm_agent.transcripts.replay.overrides import Overrides
from fsm_agent.transcripts.replay.report import WhatIf
from fsm_agent.transcripts.replay.timeline import Decision, Timeline

UNKNOWN = "What the model would have done next is unknown."


class WhatIfHost(ReplayHost):
    """Takes what the model, tools and people did from a journal, and computes the rest again.

    The rest is the detector's scores, the policies' verdicts and the budgets' interruptions.
    """

    def __init__(self, recorded: ComparingHost, overrides: Overrides) -> None:
        opening = recorded.run.opening
        machine, settings = overrides.machine or opening.machine, opening.settings
        opening = evolve(opening, machine=machine, settings=overrides.applied_to(settings))
        super().__init__(opening, Timeline(machine.spec, opening.settings))
        self._recorded, self._overrides = recorded, overrides
        self._old = settings  # those of the recorded run at the step being played
        self._held: dict[int, deque[Entry]] = defaultdict(deque)  # for calls not yet started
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
        if isinstance(effect, effects.Operation) and not effect.answer().for_spec(spec):
            self._unrecorded.append(Entry(effect.answer()))

    def _adapted_entries(self) -> Iterator[Entry]:
        for entry, self._old, was_asking in self._recorded.steps:  # noqa: B020
            if (event := entry.event.for_spec(self.timeline.spec)) is None:
                continue
            if isinstance(event, events.Scored | events.FirstChunk | events.Failed):
                self._held.clear()
                if self.run.control.scoring == "under way":
                    yield self._adapted(scored(self.run, event.elapsed))
            if isinstance(event, events.CallReport):
                self._held[event.slot].append(evolve(entry, event=event))
            elif self._still_happens(event, was_asking):
                yield self._adapted(evolve(entry, event=event))
            while (slot := self._running_slot()) is not None:
                yield self._adapted(self._held[slot].popleft())

    def _still_happens(self, event: events.Event, was_asking: bool) -> bool:
        if budgets := [each for each in BUDGETS if each.event == event.name]:
            old, new = self._old.limits, self.run.settings.limits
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
        """A call that has started, and for which entries are held."""
        slots = self.run.control.slots
        waiting = (slot for slot, held in self._held.items() if held and slot < len(slots))
        return next((slot for slot in waiting if slots[slot].status == "running"), None)

    def _adapted(self, entry: Entry) -> Entry:
        """The entry as it would have been in this run, or the interruption that replaces it."""
        if isinstance(event := entry.event, events.Report):
            entry = evolve(entry, event=evolve(event, operation=self.run.control.operation))
        elif isinstance(event, events.Recovered) and entry.guards:
            # The overrides hold for the whole run, so they also replace what a resume added.
            guards = self._overrides.applied_to(self._old.tightened(entry.guards))
            states = recovered(self.run, guards, {}).policies
            event = evolve(event, policies=states, rejected=event.rejected if states else ())
            entry = evolve(entry, event=event, guards=guards)
        entry = with_verdicts(entry, self.run, self._old.policies)
        cut = None if self.run.asking else self.interruption(entry)
        # Under a budget that is no lower, the journal already has every interruption.
        old, new = self._old.limits, self.run.settings.limits
        lower = (b.event for b in BUDGETS if 0 < b.limit(new) < (b.limit(old) or math.inf))
        return cut if cut and cut.event.name in lower else entry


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
    return " and ".join(map(str, decisions))
