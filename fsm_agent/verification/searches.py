"""The searches of the explorer. Each varies one part of a run, since all at once is too large.

Large numbers are scaled down to small ones that behave alike, and the search's description says so.
"""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import Any

from attrs import asdict, evolve, field, frozen

from fsm_agent.core import checks, events
from fsm_agent.core.budgets import BUDGETS, Limits
from fsm_agent.core.control import Call
from fsm_agent.core.events import Received
from fsm_agent.core.phases import FINISHED
from fsm_agent.core.policies import Policy
from fsm_agent.core.rulebook import Rulebook
from fsm_agent.core.settings import LoopDetection, Retry, Settings
from fsm_agent.spec.table import Row
from fsm_agent.support.text import counted
from fsm_agent.verification import samples
from fsm_agent.verification.explorer import Search
from fsm_agent.verification.host_model import FAILURES, Choices

LONGEST_RUN = 50
SMALL_COUNT = 3  # stands for any larger gap between thresholds, number in a policy, or of retries
SOME_LIMIT = 100  # for a budget that is unlimited by default

_LOWEST = LoopDetection(
    max_repeats_before_nudge=1, max_repeats_before_reprompt=2, max_repeats_before_stop=3
)


def _between(least: int, most: int) -> Callable[[object, Any, Any], None]:
    def check(_: object, part: Any, value: Any) -> None:
        if type(value) is not int or not least <= value <= most:
            raise checks.refuse(part.name, f"a whole number from {least} to {most:,}", value)

    return check


@frozen(kw_only=True)
class Bounds:
    """How far the explorer goes.

    A disturbance is queued steering, each queued follow-up, retry switched off, a wind-down,
    use of a budget other than the iterations, a retry, a compaction, a correction, a rung given
    or each answer sent back.
    A run may meet any number of them: `disturbances` bounds how many are in force at once.
    """

    turns: int = field(default=2, validator=_between(2, 1_000))
    retries: int = field(default=1, validator=_between(1, 100))
    calls: int = field(default=2, validator=_between(1, 4))
    disturbances: int = field(default=2, validator=_between(1, 12))


def plan(settings: Settings, tools: Sequence[Call], bounds: Bounds) -> list[Search]:
    """The searches for one configuration, those that find most faults soonest first."""
    settings = evolve(settings, rulebooks=())  # the core sees only verdicts, which are all tried
    return [
        last_turn(settings, bounds),
        replies(settings, bounds),
        ladder(settings, bounds),
        batches(settings, bounds),
        waiting_calls(settings),
        rules(settings, bounds),
        added_rules(settings),
        phases(settings),
        stays(),
        turns(settings, bounds),
        long_run(settings),
        *_policies(settings, tools, bounds),
    ]


def last_turn(settings: Settings, bounds: Bounds) -> Search:
    return _general("last turn", settings, 1, bounds.retries, samples.EVERY_REPLY, 0)


def replies(settings: Settings, bounds: Bounds) -> Search:
    most = bounds.disturbances - 1 or 1
    return _general("replies", settings, 0, bounds.retries, samples.EVERY_REPLY, most)


def turns(settings: Settings, bounds: Bounds) -> Search:
    most = bounds.disturbances
    return _general("turns", settings, bounds.turns, bounds.retries, samples.USUAL, most)


def _general(
    name: str, settings: Settings, length: int, retries: int, choices: Choices, most: int
) -> Search:
    """A search with every feature on, of `length` turns and `most` disturbances at a time."""
    limits: dict[str, Any] = {each.field: SOME_LIMIT for each in BUDGETS if each.optional}
    depth = f"and {counted(most, 'disturbance')} at a time"
    return Search(
        name,
        f"{counted(length, 'turn') if length else 'any number of turns'} and "
        f"{counted(retries, 'retry')} with every feature on: {len(choices.replies)} kinds of "
        "reply, every failure, every outside input, "
        f"{depth if most else 'each followed until it leaves a disturbance'}",
        Settings(
            limits=Limits(iterations=length, **limits),
            retry=Retry(retries=retries),
            parallel_tool_calls=settings.parallel_tool_calls,
        ),
        choices,
        most,
    )


def ladder(settings: Settings, bounds: Bounds) -> Search:
    given = _thresholds(settings.loop_detection)
    scaled = _scaled_ladder(settings.loop_detection)
    stop, others = scaled.max_repeats_before_stop, max(bounds.disturbances, 2)
    standing = f" (standing for {given})" if _thresholds(scaled) != given else ""
    inputs = (events.Steer(), events.FollowUp(), events.WindDown(), events.Recovered())
    return Search(
        "ladder",
        f"any number of turns at the thresholds {_thresholds(scaled)}{standing}: every score up "
        f"to {stop + 2}, rejected answers, steering, follow-ups, a wind-down, crashes, and "
        f"{counted(others - 1, 'disturbance')} at a time beside the ladder",
        Settings(limits=Limits(iterations=0), loop_detection=evolve(scaled, enabled=True)),
        Choices(
            replies=(Received(), samples.TURN, Received(invalid_answer=True)),
            scores=range(stop + 3),
            inputs=inputs,
        ),
        others - 1,
        frozenset({"rung", "sent_back"}),
    )


