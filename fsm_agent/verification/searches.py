"""The bounded spaces that are explored. The full product is too large, so each takes one side.

Large numbers are scaled down to ones with the same boundaries, and each search says so.
"""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from itertools import product
from typing import Any, Final, get_args

from attrs import evolve, field, frozen

from fsm_agent.core import checks, events
from fsm_agent.core.control import Call, Ending
from fsm_agent.core.events import Received
from fsm_agent.core.policies import AtMost, Patterns, Policy, Requires
from fsm_agent.core.settings import Limits, LoopDetection, Retry, Settings
from fsm_agent.spec.table import Row
from fsm_agent.verification.explorer import Search
from fsm_agent.verification.host import FAILURES, INPUTS, Menu

LONGEST_RUN = 50
WIDEST_GAP = 3  # between thresholds, and the most that `at_most` and the retries of a long run are

_PLAIN = Call("tool")
_TURN = Received(calls=(_PLAIN,))
_OUTCOMES: Final = ("ok", "error", "denied")
_REPLIES = (
    Received(),
    _TURN,
    Received(calls=(Call("tool", approval=True),)),
    Received(unusable=True),
    Received(invalid_answer=True),
    Received(finish="length"),
    Received(finish="continue"),
    Received(finish="refused"),
)
_RARE_REPLIES = (
    Received(calls=(_PLAIN, Call("agent", spends=True))),
    Received(calls=(Call("sequential", sequential=True), Call("guarded", approval=True))),
    Received(calls=(Call("tool", valid=False),)),
    Received(finish="refused", calls=(_PLAIN,)),
    Received(finish="refused", calls=(Call("tool", approval=True),)),
    Received(finish="length", calls=(_PLAIN, Call("cut", valid=False))),
    Received(finish="continue", calls=(_PLAIN,)),
    *(Received(finish=finish, unusable=True) for finish in ("length", "continue", "refused")),
    *(Received(finish=finish, invalid_answer=True) for finish in ("length", "continue", "refused")),
    Received(unusable=True, invalid_answer=True),
)
_KINDS = (
    Call("plain"),
    Call("invalid", valid=False),
    Call("guarded", approval=True),
    Call("idempotent", idempotent=True),
    Call("sequential", sequential=True),
    Call("agent", spends=True),
    Call("plain", rejected_by=0),
)
_PATTERNS = Patterns("plain", "text", deny=("no",))


def _between(least: int, most: int) -> Callable[[object, Any, Any], None]:
    def check(_: object, part: Any, value: Any) -> None:
        if type(value) is not int or not least <= value <= most:
            raise checks.refuse(part.name, f"a whole number from {least} to {most:,}", value)

    return check


@frozen(kw_only=True)
class Bounds:
    """How far the explorer goes.

    A disturbance is queued steering, each queued follow-up, retry switched off, a wind-down,
    tokens used, time used, a retry, a compaction or a correction. A run may meet any number of
    them: `disturbances` bounds how many are in force at the same time.
    """

    turns: int = field(default=2, validator=_between(2, 1_000))
    retries: int = field(default=1, validator=_between(1, 100))
    calls: int = field(default=2, validator=_between(1, 4))
    disturbances: int = field(default=2, validator=_between(1, 12))


def plan(settings: Settings, tools: Sequence[Call], bounds: Bounds) -> list[Search]:
    """The searches for one configuration, those that find most faults soonest first."""
    return [
        replies(settings, bounds),
        ladder(settings, bounds),
        batches(settings, bounds),
        turns(settings, bounds),
        long_run(settings),
        *_policies(settings, tools, bounds),
    ]


def replies(settings: Settings, bounds: Bounds) -> Search:
    others = bounds.disturbances - 1 or 1
    menu = evolve(_everything(), replies=_REPLIES + _RARE_REPLIES, scores=(0, 9))
    return Search(
        "replies",
        f"one turn with every feature on: {len(_REPLIES + _RARE_REPLIES)} kinds of reply, every "
        f"failure, every outside input, and {_count(others, 'disturbance')} at a time",
        _every_feature(settings, 1, bounds.retries),
        evolve(menu, amendments=(None,), strays=True),
        others,
    )


