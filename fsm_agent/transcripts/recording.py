"""Reads what the model and the person said in one recorded run, to be played to a live agent."""

import os
from collections.abc import Iterator
from itertools import takewhile

from attrs import evolve, frozen

from fsm_agent.conversation import originals
from fsm_agent.conversation.messages import Message
from fsm_agent.core import effects, events
from fsm_agent.errors import InputError, JournalError, StoreError, TranscriptError
from fsm_agent.providers.model import Finish, ModelError, Reply
from fsm_agent.providers.playback import Cue, Playback
from fsm_agent.runtime.entries import Entry, Opening
from fsm_agent.runtime.journal.format import Decoder, Line
from fsm_agent.stores.store import is_store, journals
from fsm_agent.support.files import StrPath
from fsm_agent.support.text import counted, preview
from fsm_agent.transcripts.replay.comparison import CHANGED, ComparingHost
from fsm_agent.transcripts.replay.journal import journals_in, within_limit
from fsm_agent.transcripts.replay.turns import runs_of
from fsm_agent.transcripts.sources import read_transcripts
from fsm_agent.transcripts.transcript import JournalFile, Transcript, Unreadable

_LISTED = 5  # runs, in an error


@frozen
class _Journal:
    file: str
    id: str
    decoder: Decoder
    lines: list[Line]


def read_recording(path: StrPath, run: str | int | None, *, strict: bool) -> Playback:
    """The only run at `path`, or the one with this id or index.

    If `strict`, any sign that a part of it was lost or changed is an error.
    """
    if not isinstance(path, str | os.PathLike):
        raise InputError(f"A recording is given by its path, not as {path!r:.60}.")
    found, doubts = _choose(path, run)
    if isinstance(found, Transcript):
        playback, more = _of_transcript(found), list(found.warnings)
    else:
        playback, more = _of_journal(found)
    if strict and (doubts := doubts + more):
        error = TranscriptError if isinstance(found, Transcript) else JournalError
        raise error(
            f"{doubts[0].rstrip('.')}. So a test might miss the calls that matter. "
            "To play what could be read, pass strict=False."
        )
    if not playback.cues:
        raise InputError(f"{found.file}: this run has no reply of a model to play.")
    return playback


def _choose(path: StrPath, run: str | int | None) -> tuple[Transcript | _Journal, list[str]]:
    """The run, and the unreadable records that may have been a part of it."""
    ids: list[str] = []
    chosen: dict[int, Transcript | _Journal] = {}
    unreadable: list[Unreadable | InputError] = []
    doubts: list[str] = []
    for each in _runs(path):
        if isinstance(each, Unreadable | InputError):
            unreadable.append(each)
            continue
        if run in (None, len(ids), each.id):
            chosen[len(ids)] = each
            doubts = [str(x) for x in unreadable if _is_within(x, each)]
        ids.append(each.id)
        if len(chosen) > _LISTED or (chosen and isinstance(run, int)):
            break
    if not ids:
        first = unreadable[0]
        raise first if isinstance(first, InputError) else TranscriptError(str(first))
    if len(chosen) == 1:
        return chosen.popitem()[1], [str(x) for x in unreadable] if run is None else doubts
    places = list(chosen or range(len(ids)))
    listed = ", ".join(f"{at}: {preview(ids[at], 200)!r}" for at in places[:_LISTED])
    if chosen:
        fault = "there are several runs" + ("" if run is None else f" with the id {run!r:.200}")
    else:
        fault = f"there is no run {run!r:.200} among {counted(len(ids), 'run')}"
    place = "the store" if is_store(path) else os.fspath(path)  # an address may hold a password
    raise InputError(
        f"{place}: {fault}. Pass run= with an index or an id "
        f"({listed}{', and more' * (len(places) > _LISTED)})."
        + (f" This could not be read: {unreadable[0]}" if unreadable and not chosen else "")
    )


def _runs(path: StrPath) -> Iterator[Transcript | _Journal | Unreadable | InputError]:
    if is_store(path):
        for run in journals(path):
            yield (
                run
                if isinstance(run, StoreError)
                else _decoded(JournalFile(run.place, iter(run.lines)), run.name)
            )
        return
    for source in read_transcripts(path):
        if not isinstance(source, JournalFile):
            yield source
            continue
        try:
            yield from map(_decoded, journals_in(source))
        except TranscriptError as error:
            yield error


