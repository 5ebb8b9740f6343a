"""The replay of one of our own journals."""

import codecs
import itertools
from collections.abc import Iterable, Iterator, Sequence

from attrs import evolve

from fsm_agent.conversation.messages import Usage
from fsm_agent.errors import ConfigError, JournalError
from fsm_agent.runtime.journal.file import MAX_BYTES
from fsm_agent.runtime.journal.format import MARK, Decoder, Line
from fsm_agent.transcripts.replay.audit import audit
from fsm_agent.transcripts.replay.comparison import CHANGED, ComparingHost
from fsm_agent.transcripts.replay.overrides import Overrides
from fsm_agent.transcripts.replay.report import JOURNAL, Divergence, Replay
from fsm_agent.transcripts.replay.timeline import DetailedReplay
from fsm_agent.transcripts.replay.what_if import WhatIfHost, first_change
from fsm_agent.transcripts.transcript import JournalFile

_OPENING = f'{{"{MARK}"'.encode()


def journals_in(source: JournalFile) -> Iterator[JournalFile]:
    """Journals that were joined with `cat`. The second is FILE#2, and counts its own lines."""
    number = 0

    def place(line: bytes) -> int:
        nonlocal number
        number += line.removeprefix(codecs.BOM_UTF8).startswith(_OPENING)
        return max(number, 1)

    every = (line for piece in source.lines for line in piece.splitlines(keepends=True))
    for ordinal, lines in itertools.groupby(every, place):
        yield JournalFile(source.file if ordinal == 1 else f"{source.file}#{ordinal}", lines)


def play_journal(source: JournalFile, overrides: Overrides) -> DetailedReplay:
    decoder = Decoder(_within_limit(source), source.file)
    lines = list(decoder)
    comparison = ComparingHost(decoder.opening, lines)
    divergence = comparison.first_divergence()
    if divergence is None and not decoder.opening_intact:
        divergence = Divergence(0, 1, CHANGED)
    try:
        result = None if divergence else comparison.run.result()
    except (ValueError, LookupError) as error:
        raise decoder.damage(lines[-1].number if lines else 1, str(error).rstrip(".")) from None
    at_rest = comparison.run.ended or comparison.run.asking
    replies = [line.entry.message for line in lines if line.entry.event.name == "received"]
    timeline = comparison.timeline
    replay = Replay(
        file=source.file,
        id=decoder.opening.id,
        format=JOURNAL,
        turns=len(replies),
        tool_calls=tuple(call.name for each in replies if each for call in each.tool_calls),
        interventions=tuple(timeline.interventions),
        stop_reason=result.stop_reason if result and at_rest else None,
        stopped_at=timeline.stopped_at,
        usage=sum((line.entry.usage for line in lines if line.entry.usage), Usage()),
        refusals=timeline.refusals,
        divergence=divergence,
        notes=tuple(_notes(decoder, comparison, divergence)),
        result=result,
    )
    if divergence or not overrides.given:
        return DetailedReplay(replay, timeline)
    return _under(overrides, replay, comparison, lines)


def _under(
    overrides: Overrides, replay: Replay, recorded: ComparingHost, lines: Sequence[Line]
) -> DetailedReplay:
    opening = recorded.run.opening
    try:
        settings = overrides.applied_to(opening.settings)
    except ConfigError as error:
        raise JournalError(f"{replay.file}: laid over this journal's settings, {error}") from None
    machine = overrides.machine or opening.machine
    alternative = WhatIfHost(evolve(opening, machine=machine, settings=settings), opening)
    alternative.follow(lines)
    run, timeline = alternative.run, alternative.timeline
    what_if = first_change(recorded.timeline.decisions, timeline.decisions)
    known = run.ended or run.asking or what_if.turn is None
    result = run.result() if known else None
    added = [each for each in settings.policies if each not in opening.settings.policies]
    violations = list(audit(recorded.batches, evolve(settings, policies=added)))
    notes = replay.notes
    if what_if.turn is not None and timeline.frames and timeline.frames[-1].turn > what_if.turn:
        notes += ("past the first change, the model is taken to go on as recorded",)
    replay = evolve(
        replay,
        interventions=tuple(timeline.interventions),
        stop_reason=result.stop_reason if result else None,
        stopped_at=timeline.stopped_at,
        tokens_saved=max(recorded.run.control.tokens - run.control.tokens, 0) if run.ended else 0,
        violations=tuple(violations),
        refusals=timeline.refusals,
        what_if=what_if,
        notes=notes,
        result=result,
    )
    return DetailedReplay(replay, timeline)


def _notes(decoder: Decoder, played: ComparingHost, divergence: Divergence | None) -> Iterator[str]:
    if decoder.torn is not None:
        yield f"the last line is torn, and was left out: line {decoder.torn}"
    if not (divergence or played.run.ended or played.run.pending()):
        state = played.run.control.state
        yield f"the run crashed or is still going, so it is replayed to where it stands: {state}"


def _within_limit(source: JournalFile) -> Iterable[bytes]:
    size = 0
    for line in source.lines:
        if (size := size + len(line)) > MAX_BYTES:
            raise JournalError(f"{source.file}: a journal has at most {MAX_BYTES:,} bytes.")
        yield line
