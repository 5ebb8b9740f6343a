"""Replays another agent's transcript, and audits its calls."""

import contextlib
import re
from collections import Counter, deque
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from functools import partial

from attrs import evolve

from fsm_agent import events as news
from fsm_agent.conversation import heuristics
from fsm_agent.conversation.messages import Message, Usage
from fsm_agent.core import effects, events
from fsm_agent.core.budgets import BUDGETS, Limits
from fsm_agent.core.control import Call, StopReason
from fsm_agent.core.machine import Machine, Step, load_machine
from fsm_agent.core.settings import Settings
from fsm_agent.errors import SpecError
from fsm_agent.rules.engine import has_failed
from fsm_agent.rules.facts import Facts
from fsm_agent.runtime.entries import Entry, Opening, charged
from fsm_agent.runtime.handlers import scored
from fsm_agent.runtime.handlers.reply import MAX_CALLS
from fsm_agent.transcripts.replay.audit import Audit, Batch
from fsm_agent.transcripts.replay.host import ReplayHost
from fsm_agent.transcripts.replay.overrides import Overrides
from fsm_agent.transcripts.replay.report import Replay
from fsm_agent.transcripts.replay.timeline import DetailedReplay, Frame, Timeline
from fsm_agent.transcripts.replay.turns import Turn, runs_of
from fsm_agent.transcripts.transcript import Transcript, is_unrecorded

UNLIMITED = Settings(limits=Limits(**{budget.field: 0 for budget in BUDGETS}))
MAX_EFFECTS_IN_A_TURN = 20 * MAX_CALLS

_COUNTED_FAILURES = re.compile(r"\b[1-9]\d{0,8} (?:tests? )?(?:failed|failing|failures?)\b", re.I)


def play_transcript(transcript: Transcript, overrides: Overrides) -> DetailedReplay:
    machine, settings = overrides.machine or load_machine(), overrides.applied_to(UNLIMITED)
    timeline, notes = Timeline(machine.spec, settings), Counter[str]()
    audit = Audit(settings, partial(_succeeded, notes))
    stop, usage, saved = None, Usage(), 0
    audited = bool(settings.policies or settings.rulebooks)
    runs, unanswered = runs_of(transcript)
    for turns in runs:
        reason, spent = _play_run(deque(turns), machine, timeline)
        recorded = sum((turn.usage for turn in turns), Usage())
        stop, usage, saved = stop or reason, usage + recorded, saved + recorded.total_tokens - spent
        if audited:
            audit.add_run(_batches(turns))
        _note_gaps(turns, settings, notes)
    if unanswered:
        timeline.frames.append(Frame(len(transcript.usage) + 1, list(unanswered)))
    timeline.follow(audit.moves)
    notes["pauses, taken as approved"] = sum(each.kind == "pause" for each in timeline.decisions)
    replay = Replay(
        file=transcript.file,
        id=transcript.id,
        format=transcript.format,
        turns=len(transcript.usage),
        tool_calls=tuple(call.name for each in transcript.messages for call in each.tool_calls),
        stop_reason=stop or StopReason.COMPLETED,
        usage=evolve(usage, dollars=transcript.dollars),
        tokens_saved=saved,
        violations=tuple(audit.violations),
        success=transcript.success,
        notes=(*transcript.notes, *(f"{what}: {n:,}" for what, n in notes.items() if n)),
        warnings=transcript.warnings + (transcript.blind_spots if audited else ()),
    )
    return timeline.complete(replay)


def _play_run(
    turns: deque[Turn], machine: Machine, timeline: Timeline
) -> tuple[StopReason | None, int]:
    """Play one run. Return what stopped it, if anything did, and the tokens spent until then."""
    # A refusal would replace the recorded result, and mislead the detector. The audit has them.
    settings, spent, reason = evolve(timeline.settings, policies=(), rulebooks=()), 0, None
    while turns and reason is None:
        left, opening = len(turns), Opening(machine=machine, settings=settings, messages=())
        host = _TranscriptHost(opening, timeline, turns)
        host.play(host.entries())
        spent += host.run.control.tokens
        reason = host.run.result().stop_reason if host.run.ended else None
        # A custom spec may complete at an answer that was not the last. The rest is then a run too.
        if reason == StopReason.COMPLETED and len(turns) < left:
            reason = None
    for turn in turns:
        said = turn.said if timeline.frames[-1].turn < turn.number else ()
        timeline.frames.append(Frame(turn.number, [*said, turn.reply, *turn.results]))
    return reason, spent


