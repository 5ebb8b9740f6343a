"""The loop that steps a run, and its interfaces. Live runs, replays and workflows all use it."""

import contextlib
from pathlib import Path
from typing import Protocol

from fsm_agent import events as news
from fsm_agent.conversation.messages import Message
from fsm_agent.core import events
from fsm_agent.core.effects import Effect, Queue
from fsm_agent.core.machine import Step
from fsm_agent.errors import ConfigError, IllegalEventError
from fsm_agent.runtime.entries import Entry
from fsm_agent.runtime.state import RunState


class Host(Protocol):
    """Owns all I/O, all timers and the order of events."""

    async def next_entry(self) -> Entry | None:
        """The next thing that happened, or None to leave the run where it stands."""

    def write(self, entry: Entry, step: Step) -> None:
        """Store a step. If this raises, the step is not taken."""

    def start(self, effect: Effect) -> None:
        """Start an effect, without waiting for it."""


class Log(Protocol):
    """Where a live run's steps go, such as a journal file or a conversation in a store."""

    @property
    def path(self) -> Path | None: ...

    def append(self, number: int, entry: Entry, step: Step) -> None:
        """Add a step. If this raises, the step is not taken."""

    async def sync(self) -> None:
        """Wait until the steps so far would survive a power cut."""

    async def finish(self) -> None:
        """Store what is left, once the last step is taken and before the result is given."""

    def close(self) -> None: ...

    def discard(self) -> None:
        """Close, and leave no trace of a run that could not start."""


async def drive(run: RunState, host: Host) -> None:
    """Take each entry through the machine, store the step, and start its effects."""
    while not run.ended and (entry := await host.next_entry()) is not None:
        step = run.step(entry)
        if step.rows:
            host.write(entry, step)
            run.commit(entry, step)
            for effect in step.effects:
                host.start(effect)


class Reporter(Protocol):
    """How a handler reports to its host."""

    def post(self, entry: Entry) -> None:
        """Hand the loop an entry. Entries are taken in the order posted."""

    def post_from_thread(self, entry: Entry) -> None:
        """The same, from any thread."""

    def note_waiting(self, entry: Entry) -> None:
        """Post a `call_waits`, if the spec has that event and `make_durable` would cover it."""

    def offer(self, queue: Queue, message: Message) -> bool:
        """Post steering or a follow-up, unless its queue is full."""

    def publish(self, event: news.Event) -> None:
        """Tell the listeners."""

    def is_watched(self) -> bool:
        """Whether a listener gets changes of state, which must then stay in order with deltas."""

    async def settle(self) -> None:
        """Wait until the loop has taken all that was posted. If that ends the run, never return."""

    async def make_durable(self) -> None:
        """Wait until the journal would survive a power cut."""


def close(run: RunState, log: Log, place: str) -> None:
    """Cancel a run that no host drives. That answers every open call, and performs no effect."""
    entry, step = closing(run, place)
    log.append(run.steps + 1, entry, step)
    run.commit(entry, step)


def closing(run: RunState, place: str) -> tuple[Entry, Step]:
    """The step that `close` takes."""
    entry = Entry(events.Cancel(elapsed=run.control.elapsed))
    with contextlib.suppress(IllegalEventError):
        step = run.step(entry)
        if step.control.stop_reason is not None:
            return entry, step
    raise ConfigError(
        f"{place}: the spec of its last run does not end on cancel in the state "
        f"{run.control.state}, so a new prompt cannot close that run. Resume it first."
    )
