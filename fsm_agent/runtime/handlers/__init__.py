"""The work behind each effect: all that touches a model, a tool or the user's code.

It reads the run and reports through a port. It changes nothing itself.
"""

from collections.abc import Coroutine, Mapping
from typing import Any

from fsm_agent.conversation.history import as_message
from fsm_agent.conversation.messages import Message, Usage
from fsm_agent.core import effects, events
from fsm_agent.core.settings import Retry
from fsm_agent.errors import InputError
from fsm_agent.hooks import Context, ResponseContext
from fsm_agent.runtime.entries import Entry
from fsm_agent.runtime.handlers.model import ModelCall
from fsm_agent.runtime.handlers.tool import ToolCallRun
from fsm_agent.runtime.hooks import HookChain, attempt
from fsm_agent.runtime.loop import Reporter
from fsm_agent.runtime.resources import Resources, Source
from fsm_agent.runtime.state import RunState
from fsm_agent.support.text import encodable

LONGEST_BACK_OFF = 60.0
JITTER = 0.25

Job = Coroutine[Any, Any, None]


class Work:
    def __init__(
        self,
        run: RunState,
        resources: Resources,
        reporter: Reporter,
        cache: dict[Any, Any] | None = None,
    ) -> None:
        self._run, self._resources, self._reporter = run, resources, reporter
        self.hooks = HookChain(
            resources.hooks,
            run,
            reporter,
            resources.state,
            resources.hook_timeout,
            resources.secrets,
        )
        self._sourced = (
            resources.steering_source is not None or resources.follow_up_source is not None
        )
        self._cache = {} if cache is None else cache
        self._attempt: ModelCall | None = None

    def start(self, effect: effects.Effect) -> Job | None:
        """The job that performs an effect, if it takes one."""
        record = self._run.record
        match effect:
            case effects.CallModel():
                self._attempt = ModelCall(
                    effect, self._run, self._resources, self.hooks, self._reporter, self._cache
                )
                return self._attempt.perform()
            case effects.StartTool():
                return ToolCallRun(
                    effect, self._run, self._resources, self.hooks, self._reporter
                ).perform()
            case effects.Begin():
                return self._interlude(Entry(events.Next()), "before_loop_begin", drain=True)
            case effects.ReviewReply(operation):
                last = Entry(events.Replied(operation=operation))
                if record.calls:
                    return self._interlude(last, "after_model_response", drain=False)
                return self._interlude(
                    last, "after_model_response", "after_loop_iteration", drain=True
                )
            case effects.ScoreBatch(operation):
                score = record.finding.score if record.finding else 0
                last = Entry(
                    events.Scored(operation=operation, score=score), finding=record.finding
                )
                return self._interlude(last, "after_loop_iteration", drain=True)
        return None

    async def end_countdown(self, effect: effects.BackOff) -> None:
        """A retry is a model call, so the sources are drained in time for it."""
        await self._hooks_then(Entry(events.RetryDue(operation=effect.operation)), (), drain=True)

    def charge_attempt(self) -> Usage | None:
        return self._attempt.charge() if self._attempt else None

    async def consult_approver(self, slots: tuple[int, ...]) -> dict[int, bool | str]:
        """The callback's decision on each call that it decides. A person may take any time."""
        decisions: dict[int, bool | str] = {}
        for slot in slots if self._resources.approve else ():
            assert self._resources.approve is not None
            decision, error = await attempt(
                self._resources.approve, self._run.pending_call(slot), seconds=0
            )
            if error is None and not isinstance(decision, bool | str | None):
                error = TypeError(f"it must return True, False, text or None, not {decision!r:.60}")
            if error is not None:
                await self._halt(self.hooks.failure("The approve callback", error))
            elif decision is not None:
                decisions[slot] = decision
        return decisions

    def _interlude(self, last: Entry, *names: str, drain: bool) -> Job | None:
        """Hooks, then the sources of input, then the entry that lets the machine go on."""
        drain = drain and self._sourced
        if drain or any(map(self.hooks.has, names)):
            return self._hooks_then(last, names, drain)
        self._reporter.post(last)
        return None

    async def _hooks_then(self, last: Entry, names: tuple[str, ...], drain: bool) -> None:
        for name in names:
            reply = self._run.record.reply
            context = ResponseContext(reply) if name == "after_model_response" else Context()
            if halt := await self.hooks.call(name, context):
                await self._halt(halt)
        if drain:
            await self._drain("steering", self._resources.steering_source)
            await self._drain("follow_up", self._resources.follow_up_source)
        self._reporter.post(last)

    async def _drain(self, queue: effects.Queue, source: Source | None) -> None:
        if source is None:
            return
        given, error = await attempt(source, seconds=self._resources.hook_timeout)
        try:
            for each in [given] if isinstance(given, str | Message | Mapping) else given or ():
                self._reporter.offer(queue, person_message(each))
        except Exception as raised:
            error = raised
        if error is not None:
            await self._halt(self.hooks.failure(f"The {queue} source", error))

    async def _halt(self, entry: Entry) -> None:
        self._reporter.post(entry)
        await self._reporter.settle()


def person_message(given: Any) -> Message:
    """Steering or a follow-up as a message. Any other role would break the conversation."""
    message = as_message(given)
    if message.role != "user" or message.tool_calls:
        raise InputError(f"Steering and follow-ups must be user messages, not {message.role!r}.")
    if not message.content.strip() and not message.images:
        raise InputError("Steering and follow-ups must not be empty.")
    return message


def decided(operation: int, decisions: Mapping[int, bool | str]) -> Entry:
    event = events.Decided(
        operation=operation,
        approved=tuple(slot for slot, each in decisions.items() if each is True),
        denied=tuple(slot for slot, each in decisions.items() if each is not True),
    )
    reasons = {slot: encodable(each) for slot, each in decisions.items() if isinstance(each, str)}
    return Entry(event, notes=reasons or None)


def countdown(effect: effects.BackOff, retry: Retry, chance: float) -> float:
    """Seconds to wait, for a `chance` from 0 to 1. Jitter only ever lengthens the wait."""
    if effect.retry_after is not None:
        return effect.retry_after + min(effect.retry_after, 1) * JITTER * chance
    doubled: float = retry.base_seconds * 2 ** min(effect.attempt - 1, 30)
    return min(doubled, max(LONGEST_BACK_OFF, retry.base_seconds)) * (1 + JITTER * chance)