def batches(settings: Settings, bounds: Bounds) -> Search:
    return Search(
        "batches",
        f"every batch of up to {counted(bounds.calls, 'call')} of {len(samples.KINDS)} kinds, "
        "repeats included, in every order of results, with approvals, denials, changed arguments, "
        "duplicate results, crashes and a cancel",
        evolve(settings, limits=Limits(iterations=0), policies=(samples.PATTERNS,)),
        Choices(
            replies=list(samples.batches(samples.KINDS, bounds.calls)),
            outcomes=("ok", "denied"),
            amendments=(None, 0),
            inputs=(events.Recovered(), events.Cancel()),
            rare_events=True,
        ),
    )


def waiting_calls(settings: Settings) -> Search:
    plain, _, guarded, idempotent, *_ = samples.KINDS
    return Search(
        "waiting calls",
        "batches of two calls that may wait before they start, with changed arguments, a cancel, "
        "and crashes after which stricter guards apply",
        evolve(settings, limits=Limits(iterations=1), policies=(samples.PATTERNS,)),
        Choices(
            replies=[Received(calls=(plain, guarded)), Received(calls=(idempotent, plain))],
            amendments=(None,),
            inputs=(events.Recovered(), *samples.STRICTER_RESUMES, events.Cancel()),
            waits=True,
        ),
    )


def rules(settings: Settings, bounds: Bounds) -> Search:
    alone = evolve(samples.RULED, sequential=True)
    replies = samples.related(samples.batches(samples.RULED_KINDS, bounds.calls))
    return Search(
        "rules",
        f"every batch of up to {counted(bounds.calls, 'call')} of {len(samples.RULED_KINDS)} "
        "kinds, related or not, with every verdict in every order, approvals, changed arguments, "
        "duplicates, crashes and a cancel",
        evolve(settings, limits=Limits(iterations=1), policies=(), rulebooks=samples.RULES),
        Choices(
            replies=[
                *replies,
                Received(calls=(samples.RULED, alone)),
                Received(calls=(alone, alone)),
            ],
            amendments=(None,),
            inputs=(events.Recovered(), events.Cancel()),
            rare_events=True,
        ),
    )


def added_rules(settings: Settings) -> Search:
    plain, _, guarded, idempotent, *_ = samples.KINDS
    batches = (plain, guarded), (idempotent, evolve(idempotent, same_as=0))
    return Search(
        "added rules",
        "batches of two calls, and crashes after which rules apply to them",
        evolve(settings, limits=Limits(iterations=1), policies=(), rulebooks=samples.RULES),
        Choices(
            replies=[Received(calls=each) for each in batches],
            inputs=(samples.RESUME_UNDER_RULES,),
        ),
    )


def phases(settings: Settings) -> Search:
    ruled, _, idempotent = samples.RULED_KINDS
    second = evolve(ruled, after=(0,))
    return Search(
        "phases",
        "any number of turns in a phase that accepts an answer and one that does not: answers up "
        "the ladder, and batches of two calls with moves and $finish by a result, a sub-agent or "
        "a crash",
        Settings(
            limits=Limits(iterations=0),
            loop_detection=_LOWEST,
            parallel_tool_calls=settings.parallel_tool_calls,
            rulebooks=Rulebook.read({"phases": {"work": {"may_finish": False}, "answer": {}}}),
        ),
        Choices(
            replies=(
                Received(),
                Received(invalid_answer=True),
                Received(calls=(idempotent, second)),
                Received(calls=(samples.RULED_AGENT, second)),
            ),
            moves=(0, 1, FINISHED),
            inputs=(events.Recovered(), events.Cancel()),
        ),
        free=frozenset({"rung", "sent_back"}),
    )


def stays() -> Search:
    whole: dict[str, Any] = {each.field: 2 * SOME_LIMIT for each in BUDGETS if each.fact}
    limits = {each.field: SOME_LIMIT if each.fact else 2 for each in BUDGETS}
    first = {"limits": limits, "when_spent": "last", "may_finish": False}
    return Search(
        "stays",
        "any number of turns in two phases with limits, of which one has a when_spent: answers, "
        "single calls and moves, and 1 disturbance at a time",
        Settings(
            limits=Limits(iterations=0, **whole),
            rulebooks=Rulebook.read({"phases": {"first": first, "last": {"limits": limits}}}),
        ),
        Choices(
            replies=(Received(), Received(calls=(samples.RULED,))),
            verdicts=("allow",),
            moves=(0, 1, FINISHED),
            inputs=(events.Steer(), events.FollowUp(), events.WindDown()),
            usage=True,
        ),
        1,
    )


