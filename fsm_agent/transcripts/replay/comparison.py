"""Replays a journal under its own spec and settings, and compares each step with the record."""

import json
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from attrs import evolve

from fsm_agent.conversation.messages import Message, ToolCall
from fsm_agent.core import effects, events
from fsm_agent.core.budgets import BUDGETS
from fsm_agent.core.machine import Step
from fsm_agent.core.policies import Policy, rejected_by
from fsm_agent.core.rules import Breach
from fsm_agent.core.settings import Settings
from fsm_agent.errors import IllegalEventError
from fsm_agent.rules import engine
from fsm_agent.runtime.entries import Entry, Opening, Ruling
from fsm_agent.runtime.journal.format import BLANK, Encoder, Line, Outcome
from fsm_agent.runtime.state import RunState
from fsm_agent.transcripts.replay.audit import Batch
from fsm_agent.transcripts.replay.host import ReplayHost, fields_of
from fsm_agent.transcripts.replay.report import Divergence
from fsm_agent.transcripts.replay.timeline import Timeline

CHANGED = "was changed after it was written: it fails its checksum"


class _DiffersError(Exception):
    """The message completes "step N ..."."""


class Played(NamedTuple):
    """An entry, and how the run stood before it."""

    entry: Entry
    settings: Settings
    asking: bool
    phase: int


class ComparingHost(ReplayHost):
    """Plays a journal's lines. It keeps what a what-if replay and an audit need to know of them."""

    def __init__(self, opening: Opening, lines: Sequence[Line]) -> None:
        super().__init__(opening, Timeline(opening.machine.spec, opening.settings))
        self.steps: list[Played] = []
        self.batches: list[Batch] = []
        self._lines, self._encoder = lines, Encoder(opening)
        self._at = 0  # the line that is being played
        self._kept = 0  # how many of the calls that ran are in `batches`
        self._new_batch()

    def first_divergence(self) -> Divergence | None:
        try:
            self.play(self._recorded())
            self._keep_batch()
            if self.run.steps == len(self._lines):
                return None
            self._at, cause = self.run.steps, "comes after the run's end"
        except _DiffersError as error:
            cause = str(error)
        except IllegalEventError:
            cause = f"is illegal: {self._not_taken()}"
        except LookupError as error:
            cause = f"does not fit the steps before it ({error})"
        return Divergence(self._at + 1, self._lines[self._at].number, cause)

    def write(self, entry: Entry, step: Step) -> None:
        line, taken = self._lines[self._at], self._encoder.outcome(step)
        if taken != line.outcome:
            raise _DiffersError(
                f"differs: at {entry.event.name} the journal has {self._describe(line.outcome)}, "
                f"but the machine takes {self._describe(taken)}"
            )
        self._check_facts(entry)
        if not line.intact:
            raise _DiffersError(CHANGED)
        self.steps.append(Played(entry, self.run.settings, self.run.asking, self.run.control.phase))
        if isinstance(entry.event, events.Received):
            self._keep_batch()
        elif isinstance(entry.event, events.ToolDone) and entry.message:
            self._results[entry.event.slot] = entry.message
        elif isinstance(entry.event, events.Ruled) and entry.ruling:
            self._breaches[entry.event.slot] = entry.ruling.breaches
        elif isinstance(entry.event, events.Counted) and entry.ruling:
            warned = (each for each in entry.ruling.breaches if each.action == "warn")
            below = self._below.setdefault(slot_of(entry.ruling), {})
            if engine.verdict(entry.ruling.breaches) != "refuse":
                below.update(dict.fromkeys(warned))
        super().write(entry, step)

    def _recorded(self) -> Iterator[Entry]:
        for self._at, line in enumerate(self._lines):  # noqa: B020
            if line.step != self._at + 1:
                later = any(each.step == self._at + 1 for each in self._lines[self._at :])
                fault = "out of order" if later else "missing"
                raise _DiffersError(f"is {fault}: step {line.step} stands in its place")
            yield line.entry
            if self.run.steps == self._at:
                raise _DiffersError(f"is ignored by the machine: {self._not_taken()}")

    def _check_facts(self, entry: Entry) -> None:
        recomputed = with_verdicts(entry, self.run, self.run.settings.policies).event
        if recomputed != entry.event:
            raise _DiffersError("differs: the policies' patterns judge its arguments otherwise")
        if isinstance(entry.event, events.Ruled):
            due = engine.verdict(entry.ruling.breaches if entry.ruling else ())
            if entry.event.verdict not in (due, "refuse"):  # a run above may refuse it
                raise _DiffersError(f"differs: its breaches call for the verdict {due}")
        if isinstance(entry.event, events.Scored):
            finding = self.run.record.finding
            if (score := finding.score if finding else 0) != entry.event.score:
                raise _DiffersError(
                    f"differs: the journal has the score {entry.event.score}, "
                    f"but the detector gives {score}"
                )

    def start(self, effect: effects.Effect) -> None:
        super().start(effect)
        if isinstance(effect, effects.CallModel):
            self._used = self._counters()

    def _counters(self) -> dict[str, float]:
        return {each.counter: getattr(self.run.control, each.counter) for each in BUDGETS}

    def _new_batch(self) -> None:
        self._said, self._used = self.run.record.said, dict[str, float]()
        self._results: dict[int, Message] = {}
        self._breaches: dict[int, tuple[Breach, ...]] = {}
        self._below: dict[int, dict[Breach, None]] = {}

    def _keep_batch(self) -> None:
        """Keep the latest reply's calls, their final arguments and which of them ran."""
        record, slots = self.run.record, self.run.control.slots
        ran = [at for at, slot in enumerate(slots) if slot.may_have_run]
        for batch, at, _ in record.ran[self._kept :]:
            slots, ran = batch, [*ran, at]
        self._kept = len(record.ran)
        self.batches.append(
            Batch(
                self.run.control.iterations,
                [_validated(call, record.changes, at) for at, call in enumerate(record.calls)],
                {at: self._results.get(at) for at in ran},
                [at for at, slot in enumerate(slots) if slot.call.sequential],
                said=self._said,
                used=self._used or self._counters(),
                breaches=self._breaches,
                below={at: [*each] for at, each in self._below.items()},
            )
        )
        self._new_batch()

    def _not_taken(self) -> str:
        event = self._lines[self._at].entry.event
        if event.is_late(self.run.control):
            return f"its {event.name} belongs to another operation"
        return f"no row takes its {event.name} in the state {self.run.control.state}"

    def _describe(self, outcome: Outcome) -> str:
        rows = self.timeline.spec.rows
        taken = [f"'{rows[at]}'" if 0 <= at < len(rows) else f"row {at}" for at in outcome.rows]
        asked = f", with {', '.join(outcome.effects[:20])}" if outcome.effects else ""
        return f"{' then '.join(taken[:20]) or 'no row'} (to {outcome.state}{asked})"


