"""Plays and writes scenarios: the settings and events of a run, with its rows and effects.

    # A comment.
    set limits(iterations=1)

    > next
      Ready: next -> AwaitingModel / deliver_steering, call_model
        CallModel(allowance=500000)

Indented lines are output. Each event belongs to the current operation, unless `late` precedes it.
"""

from collections.abc import Iterable, Iterator

from attrs import evolve

from fsm_agent.core.events import Event, Report
from fsm_agent.core.machine import Machine, load_machine
from fsm_agent.core.settings import Settings
from fsm_agent.errors import InputError
from fsm_agent.support.text import printable
from fsm_agent.verification import notation
from fsm_agent.verification.host_model import LATE
from fsm_agent.verification.properties import Broken
from fsm_agent.verification.system import judged, new_system, numbered, take

MAX_LINE = 20_000


def play(text: str, machine: Machine | None = None, *, place: str = "scenario") -> str:
    """Run a scenario through the real core, and give it back with its output written anew.

    Without `machine`, it runs on the spec that it names, or else on the bundled one.
    """
    lines, settings = list[str](), Settings()
    player: _Player | None = None
    for number, line in enumerate(text.removeprefix("\ufeff").splitlines(), 1):
        if line.strip() and line[0].isspace():
            continue
        lines.append(line := line.rstrip())
        try:
            if len(line) > MAX_LINE:
                raise ValueError(f"a line may have at most {MAX_LINE:,} characters")
            if line.startswith(">"):
                player = player or _Player(machine or load_machine(), settings)
                lines += player.output(_read_event(line[1:].strip()))
            elif line.startswith("set ") and player is None:
                made = notation.read_setting(line[4:].strip(), settings)
                if isinstance(made, Settings):
                    settings = made
                else:
                    machine = machine or load_machine(made)
            elif line and not line.startswith("#"):
                raise ValueError("write comments (#), then settings (set), then events (>)")
        except (ValueError, TypeError, SyntaxError, RecursionError, MemoryError) as error:
            cause = error.msg if isinstance(error, SyntaxError) else str(error)
            raise InputError(f"{place}, line {number}: {cause}") from None
    return "\n".join(lines) + "\n"


def write(machine: Machine, settings: Settings, events: Iterable[Event], comment: str) -> str:
    """The scenario of these events, whose operation is 0 unless they are late."""
    head = [f"# {printable(line)}".rstrip() for line in comment.splitlines()]
    if machine.spec != load_machine().spec:
        head.append(f"set spec({machine.spec.place!r})")
    head += [f"set {line}" for line in notation.write_settings(settings)]
    player, body = _Player(machine, settings), list[str]()
    for event in events:
        late = "late " if isinstance(event, Report) and event.operation == LATE else ""
        body += [f"> {late}{notation.write(event.name, event)}", *player.output(event)]
    return "\n".join([*head, "", *body] if body else head) + "\n"


def _read_event(text: str) -> Event:
    event = notation.read_event(text.removeprefix("late ").strip())
    if not text.startswith("late "):
        return event
    if not isinstance(event, Report):
        raise ValueError(f"{event.name} belongs to no operation, so it cannot be late")
    return evolve(event, operation=LATE)


class _Player:
    def __init__(self, machine: Machine, settings: Settings) -> None:
        self._machine, self._settings = machine, settings
        self._system = new_system(machine, settings)
        self._watching = True  # after a violation the monitor's counts mean nothing

    def output(self, event: Event) -> Iterator[str]:
        system = self._system
        event = numbered(event, system.control)
        try:
            step = take(self._machine, self._settings, system.control, event)
        except Broken as broken:
            yield _complaint(broken)
            return
        yield from (f"  {row}" for row in step.rows) if step.rows else ["  ignored"]
        yield from (f"    {notation.write(each.name, each)}" for each in step.effects)
        self._system = system._replace(control=step.control)
        if self._watching:
            try:
                self._system = judged(self._settings, system, event, step)
            except Broken as broken:
                self._watching = False
                yield _complaint(broken)


def _complaint(broken: Broken) -> str:
    return f"  ! {printable(' '.join(str(broken).split()))}"