def _decoded(source: JournalFile, name: str = "") -> _Journal | JournalError:
    try:
        decoder = Decoder(within_limit(source), source.file)
        return _Journal(source.file, name or decoder.opening.id, decoder, list(decoder))
    except JournalError as error:
        return error


def _is_within(record: Unreadable | InputError, run: Transcript | _Journal) -> bool:
    """Of a record that was reported before the run, as the broken lines of a session are."""
    if not (isinstance(record, Unreadable) and isinstance(run, Transcript)):
        return False
    return record.file == run.file and record.line > run.line


def _of_transcript(transcript: Transcript) -> Playback:
    runs, _ = runs_of(transcript)
    history: list[Message] = []
    first = runs[0] if len(runs) > 1 else []
    if first and not _people(first[0].said) and not any(turn.results for turn in first):
        history = [turn.reply for turn in runs.pop(0)]  # a greeting, which answers no prompt
    cues: list[Cue] = []
    for turns in runs:
        for turn in turns:
            is_last = turn is turns[-1] and not turn.results
            finish: Finish = "stop" if turn.results or is_last else "continue"
            reply = Reply(turn.reply, finish, transcript.usage[turn.number - 1])
            cues.append(Cue(_people(turn.said), reply, is_last))
    return Playback(transcript.file, history, cues)


def _of_journal(journal: _Journal) -> tuple[Playback, list[str]]:
    opening = journal.decoder.opening
    # Checksums are left aside here, so that a journal that was edited is followed to its end.
    host = ComparingHost(opening, [evolve(each, intact=True) for each in journal.lines])
    divergence = host.first_divergence()
    changed = [1] * (not journal.decoder.opening_intact)
    changed += [each.number for each in journal.lines if not each.intact]
    doubts = [f"{journal.file}, line {number} {CHANGED}" for number in changed[:1]]
    doubts += [f"{journal.file}, {divergence}"] if divergence else []

    history, said = _before_and_prompt(opening)
    later = iter(host.run.record.messages[len(opening.messages) :])
    cues: list[Cue] = []
    is_heard = False  # all that was said since the last reply is in a cue
    summaries = [
        x.entry.text for x in journal.lines if isinstance(x.entry.event, events.Summarized)
    ]
    for entry in _without_summaries(journal.lines):
        event = entry.event
        turn: Reply | ModelError
        if isinstance(event, events.Failed):
            wait, is_last = event.retry_after, False
            turn = ModelError(entry.text, event.kind, retry_after=wait, usage=entry.usage)
        elif isinstance(event, events.Received) and (message := entry.message):
            written = originals.from_text(entry.text, message) if message.tool_calls else {}
            turn = Reply(originals.as_written(message, written), event.finish, entry.usage)
            goes_on = event.calls or event.unusable or event.invalid_answer
            is_last = not goes_on and event.finish != "continue"
        else:
            continue
        if not is_heard:
            said += _people(tuple(takewhile(lambda each: each.role != "assistant", later)))
        cues.append(Cue(said, turn, is_last))
        said, is_heard = (), isinstance(turn, ModelError)
    return Playback(journal.file, history, cues, summaries), doubts


def _without_summaries(lines: list[Line]) -> Iterator[Entry]:
    """The entries, less the failures of calls for a summary."""
    is_summing = False
    for line in lines:
        if not (is_summing and isinstance(line.entry.event, events.Failed)):
            yield line.entry
        if calls := {effects.Summarize.name, effects.CallModel.name} & {*line.outcome.effects}:
            is_summing = effects.Summarize.name in calls


def _before_and_prompt(opening: Opening) -> tuple[list[Message], tuple[str, ...]]:
    """A run that went on from its history has no prompt. The system prompt is the agent's own."""
    before, task = opening.messages[: opening.task], opening.messages[opening.task :]
    if not all(each.from_person for each in task):
        before, task = opening.messages, ()
    history = [each for at, each in enumerate(before) if at or each.role != "system"]
    return history, _people(task)


def _people(messages: tuple[Message, ...]) -> tuple[str, ...]:
    return tuple(each.content for each in messages if each.from_person)