def turns(settings: Settings, bounds: Bounds) -> Search:
    return Search(
        "turns",
        f"{_count(bounds.turns, 'turn')} and {_count(bounds.retries, 'retry')} with every feature "
        f"on: {len(_REPLIES)} kinds of reply, every failure, every outside input, and "
        f"{_count(bounds.disturbances, 'disturbance')} at a time",
        _every_feature(settings, bounds.turns, bounds.retries),
        _everything(),
        bounds.disturbances,
    )


def ladder(settings: Settings, bounds: Bounds) -> Search:
    given = _thresholds(settings.loop_detection)
    scaled = _scaled_ladder(settings.loop_detection)
    stop, others = scaled.max_repeats_before_stop, bounds.disturbances - 1 or 1
    standing = f" (standing for {given})" if _thresholds(scaled) != given else ""
    inputs = (events.Steer(), events.FollowUp(), events.WindDown(), events.Recovered())
    return Search(
        "ladder",
        f"any number of turns at the thresholds {_thresholds(scaled)}{standing}: every score up "
        f"to {stop + 2}, steering, follow-ups, a wind-down, crashes, and "
        f"{_count(others, 'disturbance')} at a time",
        Settings(limits=Limits(iterations=0), loop_detection=evolve(scaled, enabled=True)),
        Menu(replies=(Received(), _TURN), scores=range(stop + 3), inputs=inputs),
        others,
    )


def batches(settings: Settings, bounds: Bounds) -> Search:
    return Search(
        "batches",
        f"every batch of up to {_count(bounds.calls, 'call')} of {len(_KINDS)} kinds, repeats "
        "included, in every order of results, with approvals, denials, changed arguments, "
        "duplicate results, crashes and a cancel",
        evolve(settings, limits=Limits(iterations=1), policies=(_PATTERNS,)),
        Menu(
            replies=list(_batches(_KINDS, bounds.calls)),
            outcomes=("ok", "denied"),
            amendments=(None, 0),
            inputs=(events.Recovered(), events.Cancel()),
            strays=True,
        ),
    )


def long_run(settings: Settings) -> Search:
    limits, retry = settings.limits, settings.retry
    iterations, retries = min(limits.iterations, LONGEST_RUN), min(retry.retries, WIDEST_GAP)
    length = _count(iterations, "turn") if iterations else "any number of turns"
    return Search(
        "long run",
        f"your own limits, to {length} and {_count(retries, 'retry')}: "
        "one call a turn, or an answer, or a failure",
        evolve(
            settings,
            limits=evolve(limits, iterations=iterations),
            retry=evolve(retry, retries=retries),
            policies=(),
        ),
        Menu(
            replies=(Received(), _TURN),
            failures=FAILURES[:1],
            scores=(0,) if settings.loop_detection.enabled else (0, 2**63),
            inputs=(events.Deadline(),),
        ),
        disturbances=1,
    )


def combinations(rows: Sequence[Row], taken: Collection[Row]) -> Search:
    """A wider search, for a row that joins guards which the other searches try apart."""
    missed = {guard for row in rows if row not in taken for guard in row.guards}
    most = 1 + max(len(row.guards) for row in rows if row not in taken)  # a state may imply one
    climbs = any(guard.endswith("_due") for guard in missed)
    length = 3 if climbs else 2
    lowest = LoopDetection(
        max_repeats_before_nudge=1, max_repeats_before_reprompt=2, max_repeats_before_stop=3
    )
    return Search(
        "combinations",
        f"for rows that were not yet taken, {length} turns with every feature on, and "
        f"{_count(most, 'disturbance')} at a time",
        evolve(_every_feature(Settings(), length, 1), loop_detection=lowest),
        evolve(_everything(), scores=(0, 4) if climbs else (0,)),
        most,
    )


def shapes(calls: int) -> Menu:
    """What the prover enumerates. The numbers on these events are left to it."""
    batches = [(), *((kind,) for kind in _KINDS)]
    verdicts = product(get_args(Ending), (False, True), (False, True))
    return Menu(
        replies=[
            *(
                Received(finish=finish, unusable=unusable, invalid_answer=invalid, calls=batch)
                for finish, unusable, invalid in verdicts
                for batch in (batches[:1] if unusable or invalid else batches)
            ),
            *_batches([_KINDS[0], _KINDS[2], _KINDS[4]], calls),
        ],
        failures=[
            events.Failed(kind=kind, compactable=compactable)
            for kind in ("retry", "context_overflow", "fatal")
            for compactable in (False, True)
        ],
        outcomes=_OUTCOMES,
        amendments=(None, 0),
        inputs=(*INPUTS, events.Clear()),
        strays=True,
    )


