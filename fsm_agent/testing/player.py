"""Plays a plan against an agent, on the real runtime and the virtual clock."""

import asyncio
import tempfile
from collections import deque
from collections.abc import AsyncIterator, Iterable
from itertools import chain, repeat
from pathlib import Path
from typing import Any, assert_never

from attrs import evolve

from fsm_agent.agent import Agent
from fsm_agent.conversation.messages import Message
from fsm_agent.core.control import StopReason
from fsm_agent.errors import ConfigError
from fsm_agent.events import Event
from fsm_agent.providers.model import Chunk, ModelError, Reply, Request
from fsm_agent.providers.scripted import ScriptedModel, Turn
from fsm_agent.result import ParsedCall
from fsm_agent.runtime.resources import Decision
from fsm_agent.testing.clock import DeadlockError, run_virtual
from fsm_agent.testing.observation import Observation
from fsm_agent.testing.plan import Attempt, Move, Plan
from fsm_agent.testing.promises import BrokenPromiseError
from fsm_agent.testing.recorder import Recorder

THINKING_SECONDS = 1_000.0  # a person takes longer over a decision than the default budget
ABSENCE_SECONDS = 3_600.0  # between a pause or a crash and the resume


def play(agent: Agent[Any], plan: Plan, *, state: Any = None) -> Observation:
    """Run the agent to an ending, with the plan in place of its model and its approver.

    Its tools and hooks really run, and get `state`. The agent itself is not changed.
    """
    if agent._builder.tool_sources:
        raise ConfigError(
            "A tool source, such as an MCP server, works in real time, so a plan cannot be played "
            "against it. Give this agent functions in its place."
        )
    with tempfile.TemporaryDirectory(prefix="fsm-agent-") as folder:
        try:
            return run_virtual(_Player(agent, plan, Path(folder, "run.jsonl")).play(state))
        except DeadlockError as error:
            raise BrokenPromiseError("termination", f"the run does not end. {error}") from None


class _Model:
    def __init__(self, *attempts: Iterable[Attempt]) -> None:
        self._attempts = enumerate(chain(*attempts), 1)

    async def stream(self, request: Request) -> AsyncIterator[Chunk]:
        number, attempt = next(self._attempts, (0, Attempt(fault="fatal")))
        if attempt.delay and not (attempt.text or attempt.calls):
            await asyncio.sleep(attempt.delay)
        model = ScriptedModel([_turn(attempt, number)], delay=attempt.delay)
        async for chunk in model.stream(request):
            yield chunk


def _turn(attempt: Attempt, number: int) -> Turn:
    calls = [
        evolve(call, id=call.id or f"call_{number}_{slot}")
        for slot, call in enumerate(attempt.calls)
    ]
    if attempt.fault is None:
        message = Message("assistant", attempt.text, tool_calls=calls)
        return Reply(message, attempt.finish, attempt.usage)
    error = ModelError(
        "A planned fault.", attempt.fault, retry_after=attempt.retry_after, usage=attempt.usage
    )
    return [attempt.text, *calls, error]


class _Player:
    def __init__(self, agent: Agent[Any], plan: Plan, journal: Path) -> None:
        self._plan, self._heard = plan, 0
        self._decisions, self._crashes = iter(plan.decisions), deque(sorted(plan.crashes))
        delays = iter(plan.tool_delays)
        # Each move or crash can use up an answer. Beyond that the run is not taking any.
        answers = [Attempt(plan.answer)] * (len(plan.moves) + len(plan.crashes) + 2)
        self._recorder = Recorder(
            agent,
            journal,
            model=_Model(plan.attempts, answers),
            summarizer=_Model(plan.summaries, repeat(Attempt("Some work was done."))),
            approve=self._approve,
            listen=self._hear,
            tool_delay=lambda: next(delays, 0),
        )

    async def play(self, state: Any) -> Observation:
        recorder = self._recorder
        recorder.start(self._plan.prompt, limits=self._plan.limits, state=state)
        self._schedule_moves()
        while True:
            if self._crashes:
                recorder.crash_after(self._crashes[0])
            result = await recorder.wait()
            if result is None:
                self._crashes.popleft()
            elif result.stop_reason != StopReason.PAUSED:
                return await recorder.conclude(result)
            await asyncio.sleep(ABSENCE_SECONDS)
            given = (
                {call.id: next(self._decisions, True) for call in result.pending} if result else {}
            )
            recorder.resume({call: each for call, each in given.items() if each is not None})

    async def _approve(self, call: ParsedCall) -> Decision:
        is_paused = self._recorder.run._state.asking  # over a sub-agent's call, the clock runs on
        await asyncio.sleep(THINKING_SECONDS if is_paused else 1)
        return next(self._decisions, True)

    def _hear(self, event: Event) -> None:
        self._heard += 1
        self._schedule_moves()

    def _schedule_moves(self) -> None:
        for move in self._plan.moves:
            if move.after == self._heard:
                self._make(move)

    def _make(self, move: Move) -> None:
        loop, run = asyncio.get_running_loop(), self._recorder.run
        if move.delay:
            loop.call_later(move.delay, self._make, evolve(move, delay=0))
            return
        if move.ticks:
            loop.call_soon(self._make, evolve(move, ticks=move.ticks - 1))
            return
        match move.action:
            case "steer":
                run.steer(move.text)
            case "follow_up":
                run.follow_up(move.text)
            case "clear":
                run.clear()
            case "cancel" | "cancel_after_turn":
                run.cancel(after_turn=move.action == "cancel_after_turn")
            case "cancel_retry":
                run.cancel_retry()
            case "retry_off" | "retry_on":
                run.set_retry(move.action == "retry_on")
            case other:
                assert_never(other)
