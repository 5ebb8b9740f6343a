"""The events of a response: those of a run in this process, or what the store has."""

import asyncio
import logging
from collections.abc import AsyncIterator, Callable, Iterable
from typing import Any

from ag_ui import core as ui

from fsm_agent import events
from fsm_agent.agent import Agent
from fsm_agent.conversation.history import paired
from fsm_agent.core.control import StopReason
from fsm_agent.errors import FsmAgentError
from fsm_agent.integrations.ag_ui.orders import CANCEL, CONTINUE, Order
from fsm_agent.integrations.ag_ui.thread import Thread, state
from fsm_agent.result import Result
from fsm_agent.runtime.options import ResumeOptions, RunOptions
from fsm_agent.runtime.run import Run, started
from fsm_agent.stores import Conversation, runs
from fsm_agent.stores.tables import RUNNING
from fsm_agent.support.signal import CancelSignal

POLL_SECONDS = 0.5  # for a run in another process
QUIET_SECONDS = 15  # after which a response shows that it is alive

Feed = AsyncIterator[ui.BaseEvent | None]  # None when there is nothing new

log = logging.getLogger("fsm_agent.integrations.ag_ui")


class Live:
    """A run in this process. It outlives its requests, and each of them gets all its events."""

    def __init__(
        self,
        agent: Agent[Any],
        chat: Conversation,
        order: Order,
        options: RunOptions,
        ended: Callable[[], object],
    ) -> None:
        self.order, self.signal = order, CancelSignal()
        self._agent, self._chat, self._ended = agent, chat, ended
        self._events: list[ui.BaseEvent] = []
        self._grown = asyncio.Event()
        self._start = asyncio.create_task(self._begin(options))
        self._task = asyncio.create_task(self._live())

    async def started(self) -> None:
        """Raise what kept the run from starting."""
        await asyncio.shield(self._start)

    async def feed(self) -> Feed:
        sent = 0
        while sent < len(self._events) or not self._task.done():
            if sent < len(self._events):
                yield self._events[sent]
                sent += 1
                continue
            self._grown.clear()
            try:
                await asyncio.wait_for(self._grown.wait(), QUIET_SECONDS)
            except TimeoutError:
                yield None

    async def _begin(self, given: RunOptions) -> Run[Any]:
        chat, order, agent = self._chat, self.order, self._agent
        before = await chat.messages()
        self._thread = Thread(paired([*before, order.prompt]) if order.prompt else before)
        self._add([self._thread.snapshot()])
        options = ResumeOptions(signal=self.signal, state=given["state"], on_event=self._hear)
        every: RunOptions = {**given, **options, "conversation": chat}
        if order.action == CANCEL:
            self.signal.cancel()
        if order.prompt:
            run = runs.start(agent._builder, order.prompt, every, backlog=False, key=order.key)
        elif order.action == CONTINUE and await chat.status() not in ("crashed", "paused"):
            run = agent.start(**every)
        else:
            approve = [name for name, each in order.decisions.items() if each is True]
            deny = {name: x or "" for name, x in order.decisions.items() if x is not True}
            run = agent.start_resume(chat, approve=approve, deny=deny, **options)
        await started(run)
        self._events.insert(1, state(run._state.record.ledgers.phase_name, RUNNING))
        return run

    async def _live(self) -> None:
        try:
            result = await (await self._start).result()
            self._add(self._thread.close())
            self._add(await _ending(self._chat, result))
        except Exception as error:
            if self._start.exception() is None:  # else the request is answered with it
                self._add([failure(error)])
        finally:
            self._ended()
            self._grown.set()

    def _hear(self, event: events.Event) -> None:
        self._add(self._thread.translate(event))

    def _add(self, found: Iterable[ui.BaseEvent]) -> None:
        self._events += found
        self._grown.set()


async def stored(chat: Conversation) -> Feed:
    """The conversation as it stands, once no other process is running it."""
    view = await chat._view()
    if view.status == RUNNING:
        yield Thread(view.messages).snapshot()
        yield state(view.phase, RUNNING)
    while view.status == RUNNING:
        while await chat.status() == RUNNING:
            await asyncio.sleep(POLL_SECONDS)
            yield None
        view = await chat._view()
    thread = Thread(view.messages)
    yield thread.snapshot()
    yield state(view.phase, view.status)
    yield _finished(thread.interrupts(view.pending))


def failure(error: Exception) -> ui.RunErrorEvent:
    """The cause may name hosts and files, so only the log gets it."""
    log.error("A request failed: %s", error, exc_info=not isinstance(error, FsmAgentError))
    return ui.RunErrorEvent(message="The server could not go on.", code="server_error")


async def _ending(chat: Conversation, result: Result[Any]) -> list[ui.BaseEvent]:
    thread, reason = Thread(await chat.messages()), result.stop_reason
    last: ui.BaseEvent
    if reason in (StopReason.COMPLETED, StopReason.PAUSED):
        last = _finished(thread.interrupts(result.pending))
    elif reason == StopReason.CANCELLED:
        last = ui.RunFinishedEvent(
            thread_id="", run_id="", outcome=ui.RunFinishedCancelledOutcome()
        )
    else:
        log.warning("%r: a run ended as %s. %s", chat, reason, result.error or "")
        last = ui.RunErrorEvent(message=f"The run ended as {reason}.", code=str(reason))
    return [thread.snapshot(), state(result.phase, str(reason)), last]


def _finished(interrupts: list[ui.Interrupt]) -> ui.RunFinishedEvent:
    """Each response fills in its own ids."""
    asking = ui.RunFinishedInterruptOutcome(interrupts=interrupts) if interrupts else None
    outcome = asking or ui.RunFinishedSuccessOutcome()
    return ui.RunFinishedEvent(thread_id="", run_id="", outcome=outcome)