def _policies(settings: Settings, tools: Sequence[Call], bounds: Bounds) -> Iterator[Search]:
    """A search for each policy. Policies that differ only in their tools' names share one."""
    facts = {call.tool: call for call in tools}
    alike: dict[object, list[tuple[Policy, Policy, list[Call]]]] = {}
    for policy in settings.policies:
        scaled = _scaled_policy(policy, facts)
        calls = [facts.get(name, Call(name)) for name in dict.fromkeys(scaled.tools)]
        alike.setdefault(_shape(scaled, calls), []).append((policy, scaled, calls))
    for (policy, scaled, calls), *others in alike.values():
        patterned = isinstance(policy, Patterns)
        kinds = [*calls, evolve(calls[0], rejected_by=0)] if patterned else calls
        standing = f" (standing for '{policy}')" if scaled != policy else ""
        also = f", and {_count(len(others), 'policy')} of the same shape" if others else ""
        yield Search(
            "policy",
            f"'{scaled}'{standing}{also}: any number of batches of up to "
            f"{_count(bounds.calls, 'call')}, in every order of results, with failures, denials "
            "and crashes",
            evolve(settings, limits=Limits(iterations=0), policies=(scaled,)),
            Menu(
                replies=list(_batches(kinds, bounds.calls)),
                outcomes=_OUTCOMES,
                amendments=(None, 0) if patterned else (),
                inputs=(events.Recovered(),),
            ),
        )


def _shape(policy: Policy, calls: list[Call]) -> object:
    names = [call.tool for call in calls]
    limit = policy.at_most if isinstance(policy, AtMost) else 0
    facts = tuple(evolve(call, tool="") for call in calls)
    return type(policy), limit, tuple(names.index(name) for name in policy.tools), facts


def _scaled_policy(policy: Policy, facts: Mapping[str, Call]) -> Policy:
    if isinstance(policy, AtMost):
        return evolve(policy, at_most=min(policy.at_most, WIDEST_GAP))
    if isinstance(policy, Requires):  # one resetting tool stands for all that are like it
        kinds: dict[Call, str] = {}
        for name in policy.reset_by:
            role = name if name in (policy.tool, policy.requires) else ""
            kinds.setdefault(evolve(facts.get(name, _PLAIN), tool=role), name)
        return evolve(policy, reset_by=tuple(kinds.values()))
    return policy


def _scaled_ladder(detection: LoopDetection) -> LoopDetection:
    first, second, third = _thresholds(detection)
    nudge = min(first, WIDEST_GAP)
    reprompt = nudge + min(second - first, WIDEST_GAP)
    return evolve(
        detection,
        max_repeats_before_nudge=nudge,
        max_repeats_before_reprompt=reprompt,
        max_repeats_before_stop=reprompt + min(third - second, WIDEST_GAP),
    )


def _thresholds(detection: LoopDetection) -> tuple[int, int, int]:
    return (
        detection.max_repeats_before_nudge,
        detection.max_repeats_before_reprompt,
        detection.max_repeats_before_stop,
    )


def _every_feature(settings: Settings, iterations: int, retries: int) -> Settings:
    return Settings(
        limits=Limits(iterations=iterations),
        retry=Retry(retries=retries),
        parallel_tool_calls=settings.parallel_tool_calls,
    )


def _everything() -> Menu:
    limits = Limits()
    return Menu(
        replies=_REPLIES,
        failures=FAILURES,
        inputs=INPUTS,
        token_marks=(limits.tokens,),
        time_marks=(limits.seconds,),
    )


def _batches(kinds: Sequence[Call], most: int) -> Iterator[Received]:
    """Every reply of up to `most` calls. Each call may also repeat an earlier one exactly."""
    level: list[tuple[Call, ...]] = [()]
    for _ in range(most):
        level = [(*calls, call) for calls in level for call in (*kinds, *_repeats(calls))]
        yield from (Received(calls=calls) for calls in level)


def _repeats(calls: tuple[Call, ...]) -> Iterator[Call]:
    return (evolve(call, same_as=at) for at, call in enumerate(calls) if call.same_as is None)


def _count(number: int, noun: str) -> str:
    plural = f"{noun[:-1]}ies" if noun.endswith("y") else f"{noun}s"
    return f"{number} {noun if number == 1 else plural}"
