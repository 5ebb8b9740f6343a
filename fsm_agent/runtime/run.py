"""`Run`, through which a caller listens to, steers and cancels a live run."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import Any, Generic

from fsm_agent.conversation.history import Input
from fsm_agent.core import events as core
from fsm_agent.core.control import StopReason
from fsm_agent.events import Event
from fsm_agent.result import Output, Result, Snapshot
from fsm_agent.runtime.entries import Entry
from fsm_agent.runtime.handlers import person_message
from fsm_agent.runtime.listeners import Listeners
from fsm_agent.runtime.mailbox import Mailbox
from fsm_agent.runtime.session import Session
from fsm_agent.runtime.state import RunState
from fsm_agent.support.signal import CancelSignal

_running: set[asyncio.Task[Any]] = set()  # the event loop holds its tasks only weakly


class Run(Generic[Output]):
    """Made by `Agent.start`. Methods that are not awaited or iterated are safe from any thread."""

    def __init__(
        self,
        state: RunState,
        session: Session | Callable[[], Awaitable[Session]],
        mailbox: Mailbox,
        listeners: Listeners,
        signal: CancelSignal | None,
    ) -> None:
        """If the session has yet to be loaded from a store, `state` stands in until then."""
        self._state, self._mailbox, self._listeners = state, mailbox, listeners
        self._cancelling = False
        self._loaded: asyncio.Future[None] | None = None
        state.in_use = True
        if isinstance(session, Session):
            life = session.live()
        else:
            self._loaded = asyncio.get_running_loop().create_future()
            life = self._load_and_live(session, self._loaded)
        self._task: asyncio.Task[Result[Output]] = asyncio.create_task(life)
        _running.add(self._task)
        self._task.add_done_callback(_running.discard)
        if signal is not None:
            forget = signal.listen(self.cancel)
            self._task.add_done_callback(lambda _: forget())

    async def result(self) -> Result[Output]:
        """Wait for the ending or the pause. Cancelling this wait cancels the run."""
        try:
            return await asyncio.shield(self._task)
        except asyncio.CancelledError:
            self.cancel()
            await asyncio.wait((self._task,))
            raise

    def __aiter__(self) -> AsyncIterator[Event]:
        """The run's events, up to `RunFinished`. Leaving early does not stop the run."""
        return self._listeners.attach()

    def stream_text(self) -> AsyncIterator[str]:
        """The text of every reply as it arrives, that of dropped attempts included."""
        return self._listeners.attach_to_text()

    async def events(self) -> list[Event]:
        """Wait for the end, and give all the events."""
        return [event async for event in self]

    def steer(self, message: Input) -> bool:
        """Queue a message for the next model call. False if the queue is full or the run over."""
        return self._mailbox.offer("steering", person_message(message))

    def follow_up(self, message: Input) -> bool:
        """Queue a message for when the model would finish. False as with `steer`."""
        return self._mailbox.offer("follow_up", person_message(message))

    def clear(self, *, steering: bool = True, follow_ups: bool = True) -> None:
        """Drop the messages that wait in either queue, or in both."""
        self._mailbox.clear(steering=bool(steering), follow_ups=bool(follow_ups))

    def cancel(self, *, after_turn: bool = False) -> None:
        """End the run now, or once the current reply and its calls are done."""
        self._cancelling = self._cancelling or not after_turn
        self._post(core.WindDown() if after_turn else core.Cancel())

    def cancel_retry(self) -> None:
        """Give up a countdown to a retry, if one is running. The run ends with that failure."""
        self._post(core.RetryCancelled())

    def set_retry(self, enabled: bool) -> None:
        """Switch retry on or off for later failures."""
        self._post(core.SwitchRetry(enabled=bool(enabled)))

    @property
    def cancelled(self) -> bool:
        """Whether the run ended as `cancelled`, or is about to."""
        reason = self._state.control.stop_reason
        if reason is None:
            return self._cancelling and not self.done
        return reason == StopReason.CANCELLED

    @property
    def done(self) -> bool:
        return self._task.done()

    @property
    def retry_attempt(self) -> int:
        """0, or which retry is being waited for or made."""
        return self._state.control.retries

    def snapshot(self) -> Snapshot:
        """The state, messages and usage at this moment."""
        return self._state.snapshot()

    def _post(self, event: core.Event) -> None:
        self._mailbox.post_from_thread(Entry(event))

    async def _load_and_live(
        self, load: Callable[[], Awaitable[Session]], loaded: asyncio.Future[None]
    ) -> Result[Output]:
        try:
            session = await load()
        except BaseException as error:
            self._mailbox.close()
            self._listeners.close(error)
            raise
        self._state = session.run
        loaded.set_result(None)
        return await session.live()


async def started(run: Run[Any]) -> None:
    """Wait until a run holds its conversation. Raises what kept it from that, as `BusyError`."""
    if run._loaded is not None:
        await asyncio.wait((run._loaded, run._task), return_when=asyncio.FIRST_COMPLETED)
        if not run._loaded.done():
            run._task.result()
