"""A journal's run under other settings or another spec, for as long as its record still fits."""

from collections import defaultdict, deque
from collections.abc import Iterator, Sequence

from attrs import evolve

from fsm_agent.core import effects, events
from fsm_agent.core.machine import EndlessStepError
from fsm_agent.core.settings import Settings
from fsm_agent.errors import IllegalEventError
from fsm_agent.runtime.entries import Entry, Opening
from fsm_agent.runtime.handlers import scored
from fsm_agent.runtime.journal.format import Line
from fsm_agent.runtime.journal.resume import recovered
from fsm_agent.transcripts.replay.comparison import with_verdicts
from fsm_agent.transcripts.replay.host import ReplayHost
from fsm_agent.transcripts.replay.report import WhatIf
from fsm_agent.transcripts.replay.timeline import Decision, Timeline

UNKNOWN = "What the model would have done next is unknown."


class WhatIfHost(ReplayHost):
    """The journal gives what the model, the tools and people did. The host's part is made anew."""

    def __init__(self, opening: Opening, recorded: Opening) -> None:
        super().__init__(opening, Timeline(opening.machine.spec, opening.settings))
        self._recorded, self._recorded_spec = recorded.settings, recorded.machine.spec
        self._held: dict[int, deque[Entry]] = defaultdict(deque)  # news of calls not yet started
        self._unrecorded: deque[Entry] = deque()  # answers to operations that the journal lacks

    def follow(self, lines: Sequence[Line]) -> None:
        try:
            self.play(self._with_unrecorded(self._fitting(lines)))
        except EndlessStepError:
            raise
        except IllegalEventError:
            return  # the run has gone where the record cannot follow

    def start(self, effect: effects.Effect) -> None:
        super().start(effect)
        if isinstance(effect, effects.Operation) and not effect.answer().for_spec(
            self._recorded_spec
        ):
            self._unrecorded.append(Entry(effect.answer()))

    def _with_unrecorded(self, entries: Iterator[Entry]) -> Iterator[Entry]:
        for entry in entries:
            yield entry
            while self._unrecorded:
                yield self._unrecorded.popleft()

    def _fitting(self, lines: Sequence[Line]) -> Iterator[Entry]:
        was_asking = False
        for line in lines:
            if (event := line.entry.event.for_spec(self.timeline.spec)) is None:
                continue
            entry = evolve(line.entry, event=event)
            if isinstance(event, events.Scored | events.FirstChunk | events.Failed):
                self._held.clear()
                if self.run.control.scoring == "under way":
                    yield self._timed(scored(self.run, event.elapsed))
            if isinstance(event, events.CallReport):
                self._held[event.slot].append(entry)
            elif self._still_happens(event, was_asking):
                yield self._timed(self._adapted(entry))
            while (slot := self._running_slot()) is not None:
                yield self._timed(self._adapted(self._held[slot].popleft()))
            was_asking = effects.Ask.name in line.outcome.effects or (
                was_asking and not isinstance(event, events.Decided)
            )

    def _still_happens(self, event: events.Event, was_asking: bool) -> bool:
        old, new = self._recorded.limits, self.run.settings.limits
        match event:
            case events.Scored():
                return False
            case events.Deadline():
                return 0 < new.seconds <= max(old.seconds, event.elapsed)
            case events.Overspent():
                return 0 < new.tokens <= old.tokens
            case events.Decided() | events.Unattended():
                return self.run.asking
            case events.Recovered():
                return self.run.asking or not was_asking
        return True

    def _running_slot(self) -> int | None:
        slots = self.run.control.slots
        waiting = (slot for slot, news in self._held.items() if news and slot < len(slots))
        return next((slot for slot in waiting if slots[slot].status == "running"), None)

    def _adapted(self, entry: Entry) -> Entry:
        if isinstance(event := entry.event, events.Report):
            entry = evolve(entry, event=evolve(event, operation=self.run.control.operation))
        if isinstance(event, events.Recovered):
            guards = entry.guards or Settings()
            self._recorded = self._recorded.tightened(guards)
            anew = recovered(self.run, guards, {})
            return evolve(entry, event=evolve(anew, tokens=event.tokens, elapsed=event.elapsed))
        return with_verdicts(entry, self.run, self._recorded.policies)

    def _timed(self, entry: Entry) -> Entry:
        """Under a budget that is as it was, the record already shows every interruption."""
        old, new = self._recorded.limits, self.run.settings.limits
        cut = self.interruption(entry)
        if cut is None or self.run.asking:
            return entry
        late = isinstance(cut.event, events.Deadline)
        before, now = (old.seconds, new.seconds) if late else (old.tokens, new.tokens)
        return cut if not before or now < before else entry


def first_change(recorded: Sequence[Decision], alternative: Sequence[Decision]) -> WhatIf:
    changed = set(recorded) ^ set(alternative)
    if not changed:
        return WhatIf(None, "Nothing would have changed.")
    turn = min(decision.turn for decision in changed)
    lost, new = (
        [each for each in dict.fromkeys(decisions) if each.turn == turn and each in changed]
        for decisions in (recorded, alternative)
    )
    would = f"been {_listed(new)}" if new else "gone on"
    where = f", where it was {_listed(lost)}" if lost else ""
    return WhatIf(turn, f"At turn {turn} the run would have {would}{where}. {UNKNOWN}")


def _listed(decisions: Sequence[Decision]) -> str:
    return " and ".join(map(str, decisions))
