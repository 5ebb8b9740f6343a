"""Records what an agent's model, tools, approver and listener receive."""

import asyncio
import contextlib
import copy
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from pathlib import Path
from typing import Any, Unpack

from attrs import evolve

from fsm_agent.agent import Agent
from fsm_agent.conversation import arguments
from fsm_agent.core.events import EVENTS
from fsm_agent.core.machine import Step
from fsm_agent.core.settings import Settings
from fsm_agent.errors import JournalError
from fsm_agent.events import Event, StateChanged
from fsm_agent.hooks import ToolCallContext
from fsm_agent.providers.model import Chunk, Model, ModelError, Reply, Request
from fsm_agent.providers.prices import listed_price
from fsm_agent.result import ParsedCall, Result
from fsm_agent.runtime.entries import Entry
from fsm_agent.runtime.models import name_of
from fsm_agent.runtime.options import RunOptions
from fsm_agent.runtime.resources import PARENT_RUN, Decision
from fsm_agent.runtime.run import Run
from fsm_agent.spec.table import TERMINATED
from fsm_agent.testing import observation as seen
from fsm_agent.tools import Tool, Toolbox, ToolContext
from fsm_agent.tools.toolbox import Prepared

AFTERMATH_SECONDS = 3_600.0  # how long a finished run is watched


def counted_steps(journal: bytes) -> int:
    """How many of a journal's steps are not of optional events."""
    optional = (b'"event":"%s"' % name.encode() for name, kind in EVENTS.items() if kind.optional)
    return journal.count(b"\n") - 1 - sum(map(journal.count, optional))


def _without_models(settings: Settings) -> Settings:
    """The same settings, in which no phase has a model of its own."""
    if (book := settings.phased) is None or not any(x.model for x in book.phases.values()):
        return settings
    phases = {name: evolve(each, model=None) for name, each in book.phases.items()}
    return evolve(settings, rulebooks=(evolve(book, phases=phases),))


class _Crash(Exception):
    pass


