"""The part of a run's record that rules and phases add. It only applies what entries bring."""

from collections.abc import Callable, Sequence

from fsm_agent import events as news
from fsm_agent.core import effects, events
from fsm_agent.core.control import Slot
from fsm_agent.core.machine import Step
from fsm_agent.core.phases import FINISH, FINISHED
from fsm_agent.core.rules import Breach
from fsm_agent.core.settings import Settings
from fsm_agent.rules import history
from fsm_agent.rules.engine import Outcome
from fsm_agent.rules.ledger import Ledger, Saved
from fsm_agent.runtime.entries import Entry, Opening, Ruling

_NO_RULING = Ruling()


class Ledgers:
    """A ledger for each rulebook, the phase, and the breaches so far."""

    def __init__(self, opening: Opening) -> None:
        start, book = opening.ledger or Saved(), opening.settings.phased
        self.each = [Ledger(each).restore(start) for each in opening.settings.rulebooks]
        self.phase = book.place_of(start.phase) if book and start.phase in book.phases else 0
        self.breaches: list[Breach] = []
        self.if_lost: dict[str, Outcome] = {}  # of the calls under way
        self._names = book.phase_names if book else ()
        self._next_phase: int | None = None  # where the next run starts, if not in `phase`
        self._unseen = False  # a sub-agent's call or a spent limit has changed something
        self._reported: set[tuple[str, ...]] = set()  # an approved call is judged twice

    @property
    def phase_name(self) -> str | None:
        return self._names[self.phase] if self._names else None

    def saved(self) -> Saved:
        phase = self.phase if self._next_phase is None else self._next_phase
        return history.saved(self.each, phase, self._unseen)

    def lost(self, slots: Sequence[Slot], *, at_end: bool = False) -> list[Outcome]:
        """The outcomes of the calls that may have run, if their results never come.

        A sub-agent that is paused is lost only when the run ends.
        """
        running = {str(at) for at, slot in enumerate(slots) if slot.is_under_way}
        running -= set() if at_end else _paused(slots)
        return [each for call, each in self.if_lost.items() if "/" in call or call in running]

    def apply(
        self,
        entry: Entry,
        step: Step,
        before: Sequence[Slot],
        settings: Settings,
        publish: Callable[[news.Event], None],
    ) -> None:
        ruling, event = entry.ruling or _NO_RULING, entry.event
        if isinstance(event, events.Received):
            self._reported.clear()
        is_spent = any("leave_spent_phase" in row.actions for row in step.rows)
        self._unseen = self._unseen or is_spent or isinstance(event, events.Counted)
        for breach in ruling.breaches:
            if (
                key := (ruling.call, breach.call_id, breach.rule, breach.action)
            ) not in self._reported:
                self._reported.add(key)
                self.breaches.append(breach)
                publish(news.RuleBroken(breach))
        if ruling.outcome is not None:
            self.if_lost.pop(ruling.call, None)
            self._count(ruling.outcome)
        elif isinstance(event, events.ToolDone) and event.outcome != "denied":
            self._count(self.if_lost.pop(str(event.slot), None))
        elif isinstance(event, events.ToolDone | events.CheckFailed | events.Amended):
            self.if_lost.pop(str(event.slot), None)
        if ruling.if_lost is not None:
            self.if_lost[ruling.call] = ruling.if_lost
        for effect in step.effects:
            if isinstance(effect, effects.ChangePhase):
                self._go(effect.phase, publish)
        if isinstance(event, events.Recovered) or step.control.stop_reason is not None:
            for outcome in self.lost(before, at_end=step.control.stop_reason is not None):
                self._count(outcome)
                if step.control.stop_reason is not None and self._next_phase is None:
                    self._next_phase = outcome.move
            paused = _paused(step.control.slots)
            self.if_lost = {call: each for call, each in self.if_lost.items() if call in paused}
        for book in settings.rulebooks[len(self.each) :]:
            self.each.append(Ledger(book).restore(ruling.ledger or Saved()))

    def _count(self, outcome: Outcome | None) -> None:
        for ledger, marks in zip(self.each, outcome.marks if outcome else (), strict=False):
            ledger.apply(marks)

    def _go(self, place: int, publish: Callable[[news.Event], None]) -> None:
        source = self.phase_name or ""
        if place == FINISHED:
            self._next_phase = 0
        elif self._names:
            self.phase = place
        publish(news.PhaseChanged(source, FINISH if place == FINISHED else self.phase_name or ""))


def _paused(slots: Sequence[Slot]) -> set[str]:
    return {str(at) for at, slot in enumerate(slots) if slot.status == "paused"}
