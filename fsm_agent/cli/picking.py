"""`replay --run`, and the command line that gives one recording a page of its own."""

import os
import re
import shlex
from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path

from fsm_agent.core.budgets import BUDGETS
from fsm_agent.stores.store import is_store
from fsm_agent.transcripts.replay import Replay
from fsm_agent.transcripts.replay.names import Names, plain_name
from fsm_agent.transcripts.transcript import Transcript


class Picker:
    """Follows the recordings in order. Without a `wanted` name, it takes them all."""

    def __init__(self, wanted: str | None) -> None:
        self._wanted, self._names = wanted, Names()
        self._by_source = defaultdict[str, Names](Names)
        self._store = ""

    def enter(self, argument: str) -> None:
        """Note what the next recordings come from. An address may hold a password."""
        source = os.path.abspath(argument) if os.path.isfile(argument) else "ADDRESS_OF_THE_STORE"
        self._store = source if is_store(argument) else ""

    def skips(self, transcript: Transcript) -> bool:
        """Whether a transcript need not be replayed, because its id is another."""
        if self._wanted in (None, transcript.id):
            return False
        name = plain_name(transcript.id, transcript.file)
        return self._wanted is not None and name not in (
            self._wanted,
            self._wanted.rpartition("~")[0],
        )

    def takes(self, replay: Replay) -> bool:
        """Whether it is wanted: by its name, or by an id of which the name is a short form."""
        is_long = self._wanted == replay.id != plain_name(replay.id, replay.file)
        return self._wanted in (None, self._names.give(replay.id, replay.file)) or is_long

    def arguments(self, replay: Replay) -> str:
        """The quoted arguments that pick this recording from its own file. Call it for each."""
        files = (replay.file, re.sub(r"#\d+$", "", replay.file))  # journals that were joined
        is_stream = replay.file.startswith(("/dev/fd/", "/dev/stdin", "/proc/"))
        file = next((x for x in files if os.path.isfile(x) and not is_stream), None)
        source = self._store or (os.path.abspath(file) if file else "-")
        name = self._by_source[source].give(replay.id, replay.file)
        return shlex.join([source, f"--run={name}"])


def command_around(
    html: Path, files: Mapping[str, Path | None], limits: Mapping[str, float | None]
) -> tuple[str, str]:
    """What goes before and after `Picker.arguments`, so that the run is judged as it was."""
    options = [f"{flag}={path.absolute()}" for flag, path in files.items() if path]
    for budget in BUDGETS:
        if (limit := limits.get(budget.field)) is not None:
            seconds = f"{limit:.15f}".rstrip("0").rstrip(".") + "s"
            options.append(f"{budget.flag}={seconds if budget.is_duration else limit}")
    return "fsm-agent replay", shlex.join([*options, f"--html={html.stem}-one.html"])
