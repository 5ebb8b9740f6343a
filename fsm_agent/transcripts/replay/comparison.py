"""A journal's steps, taken again under its own spec and settings and held against the record."""

import json
from collections.abc import Iterator, Sequence

from attrs import evolve

from fsm_agent.conversation.messages import ToolCall
from fsm_agent.core import effects, events
from fsm_agent.core.machine import Step
from fsm_agent.core.policies import Patterns, Policy
from fsm_agent.errors import IllegalEventError
from fsm_agent.runtime.entries import Entry, Opening
from fsm_agent.runtime.journal.format import BLANK, Encoder, Line, Outcome
from fsm_agent.runtime.state import RunState
from fsm_agent.transcripts.replay.audit import Batch
from fsm_agent.transcripts.replay.host import ReplayHost, fields_of
from fsm_agent.transcripts.replay.report import Divergence
from fsm_agent.transcripts.replay.timeline import Timeline

CHANGED = "was changed after it was written: it fails its checksum"


class _DiffersError(Exception):
    """The message completes "step N ..."."""


class ComparingHost(ReplayHost):
    def __init__(self, opening: Opening, lines: Sequence[Line]) -> None:
        super().__init__(opening, Timeline(opening.machine.spec, opening.settings))
        self.batches: list[Batch] = []
        self._lines, self._encoder = lines, Encoder(opening)
        self._at = 0  # the line that is being played

    def first_divergence(self) -> Divergence | None:
        try:
            self.play(self._recorded())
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
        super().write(entry, step)
        self._follow_calls(entry)

    def start(self, effect: effects.Effect) -> None:
        super().start(effect)
        if isinstance(effect, effects.StartTool):
            self.batches[-1].ok[effect.slot] = False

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
        if isinstance(entry.event, events.Scored):
            finding = self.run.record.finding
            if (score := finding.score if finding else 0) != entry.event.score:
                raise _DiffersError(
                    f"differs: the journal has the score {entry.event.score}, "
                    f"but the detector gives {score}"
                )

    def _follow_calls(self, entry: Entry) -> None:
        """Keep which calls ran, and with which arguments, for an audit."""
        match entry.event:
            case events.Received(calls=facts) if entry.message:
                turn = self.timeline.frames[-1].turn
                calls = [_judged(c, entry, at) for at, c in enumerate(entry.message.tool_calls)]
                self.batches.append(Batch(turn, calls, facts, {}))
            case events.Amended(slot=slot):
                calls = self.batches[-1].calls
                calls[slot] = _judged(evolve(calls[slot], arguments=entry.text), entry, slot)
                self.batches[-1].ok.pop(slot, None)
            case events.CallWaits(slot=slot, waiting=False):
                self.batches[-1].ok[slot] = False
            case events.ToolDone(slot=slot, outcome="ok" | "error" as outcome):
                self.batches[-1].ok[slot] = outcome == "ok"
            case events.CallReport(slot=slot):
                self.batches[-1].ok.pop(slot, None)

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


def with_verdicts(entry: Entry, run: RunState, recorded: Sequence[Policy]) -> Entry:
    """The entry, with its arguments judged by the run's policies and not the `recorded` ones."""
    event, policies = entry.event, run.settings.policies
    if not (policies or recorded):
        return entry
    if isinstance(event, events.Received) and entry.message:
        judged = [_judged(call, entry, at) for at, call in enumerate(entry.message.tool_calls)]
        calls = tuple(
            evolve(facts, rejected_by=_verdict(call, policies, recorded, facts.rejected_by))
            if facts.valid
            else facts
            for call, facts in zip(judged, event.calls, strict=True)
        )
        return evolve(entry, event=evolve(event, calls=calls))
    if isinstance(event, events.Amended):
        call = _judged(
            evolve(run.record.calls[event.slot], arguments=entry.text), entry, event.slot
        )
        verdict = _verdict(call, policies, recorded, event.rejected_by)
        return evolve(entry, event=evolve(event, rejected_by=verdict))
    return entry


def _judged(call: ToolCall, entry: Entry, slot: int) -> ToolCall:
    """The call with its arguments as validation left them."""
    changes = (entry.changes or {}).get(slot)
    return evolve(call, arguments=json.dumps(fields_of(call) | changes)) if changes else call


def _verdict(
    call: ToolCall, policies: Sequence[Policy], recorded: Sequence[Policy], rejected_by: int | None
) -> int | None:
    """The journal's word is taken where it may lack a key, a default or a number's spelling."""
    for place, policy in enumerate(policies):
        if not isinstance(policy, Patterns) or policy.tool != call.name:
            continue
        fields = fields_of(call)
        hidden = isinstance(fields.get(policy.argument, 0.0), float) or BLANK in call.arguments
        if hidden and policy in recorded:
            if recorded.index(policy) == rejected_by:
                return place
        elif policy.rejects(fields):
            return place
    return None
