"""The one loop. Live runs, replays and workflows differ only in their host."""

from typing import Protocol

from fsm_agent.core.effects import Effect
from fsm_agent.core.machine import Step
from fsm_agent.runtime.entries import Entry
from fsm_agent.runtime.state import RunState


class Host(Protocol):
    """Owns all I/O, all timers and the order of events."""

    async def next_entry(self) -> Entry | None:
        """The next thing that happened, or None to leave the run where it stands."""

    def write(self, entry: Entry, step: Step) -> None:
        """Put a step on record. If this raises, the step was never taken."""

    def start(self, effect: Effect) -> None:
        """Set an effect going, without waiting for it."""


async def drive(run: RunState, host: Host) -> None:
    while not run.ended and (entry := await host.next_entry()) is not None:
        step = run.step(entry)
        if step.rows:
            host.write(entry, step)
            run.commit(entry, step)
            for effect in step.effects:
                host.start(effect)