class _TranscriptHost(ReplayHost):
    """Answers the machine's requests from the recorded turns, and removes each turn it plays."""

    def __init__(self, opening: Opening, timeline: Timeline, turns: deque[Turn]) -> None:
        super().__init__(opening, timeline, turns[0].number - 1)
        self._turns, self._turn = turns, turns[0]
        self._asked = deque[effects.Effect]([effects.Begin()])
        self._effects = 0  # since the last reply
        self._introduced = turns[0].number  # the last turn whose input was shown
        self._upcoming += turns[0].said

    def write(self, entry: Entry, step: Step) -> None:
        super().write(entry, step)
        if isinstance(entry.event, events.Received):
            self._turn, self._effects = self._turns.popleft(), 0
            self.timeline.frames[-1].items.extend((self._turn.reply, *self._turn.results))

    def _hear(self, event: news.Event) -> None:
        # `write` shows the whole turn, also the calls that the machine does not get to.
        if not isinstance(event, news.ReplyReceived | news.ToolFinished):
            super()._hear(event)

    def start(self, effect: effects.Effect) -> None:
        super().start(effect)
        self._asked.append(effect)
        self._effects += 1
        if self._effects > MAX_EFFECTS_IN_A_TURN:
            raise SpecError(f"{self.timeline.spec.place}: a turn goes round without end.")

    def entries(self) -> Iterator[Entry]:
        while self._asked:
            for entry in self._answer(self._asked.popleft()):
                yield self.interruption(entry) or entry
        if self._turns:
            raise SpecError(
                f"{self.timeline.spec.place}: the run waits for nothing in the state "
                f"{self.run.control.state}, so it would never go on."
            )

    def _answer(self, effect: effects.Effect) -> Iterator[Entry]:
        match effect:
            case effects.CallModel(operation):
                yield from self._reply(operation) if self._turns else ()
            case effects.Ask(_, slots):
                yield Entry(effect.answer(approved=slots))
            case effects.StartTool(_, slot):
                result, elapsed = self._turn.results[slot], self._turn.elapsed[1 + slot]
                outcome = "error" if result.is_error else "ok"
                yield Entry(effect.answer(slot=slot, outcome=outcome, elapsed=elapsed), result)
            case effects.ScoreBatch():
                yield scored(self.run)
            case effects.Operation():
                yield Entry(effect.answer())

    def _reply(self, operation: int) -> Iterator[Entry]:
        turn = self._turns[0]
        if self._introduced < turn.number:
            self._introduced = turn.number
            self._upcoming += turn.said
            if turn.compacted:
                overflow = events.Failed(kind="context_overflow", compactable=True)
                yield Entry(evolve(overflow, operation=operation))
                return
        yield Entry(events.FirstChunk(operation=operation))
        calls = turn.reply.tool_calls[:MAX_CALLS]
        received = events.Received(
            operation=operation,
            **charged(turn.usage),
            elapsed=turn.elapsed[0],
            # The recorded agent went on, so this reply was not its answer.
            finish="continue" if not calls and len(self._turns) > 1 else "stop",
            calls=tuple([Call(call.name) for call in calls]),
        )
        whole = len(calls) == len(turn.reply.tool_calls)
        reply = turn.reply if whole else evolve(turn.reply, tool_calls=calls)
        yield Entry(received, reply, turn.usage)


def _batches(turns: Sequence[Turn]) -> Iterator[Batch]:
    """The calls of one run, for an audit."""
    said = next((each.content for each in reversed(turns[0].said) if each.from_person), "")
    usage, elapsed = Usage(), 0.0
    for iterations, turn in enumerate(turns, 1):
        usage, elapsed, now = usage + turn.usage, max(elapsed, *turn.elapsed), None
        used = {"iterations": iterations, "elapsed": elapsed, **charged(usage)}
        with contextlib.suppress(OverflowError, OSError, ValueError):
            now = None if turn.time is None else datetime.fromtimestamp(turn.time, UTC)
        for start in range(0, len(turn.results) or 1, MAX_CALLS):
            part = slice(start, start + MAX_CALLS)
            results = {
                at: None if is_unrecorded(result) else result
                for at, result in enumerate(turn.results[part])
                if result.tool_call_id not in turn.reply.not_run
            }
            yield Batch(turn.number, turn.reply.tool_calls[part], results, (), said, now, used)


def _succeeded(notes: Counter[str], facts: Facts, result: Message) -> bool:
    failed = result.is_error or has_failed(facts)
    if failed is None and (failed := _reads_as_failure(result)):
        notes[f"results of {result.name} taken for failures by their text"] += 1
    return not failed


def _reads_as_failure(result: Message) -> bool:
    """Guess from the text, because most formats flag no errors. Finding nothing is no failure."""
    text = result.content
    return heuristics.is_failure(text) or bool(_COUNTED_FAILURES.search(heuristics.edges(text)))


def _note_gaps(turns: Sequence[Turn], settings: Settings, notes: Counter[str]) -> None:
    """Count what the replay of this run could not check."""
    notes["runs that end on a tool call, not on an answer"] += bool(turns[-1].results)
    notes[f"calls past the {MAX_CALLS}th of a reply, which the detector did not see"] += sum(
        max(len(turn.results) - MAX_CALLS, 0) for turn in turns
    )
    recorded = {"": True, "tokens": True, "elapsed": any(any(turn.elapsed) for turn in turns)}
    recorded["dollars"] = any(turn.usage.dollars for turn in turns)
    for budget in BUDGETS:
        if budget.limit(settings.limits) and not recorded.get(budget.fact):
            what, label = "times" if budget.is_duration else budget.fact, budget.label.lower()
            notes[f"runs without recorded {what}, to which no {label} budget applies"] += 1
