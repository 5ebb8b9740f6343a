"""Replay for Python: everything under a path, one recording at a time or all together."""

import difflib
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, overload

from attrs import frozen

from fsm_agent.config import read_config
from fsm_agent.core.control import StopReason
from fsm_agent.errors import DivergenceError, InputError, JournalError, TranscriptError
from fsm_agent.result import Result
from fsm_agent.support.files import StrPath
from fsm_agent.transcripts.replay.journal import journals_in, play_journal
from fsm_agent.transcripts.replay.overrides import Overrides
from fsm_agent.transcripts.replay.report import Replay
from fsm_agent.transcripts.replay.timeline import DetailedReplay
from fsm_agent.transcripts.replay.transcript import play_transcript
from fsm_agent.transcripts.sources import read_transcripts
from fsm_agent.transcripts.transcript import JournalFile, Unreadable


@frozen
class Replays(Sequence[Replay]):
    """A `Replay` for each recording, in order, and an error for each that could not be read."""

    _replays: tuple[Replay, ...]
    unreadable: tuple[InputError, ...] = ()

    @overload
    def __getitem__(self, index: int) -> Replay: ...
    @overload
    def __getitem__(self, index: slice) -> Sequence[Replay]: ...
    def __getitem__(self, index: int | slice) -> Replay | Sequence[Replay]:
        return self._replays[index]

    def __len__(self) -> int:
        return len(self._replays)

    @property
    def stop_reason(self) -> StopReason | None:
        """That of the only recording."""
        return self._only().stop_reason

    @property
    def result(self) -> Result[Any]:
        """That of the only recording, which must be a journal."""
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
) -> Replays:
    """Take the journals and transcripts in a file or folder through the machine.

    With a configuration, a spec or a budget, it tells what would have happened. It raises
    DivergenceError if a journal disagrees with the machine. A record that cannot be read is a
    warning, or an error if nothing else could be read.
    """
    read = None if config is None else read_config(config)
    overrides = Overrides.of(read, spec, iterations=iterations, tokens=tokens, seconds=seconds)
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
    tools = (name for each in replays for name in each.tool_calls)
    for complaint in (
        *(read.warnings if read else ()),
        *unreadable,
        *policy_warnings(overrides, tools),
    ):
        warnings.warn(str(complaint), stacklevel=2)
    return Replays(tuple(replays), tuple(unreadable))


def play(
    path: StrPath,
    overrides: Overrides,
    progress: Callable[[int, int | None], object] | None = None,
) -> Iterator[DetailedReplay | InputError]:
    """Replay lazily. What cannot be read is given as an error, and the rest goes on."""
    for source in read_transcripts(path, progress):
        if isinstance(source, Unreadable):
            yield TranscriptError(str(source))
        elif isinstance(source, JournalFile):
            yield from _play_journals(source, overrides)
        else:
            yield play_transcript(source, overrides)


def policy_warnings(overrides: Overrides, tools: Iterable[str]) -> list[str]:
    """A warning for each tool that a policy names and no recording calls: it may be misspelt."""
    policies = overrides.config.settings.policies if overrides.config else ()
    seen = set(tools)
    named = dict.fromkeys(name for policy in policies for name in policy.tools if name not in seen)
    return [
        f"a policy names the tool {name!r}, which no recording calls."
        + "".join(f" Did you mean {near!r}?" for near in difflib.get_close_matches(name, seen, 1))
        for name in named
    ]


def _play_journals(
    source: JournalFile, overrides: Overrides
) -> Iterator[DetailedReplay | InputError]:
    try:
        for journal in journals_in(source):
            try:
                yield play_journal(journal, overrides)
            except JournalError as error:
                yield error
    except TranscriptError as error:
        yield error