class Recorder:
    """Runs a copy of the agent. `listen` gets each event, and `tool_delay` delays each result."""

    name = "planned"

    def __init__(
        self,
        agent: Agent[Any],
        journal: Path,
        *,
        model: Model,
        approve: Callable[[ParsedCall], Awaitable[Decision]],
        summarizer: Model | None = None,
        listen: Callable[[Event], None] = lambda event: None,
        tool_delay: Callable[[], float] = lambda: 0,
    ) -> None:
        self._journal, self._model, self._approve = journal, model, approve
        self._listen, self._tool_delay, self._summarizer = listen, tool_delay, summarizer or model
        self._timeline: list[tuple[float, seen.Occurrence]] = []
        self._last_journal = b""
        self._dead = False
        self._agent = copy.copy(agent)
        self._agent._builder = watched = copy.copy(agent._builder)
        watched.toolbox = Toolbox(map(self._watched, watched.toolbox.tools.values()))
        watched.approve = self._decide
        watched.settings = _without_models(watched.settings)
        models, own = watched.models, name_of(watched.models.own)
        price = models.prices.get(own) or listed_price(own)
        watched.models = evolve(
            models,
            fallback=(self,) * len(models.fallback),
            prices={**models.prices, self.name: price} if price else models.prices,
        )
        if checks := watched.hooks.get("before_tool_execution"):
            watched.hooks = watched.hooks | {"before_tool_execution": [*checks, self._clear]}
        self.run: Run[Any]

    def start(self, prompt: str, **options: Unpack[RunOptions]) -> None:
        self._state = options.get("state")
        options |= {"model": self, "on_event": self._hear, "journal": self._journal}
        self.run = self._agent.start(prompt, **options)
        self._first_phase = self.run._state.record.ledgers.phase_name

    def resume(self, decisions: Mapping[str, bool | str] | None = None) -> None:
        given, self._dead = decisions or {}, False
        self._note(seen.Resumed())
        self.run = self._agent.start_resume(
            self._journal,
            approve=[call for call, each in given.items() if each is True],
            deny={call: each or "" for call, each in given.items() if each is not True},
            model=self,
            on_event=self._hear,
            state=self._state,
        )
        for _, call in self.run._state.questions().values():
            if call.id in given:
                self._note(seen.Judged(call, given[call.id] is True))

    def crash_after(self, steps: int) -> None:
        """Crash the run once its journal has so many steps, just before it would write another.

        That is the worst moment: the work that those steps started is done, and is not on record.
        Optional events are not counted, so that a number means the same moment under any spec.
        """
        state = self.run._state
        take = state.step

        def step(entry: Entry) -> Step:
            if entry.event.optional or counted_steps(self._journal.read_bytes()) < steps:
                return take(entry)
            self._note(seen.Crashed())
            self._last_journal, self._dead = self._journal.read_bytes(), True
            raise _Crash

        state.step = step  # type: ignore[method-assign]

    async def wait(self) -> Result[Any] | None:
        """Wait for an ending or a pause. None stands for a crash."""
        try:
            return await self.run.result()
        except _Crash:
            self._journal.write_bytes(self._last_journal)  # undo the clean-up, as a crash has none
            return None

    async def conclude(self, result: Result[Any]) -> seen.Observation:
        """Steer, cancel and resume the finished run, which must change nothing, and report it."""
        await asyncio.sleep(0.1)
        others = asyncio.all_tasks() - {asyncio.current_task()}
        tasks_left = tuple(sorted(str(task.get_coro()) for task in others))
        self.run.steer("Too late.")
        self.run.cancel()
        await asyncio.sleep(AFTERMATH_SECONDS)
        resumed: Result[Any] | JournalError
        try:
            resumed = await self._agent.resume(self._journal, model=self, state=self._state)
        except JournalError as error:
            resumed = error
        evidence = seen.Evidence(
            settings=self.run._state.settings,
            tools=self._agent._builder.toolbox.tools,
            hooks=tuple(self._agent._builder.hooks),
            first_phase=self._first_phase,
            timeline=tuple(self._timeline),
            journal_at_end=self._last_journal,
            resumed=resumed,
            tasks_left=tasks_left,
        )
        return seen.Observation(
            result=result,
            requests=tuple(evidence.of_kind(Request)),
            executions=tuple(each.call for each in evidence.of_kind(seen.Executed)),
            events=tuple(each for _, each in self._timeline if isinstance(each, Event)),
            journal=self._journal.read_bytes(),
            evidence=evidence,
        )

    async def stream(self, request: Request) -> AsyncIterator[Chunk]:
        is_turn = self.run._state.control.shortening != "due"  # or else it asks for a summary
        if is_turn:
            self._note(request)
        chunks: Any = (self._model if is_turn else self._summarizer).stream(request)
        try:
            async with contextlib.aclosing(chunks):
                async for chunk in chunks:
                    if isinstance(chunk, Reply):
                        self._note(seen.Answered(chunk if is_turn else None, chunk.usage))
                    yield chunk
        except ModelError as error:
            self._note(seen.Answered(None, error.usage))
            raise

    def _watched(self, tool: Tool) -> Tool:
        async def execute(values: dict[str, Any], context: ToolContext) -> object:
            if self._dead:
                raise asyncio.CancelledError
            written = arguments.parse(context.call.arguments)
            changes = Prepared(tool, written, values).changes()
            if not (tool.agent and PARENT_RUN.get().lines):  # a paused sub-agent only goes on
                self._note(seen.Executed(context.call, written | changes))
            delay = self._tool_delay()
            value = await tool.execute(values, context)
            if delay:
                await asyncio.sleep(delay)
            self._note(seen.Returned(context.call))
            return value

        return evolve(tool, execute=execute)

    async def _decide(self, call: ParsedCall) -> Decision:
        is_own = not PARENT_RUN.get().depth  # a sub-agent's ids can be those of this run
        if (decision := await self._approve(call)) is not None and is_own:
            self._note(seen.Judged(call, decision is True))
        return decision

    async def _clear(self, context: ToolCallContext) -> None:
        if context._denial is None:
            self._note(seen.Cleared(context.call.id, context._response is not None))

    def _hear(self, event: Event) -> None:
        self._note(event)
        if isinstance(event, StateChanged) and event.target == TERMINATED:
            self._last_journal = self._journal.read_bytes()
        self._listen(event)

    def _note(self, occurrence: seen.Occurrence) -> None:
        if not self._dead:
            self._timeline.append((asyncio.get_running_loop().time(), occurrence))