def slot_of(ruling: Ruling) -> int:
    """The slot of the call, or of the sub-agent that made it."""
    if not (slot := ruling.call.partition("/")[0]).isdecimal() or len(slot) > 9:
        raise LookupError("a ruling names no call")
    return int(slot)


def with_verdicts(entry: Entry, run: RunState, recorded: Sequence[Policy]) -> Entry:
    """The entry, with its arguments judged by the run's policies and not the `recorded` ones."""
    event, policies = entry.event, run.settings.policies
    if not (policies or recorded):
        return entry

    def verdict(call: ToolCall, slot: int, as_recorded: int | None) -> int | None:
        written, changes = fields_of(call), (entry.changes or {}).get(slot, {})
        fields = written | changes
        blanked = BLANK in call.arguments or BLANK in str(changes)
        for place, policy in enumerate(policies):
            if policy.tool != call.name:
                continue
            # The recorded verdict stands where the journal may lack what was judged: a blanked
            # key, a default that an older journal left out, or the spelling of a number.
            unsure = any(isinstance(fields.get(name, 0.0), float) for name in policy.arguments)
            if (unsure or blanked) and policy in recorded:
                if recorded.index(policy) == as_recorded:
                    return place
            elif rejected_by([policy], call.name, written, changes=changes) is not None:
                return place
        return None

    if isinstance(event, events.Received) and entry.message:
        written = entry.message.tool_calls
        calls = tuple(
            evolve(facts, rejected_by=verdict(written[at], at, facts.rejected_by))
            if facts.valid
            else facts
            for at, facts in enumerate(event.calls)
        )
        event = evolve(event, calls=calls)
    elif isinstance(event, events.Amended):
        call = evolve(run.record.calls[event.slot], arguments=entry.text)
        event = evolve(event, rejected_by=verdict(call, event.slot, event.rejected_by))
    return evolve(entry, event=event)


def _validated(call: ToolCall, changes: Mapping[int, dict[str, Any]], slot: int) -> ToolCall:
    """The call with the arguments that validation added or changed."""
    changed = changes.get(slot)
    return evolve(call, arguments=json.dumps(fields_of(call) | changed)) if changed else call
