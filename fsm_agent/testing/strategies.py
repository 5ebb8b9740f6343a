"""Hypothesis strategies for plans. They draw whole turns, since single events seldom get far."""

import json
from collections.abc import Sequence
from typing import Any, TypeVar, get_args

from attrs import evolve
from hypothesis import strategies as st
from hypothesis.strategies import SearchStrategy

from fsm_agent.agent import Agent
from fsm_agent.conversation.messages import ToolCall, ToolSchema, Usage
from fsm_agent.core.budgets import Limits
from fsm_agent.core.settings import Settings
from fsm_agent.providers.model import Fault
from fsm_agent.testing.plan import Action, Attempt, Move, Plan
from fsm_agent.testing.values import SCALARS, TEXT, values

T = TypeVar("T")

MAX_EPISODES = 5
MAX_CALLS = 3
MAX_REPEATS = 12

WORDS = TEXT.map(lambda text: f"Note {text}")


def plans(agent: Agent[Any], calls: SearchStrategy[ToolCall] | None) -> SearchStrategy[Plan]:
    settings, answer = agent._builder.settings, agent._builder.answer
    schemas = agent._builder.tools_for(settings).schemas
    fitting = _fitting_calls(schemas) if calls is None else calls
    any_call = _mostly(fitting, fitting.flatmap(_spoiled))
    answers = WORDS if answer is None else values(answer._shape.schema).map(json.dumps)
    delays = _delays(settings)
    episodes = _episodes(settings, any_call, answers, delays)
    moves = st.builds(
        Move,
        action=st.sampled_from(("steer", "follow_up", *get_args(Action))),
        after=st.sampled_from((*range(12), *range(40))),
        delay=st.sampled_from((0, 0, 0.5, 1)),
        ticks=st.sampled_from((0, 0, 1, 2, 3, 4)),
        text=WORDS,
    )
    tighter = st.integers(1, min(settings.limits.iterations or 4, 4))
    return st.builds(
        Plan,
        attempts=st.lists(episodes, min_size=1, max_size=MAX_EPISODES).map(lambda e: sum(e, ())),
        moves=_few(moves, 6),
        decisions=_few(st.sampled_from((True, None, False, "Not now.")), 4),
        tool_delays=_few(delays, 6),
        crashes=_few(st.sampled_from(range(30)), 2),
        limits=_mostly(st.none(), tighter.map(lambda n: evolve(settings.limits, iterations=n))),
        prompt=WORDS,
        answer=answers,
    )


def _episodes(
    settings: Settings,
    calls: SearchStrategy[ToolCall],
    answers: SearchStrategy[str],
    delays: SearchStrategy[float],
) -> SearchStrategy[tuple[Attempt, ...]]:
    """A few attempts in a row: some turns, one turn repeated, several faults, or answers."""
    usage, text = _usage(settings.limits), st.just("") | WORDS
    finish = _mostly(st.just("stop"), st.sampled_from(("length", "continue", "refused")))
    batch = st.lists(calls, min_size=1, max_size=MAX_CALLS).map(tuple)
    batches = _mostly(batch, batch.map(lambda each: (each[0], *each)))
    unusable = st.sampled_from(("", " \n", "<tool_call>{}</tool_call>", "No JSON."))
    turn = st.builds(Attempt, text, batches, finish, usage, delay=delays)
    reply = st.builds(Attempt, answers | unusable, finish=finish, usage=usage, delay=delays)
    fault = st.builds(
        Attempt,
        text=st.sampled_from(("", "Half a")),
        calls=_mostly(st.just(()), batch),
        usage=usage,
        fault=st.sampled_from(("retry", "retry", *get_args(Fault))),
        retry_after=st.none() | delays,
        delay=delays,
    )
    ladder = min(settings.loop_detection.max_repeats_before_stop + 2, MAX_REPEATS)
    return st.one_of(
        st.lists(turn, min_size=1, max_size=3).map(tuple),
        _repeated(st.builds(Attempt, calls=batch), range(ladder, 1, -1)),
        _repeated(fault, (1, 1, 2, min(settings.retry.retries + 1, MAX_REPEATS))),
        _repeated(reply, (1, 2, ladder)),
    )


def _fitting_calls(schemas: Sequence[ToolSchema]) -> SearchStrategy[ToolCall]:
    def of(schema: ToolSchema) -> SearchStrategy[ToolCall]:
        arguments = values({"type": "object", **schema.parameters}).map(json.dumps)
        return st.builds(ToolCall, st.just(""), st.just(schema.name), arguments)

    return st.one_of([of(each) for each in schemas]) if schemas else st.just(ToolCall("", "none"))


def _spoiled(call: ToolCall) -> SearchStrategy[ToolCall]:
    """The call with one of the mistakes that models make."""
    text = call.arguments
    spoilt = [text[:-1], text[: len(text) // 2], f"[{text}]", "", "{}"]
    try:
        fields = dict(json.loads(text))
    except (ValueError, TypeError):
        fields = {}
    retyped = st.dictionaries(
        st.sampled_from([*fields, "unasked"]), SCALARS, min_size=1, max_size=1
    )
    arguments = st.sampled_from(spoilt) | retyped.map(lambda change: json.dumps(fields | change))
    return st.one_of(
        arguments.map(lambda each: evolve(call, arguments=each)),
        st.sampled_from([evolve(call, name=f"{call.name}_unknown"), evolve(call, id="reused")]),
    )


def _delays(settings: Settings) -> SearchStrategy[float]:
    """Round numbers, so that things often happen in the same instant."""
    limit, idle = settings.limits.seconds or 1_000, settings.retry.idle_seconds or 200
    long = st.sampled_from((idle, idle + 1, limit / 2, limit - 1 if limit > 1 else 0, limit))
    return st.sampled_from((0, 0, 0, 0, 0.5, 0.5, 1, 1, 2, None)).flatmap(
        lambda short: long if short is None else st.just(short)
    )


def _usage(limits: Limits) -> SearchStrategy[Usage | None]:
    budget = limits.tokens or 1_000_000
    large = st.sampled_from([Usage(max(share - 1, 1), 1) for share in (budget // 2, budget)])
    return _mostly(st.sampled_from((None, Usage(20, 5), Usage(20, 0))), large)


def _mostly(usual: SearchStrategy[T], rare: SearchStrategy[T]) -> SearchStrategy[T]:
    return st.sampled_from((usual,) * 7 + (rare,)).flatmap(lambda chosen: chosen)


def _few(items: SearchStrategy[T], most: int) -> SearchStrategy[tuple[T, ...]]:
    return st.lists(items, max_size=most).map(tuple)


def _repeated(items: SearchStrategy[T], counts: Sequence[int]) -> SearchStrategy[tuple[T, ...]]:
    return st.builds(lambda item, count: (item,) * count, items, st.sampled_from(counts))