def long_run(settings: Settings) -> Search:
    limits, retry = settings.limits, settings.retry
    iterations, retries = min(limits.iterations, LONGEST_RUN), min(retry.retries, SMALL_COUNT)
    length = counted(iterations, "turn") if iterations else "any number of turns"
    return Search(
        "long run",
        f"your own limits, to {length} and {counted(retries, 'retry')}: "
        "one call a turn, or an answer, or a failure",
        evolve(
            settings,
            limits=evolve(limits, iterations=iterations),
            retry=evolve(retry, retries=retries),
            policies=(),
        ),
        Choices(
            replies=(Received(), samples.TURN),
            failures=FAILURES[:1],
            scores=(0,) if settings.loop_detection.enabled else (0, 2**63),
            inputs=(events.Deadline(),),
        ),
        disturbances=1,
    )


def combinations(rows: Sequence[Row], taken: Collection[Row]) -> Search:
    """A wider search, for a row that joins guards which the other searches try apart."""
    missed = {guard for row in rows if row not in taken for guard in row.guards}
    most = 1 + max(len(row.guards) for row in rows if row not in taken)  # a state may add one
    climbs = any(guard.endswith("_due") for guard in missed)
    choices = evolve(samples.USUAL, scores=(0, 4) if climbs else (0,))
    search = _general("combinations", Settings(), 3 if climbs else 2, 1, choices, most)
    return evolve(search, settings=evolve(search.settings, loop_detection=_LOWEST))


def _policies(settings: Settings, tools: Sequence[Call], bounds: Bounds) -> Iterator[Search]:
    """A search for each policy. Policies that differ only in their tools' names share one."""
    facts = {call.tool: call for call in tools}
    alike: dict[object, list[tuple[Policy, Policy, list[Call]]]] = {}
    for policy in settings.policies:
        scaled = scaled_policy(policy, facts)
        calls = [facts.get(name, Call(name)) for name in dict.fromkeys(scaled.tools)]
        alike.setdefault(_shape(scaled, calls), []).append((policy, scaled, calls))
    for (policy, scaled, calls), *others in alike.values():
        kinds = [*calls, evolve(calls[0], rejected_by=0)] if policy.arguments else calls
        standing = f" (standing for '{policy}')" if scaled != policy else ""
        also = f", and {counted(len(others), 'policy')} of the same shape" if others else ""
        yield Search(
            "policy",
            f"'{scaled}'{standing}{also}: any number of batches of up to "
            f"{counted(bounds.calls, 'call')}, in every order of results, with failures, denials "
            "and crashes",
            evolve(settings, limits=Limits(iterations=0), policies=(scaled,)),
            Choices(
                replies=list(samples.batches(kinds, bounds.calls)),
                outcomes=samples.OUTCOMES,
                amendments=(None, 0) if policy.arguments else (),
                inputs=(events.Recovered(),),
            ),
        )


def _shape(policy: Policy, calls: list[Call]) -> object:
    """All that a search sees of a policy. It sees no tool's name, and no test of an argument."""
    places = {call.tool: place for place, call in enumerate(calls)}
    values = [
        str(value)
        for value in asdict(policy).values()
        if isinstance(value, int) or not (policy.arguments or _names_tools(value, policy))
    ]
    facts = tuple(evolve(call, tool="") for call in calls)
    return type(policy), *values, tuple(places[name] for name in policy.tools), facts


def scaled_policy(policy: Policy, facts: Mapping[str, Call]) -> Policy:
    """The policy with small numbers, and with one tool for all similar ones in a list."""
    values, changes = asdict(policy), dict[str, Any]()
    for key, value in values.items() if not policy.arguments else ():
        if type(value) is int:
            changes[key] = min(value, SMALL_COUNT)
        elif not isinstance(value, str) and _names_tools(value, policy):
            others = [n for k in values if k != key for n in checks.several(values[k])]
            kinds: dict[Call, str] = {}
            for name in value:
                role = name if name in others else ""
                kinds.setdefault(evolve(facts.get(name, samples.PLAIN), tool=role), name)
            changes[key] = tuple(kinds.values())
    return evolve(policy, **changes)


def _names_tools(value: Any, policy: Policy) -> bool:
    tools = set(policy.tools)
    return all(each in tools for each in checks.several(value))


def _scaled_ladder(detection: LoopDetection) -> LoopDetection:
    first, second, third = _thresholds(detection)
    nudge = min(first, SMALL_COUNT)
    reprompt = nudge + min(second - first, SMALL_COUNT)
    return evolve(
        detection,
        max_repeats_before_nudge=nudge,
        max_repeats_before_reprompt=reprompt,
        max_repeats_before_stop=reprompt + min(third - second, SMALL_COUNT),
    )


def _thresholds(detection: LoopDetection) -> tuple[int, int, int]:
    return (
        detection.max_repeats_before_nudge,
        detection.max_repeats_before_reprompt,
        detection.max_repeats_before_stop,
    )
