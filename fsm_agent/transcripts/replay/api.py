"""`replay`, and the lazy `play` that it shares with the command line."""

import difflib
import warnings
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from attrs import evolve

from fsm_agent.config import read_config
from fsm_agent.core.control import StopReason
from fsm_agent.core.settings import Settings
from fsm_agent.errors import DivergenceError, InputError, JournalError, StoreError, TranscriptError
from fsm_agent.result import Result
from fsm_agent.rules.names import unmatched
from fsm_agent.stores.store import is_store, journals
from fsm_agent.support.files import StrPath
from fsm_agent.support.patterns import SlowPatternError
from fsm_agent.transcripts.replay.journal import journals_in, play_journal
from fsm_agent.transcripts.replay.overrides import Overrides
from fsm_agent.transcripts.replay.report import Replay
from fsm_agent.transcripts.replay.timeline import DetailedReplay
from fsm_agent.transcripts.replay.transcript import play_transcript
from fsm_agent.transcripts.sources import read_transcripts
from fsm_agent.transcripts.transcript import JournalFile, Transcript, Unreadable


class Replays(tuple[Replay, ...]):
    """A `Replay` for each recording, in order, and an error for each that could not be read."""

    unreadable: tuple[InputError, ...] = ()

    @property
    def stop_reason(self) -> StopReason | None:
        """The stop reason of the only recording."""
        return self._only().stop_reason

    @property
    def result(self) -> Result[Any]:
        """The result of the only recording, which must be a journal."""
        only = self._only()
        if only.result is None:
            cause = only.what_if.message if only.what_if else "Only a journal has one."
            raise InputError(f"{only.file}: there is no result. {cause}")
        return only.result

    def _only(self) -> Replay:
        if len(self) != 1:
            raise InputError(f"There are {len(self):,} recordings. Pick one, or iterate over them.")
        return self[0]


def replay(
    path: StrPath,
    *,
    config: StrPath | None = None,
    spec: StrPath | None = None,
    iterations: int | None = None,
    tokens: int | None = None,
    seconds: float | None = None,
    **limits: float | None,
) -> Replays:
    """Take the journals and transcripts in a file or folder through the machine.

    With a configuration, a spec or any field of `Limits`, it tells what would have happened. It
    raises DivergenceError if a journal disagrees with the machine. A record that cannot be read is
    a warning, or an error if nothing else could be read. Each `Replay.warnings` is issued too.
    """
    read = None if config is None else read_config(config)
    limits |= {"iterations": iterations, "tokens": tokens, "seconds": seconds}
    overrides = Overrides.of(read, spec, **limits)
    replays, unreadable = list[Replay](), list[InputError]()
    for outcome in play(path, overrides):
        if isinstance(outcome, InputError):
            unreadable.append(outcome)
        elif outcome.replay.divergence:
            raise DivergenceError(f"{outcome.replay.file}, {outcome.replay.divergence}")
        else:
            replays.append(outcome.replay)
    if unreadable and not replays:
        raise unreadable[0]
    unused = name_warnings(overrides, (name for each in replays for name in each.tool_calls))
    doubts = (warning for each in replays for warning in each.warnings)
    for complaint in (*(read.warnings if read else ()), *unreadable, *doubts, *unused):
        warnings.warn(str(complaint), stacklevel=2)
    found = Replays(replays)
    found.unreadable = tuple(unreadable)
    return found


def play(
    path: StrPath,
    overrides: Overrides,
    progress: Callable[[int, int | None], object] | None = None,
    skip: Callable[[Transcript], bool] = lambda _: False,
) -> Iterator[DetailedReplay | InputError]:
    """Replay lazily. A recording that cannot be replayed gives an error, and the rest go on."""
    if is_store(path):
        yield from _play_store(path, overrides)
        return
    for source in read_transcripts(path, progress):
        if isinstance(source, Unreadable):
            yield TranscriptError(str(source))
            continue
        if isinstance(source, Transcript) and skip(source):
            continue
        try:
            for each in journals_in(source) if isinstance(source, JournalFile) else [source]:
                yield _play(each, overrides)
        except TranscriptError as error:  # the rest of a journal's file cannot be read
            yield error


def _play_store(location: StrPath, overrides: Overrides) -> Iterator[DetailedReplay | InputError]:
    try:
        for run in journals(location):
            if isinstance(run, StoreError):
                yield run
                continue
            outcome = _play(JournalFile(run.place, iter(run.lines)), overrides)
            if isinstance(outcome, DetailedReplay):
                outcome = evolve(outcome, replay=evolve(outcome.replay, id=run.name))
            yield outcome
    except InputError as error:
        yield error


def _play(source: JournalFile | Transcript, overrides: Overrides) -> DetailedReplay | InputError:
    try:
        if isinstance(source, JournalFile):
            return play_journal(source, overrides)
        return play_transcript(source, overrides)
    except JournalError as error:
        return error
    except SlowPatternError as error:
        line = f", line {source.line}" if isinstance(source, Transcript) else ""
        return SlowPatternError(f"{source.file}{line}, {error}")


def name_warnings(overrides: Overrides, tools: Iterable[str]) -> list[str]:
    """A warning for each tool that is named and that no recording calls: it may be misspelt."""
    settings, seen = overrides.config.settings if overrides.config else Settings(), set(tools)
    named = {x: "a policy" for policy in settings.policies for x in policy.tools if x not in seen}
    for owner, name in (each for book in settings.rulebooks for each in unmatched(book, seen)):
        named.setdefault(name, owner)
    return [
        f"{owner} names the tool {name!r}, which no recording calls."
        + "".join(f" Did you mean {near!r}?" for near in difflib.get_close_matches(name, seen, 1))
        for name, owner in named.items()
    ]
