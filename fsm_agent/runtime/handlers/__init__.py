"""The handler of each operation: all that calls a model, a tool or the user's code.

A handler takes an effect and a `Work`. It gives the coroutine that performs the effect, or None if
it has already reported the answer. A module in this package adds handlers with a `HANDLERS` table.
"""

import importlib
import pkgutil
from collections.abc import Callable, Coroutine, Iterable, Mapping
from copy import deepcopy
from typing import Any

from fsm_agent.conversation.history import as_message
from fsm_agent.conversation.messages import Message
from fsm_agent.core import effects, events
from fsm_agent.core.settings import Retry
from fsm_agent.errors import InputError
from fsm_agent.hooks import Context, ResponseContext
from fsm_agent.result import ParsedCall
from fsm_agent.runtime.entries import Entry
from fsm_agent.runtime.hooks import attempt
from fsm_agent.runtime.record import APPLIERS
from fsm_agent.runtime.resources import Source, Work
from fsm_agent.runtime.state import RunState
from fsm_agent.support.text import encodable

LONGEST_BACK_OFF = 60.0
JITTER = 0.25

Job = Coroutine[Any, Any, None]


def start(effect: effects.Operation, work: Work) -> Job | None:
    return HANDLERS[type(effect)](effect, work)


def begin(effect: effects.Begin, work: Work) -> Job | None:
    return _between_steps(work, Entry(effect.answer()), "before_loop_begin")


def review_reply(effect: effects.ReviewReply, work: Work) -> Job | None:
    answer = Entry(events.Replied(operation=effect.operation))
    if work.run.record.calls:
        return _between_steps(work, answer, "after_model_response", fetch=False)
    return _between_steps(work, answer, "after_model_response", "after_loop_iteration")


def score_batch(effect: effects.ScoreBatch, work: Work) -> Job | None:
    return _between_steps(work, scored(work.run), "after_loop_iteration")


def end_countdown(effect: effects.BackOff, work: Work) -> Job | None:
    """For when the host's timer has run out. New input is fetched in time for the retry."""
    return _between_steps(work, Entry(effect.answer()))


async def ask(effect: effects.Ask, work: Work) -> None:
    """Report the approver's decisions. If there are none, the host goes on waiting."""
    calls = [call for slot, call in work.run.questions().values() if slot in effect.slots]
    decisions = await consult_approver(calls, work)
    if decisions or not effect.slots:
        work.reporter.post(decided(effect.operation, decisions, work.run))


async def consult_approver(calls: Iterable[ParsedCall], work: Work) -> dict[str, bool | str]:
    """The approver's decision on each call that it decides, by id. A person may take any time."""
    decisions: dict[str, bool | str] = {}
    if (approve := work.resources.approve) is None:
        return decisions
    for call in calls:
        decision, error = await attempt(approve, deepcopy(call), seconds=0)
        if error is None and not isinstance(decision, bool | str | None):
            error = TypeError(f"it must return True, False, text or None, not {decision!r:.60}")
        if error is not None:
            await work.hooks.halt(work.hooks.failure("The approve callback", error))
        elif decision is not None:
            decisions[call.id] = decision
    return decisions


def _between_steps(work: Work, answer: Entry, *hooks: str, fetch: bool = True) -> Job | None:
    """Call these hooks, fetch input from the run's sources, and then report the answer."""
    steering, follow_ups = work.resources.steering_source, work.resources.follow_up_source
    fetch = fetch and not (steering is None and follow_ups is None)
    if not (fetch or any(map(work.hooks.has, hooks))):
        work.reporter.post(answer)  # at once, which spares a task
        return None

    async def job() -> None:
        for name in hooks:
            reply = work.run.record.reply
            context = ResponseContext(reply) if name == "after_model_response" else Context()
            await work.hooks.halt(await work.hooks.call(name, context))
        if fetch:
            await _fetch(work, "steering", steering)
            await _fetch(work, "follow_up", follow_ups)
        work.reporter.post(answer)

    return job()


async def _fetch(work: Work, queue: effects.Queue, source: Source | None) -> None:
    if source is None:
        return
    given, error = await attempt(source, seconds=work.resources.hook_timeout)
    try:
        for each in [given] if isinstance(given, str | Message | Mapping) else given or ():
            work.reporter.offer(queue, person_message(each))
    except Exception as raised:
        error = raised
    if error is not None:
        await work.hooks.halt(work.hooks.failure(f"The {queue} source", error))


def scored(run: RunState, elapsed: float = 0) -> Entry:
    """The entry that reports what the detector found in the batch."""
    finding, operation = run.record.finding, run.control.operation
    score = finding.score if finding else 0
    return Entry(events.Scored(operation=operation, score=score, elapsed=elapsed), finding=finding)


def person_message(given: Any) -> Message:
    """Steering or a follow-up as a message. Any other role would break the conversation."""
    message = as_message(given)
    if message.role != "user" or message.tool_calls:
        raise InputError(f"Steering and follow-ups must be user messages, not {message.role!r}.")
    if not message.content.strip() and not message.images:
        raise InputError("Steering and follow-ups must not be empty.")
    return message


def decided(operation: int, decisions: Mapping[str, bool | str], run: RunState) -> Entry:
    """The entry for decisions by pending id. A sub-agent goes on once any of its calls has one."""
    questions, own, below = run.questions(), dict[int, bool | str](), {}
    for call_id, given in decisions.items():
        slot, decision = (
            questions[call_id][0],
            encodable(given) if isinstance(given, str) else given,
        )
        if run.control.slots[slot].status == "paused":
            below[call_id], decision = decision, True
        own[slot] = decision
    event = events.Decided(
        operation=operation,
        approved=tuple(slot for slot, each in own.items() if each is True),
        denied=tuple(slot for slot, each in own.items() if each is not True),
    )
    reasons = {slot: each for slot, each in own.items() if isinstance(each, str)}
    return Entry(event, notes=reasons or None, below=below or None)


def countdown(effect: effects.BackOff, retry: Retry, chance: float) -> float:
    """Seconds to wait, for a `chance` from 0 to 1. Jitter only ever lengthens the wait."""
    if effect.retry_after is not None:
        return effect.retry_after + min(effect.retry_after, 1) * JITTER * chance
    doubled: float = retry.base_seconds * 2 ** min(effect.attempt - 1, 30)
    return min(doubled, max(LONGEST_BACK_OFF, retry.base_seconds)) * (1 + JITTER * chance)


HANDLERS: dict[type, Callable[[Any, Work], Job | None]] = {
    effects.Begin: begin,
    effects.ReviewReply: review_reply,
    effects.ScoreBatch: score_batch,
    effects.BackOff: end_countdown,
    effects.Ask: ask,
}
for _module in pkgutil.iter_modules(__path__, f"{__name__}."):
    HANDLERS |= getattr(importlib.import_module(_module.name), "HANDLERS", {})

# An effect that nothing takes would leave a run waiting until its deadline.
for _kind in {*effects.EFFECTS.values()} - {effects.Suspend}:
    if _kind not in (HANDLERS if issubclass(_kind, effects.Operation) else APPLIERS):
        raise TypeError(f"The effect {_kind.__name__} has no handler, and the record ignores it.")
