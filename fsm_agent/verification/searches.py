"""The searches of the explorer. Each varies one part of a run, since all at once is too large.

Large numbers are scaled down to small ones that behave alike, and the search's description says so.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

from attrs import evolve, field, frozen

from fsm_agent.core import checks, events
from fsm_agent.core.budgets import BUDGETS, Limits
from fsm_agent.core.control import Call
from fsm_agent.core.events import Received
from fsm_agent.core.phases import FINISHED
from fsm_agent.core.rulebook import Rulebook
from fsm_agent.core.settings import Compaction, LoopDetection, Retry, Settings
from fsm_agent.support.text import counted
from fsm_agent.verification import policy_searches, samples
from fsm_agent.verification.explorer import Search
from fsm_agent.verification.host_model import FAILURES, INPUTS, Choices
from fsm_agent.verification.joins import Join
from fsm_agent.verification.samples import SMALL_COUNT

LONGEST_RUN = 50
SOME_LIMIT = 100  # for a budget that is unlimited by default

_LOWEST = LoopDetection(
    max_repeats_before_nudge=1, max_repeats_before_reprompt=2, max_repeats_before_stop=3
)
_PHASES = Rulebook.read({"phases": {"work": {"may_finish": False}, "answer": {}}})
_SPARES = ("spare/one", "spare/two")
_COUNTERS = {  # of `Control`, for each topic that is not itself one
    "ladder": ("rung", "sent_back"),
    "retries": ("retries", "retry_on"),
    "rules": (),
    "summaries": (),
    "pauses": (),
    "phases": (),
    "stays": (),
}
_RAISED = {  # the outside input that varies a topic
    "steering": ("steer",),
    "follow_ups": ("follow_up",),
    "last_turn": ("wind_down",),
    "retries": ("switch_retry",),
}


def _between(least: int, most: int) -> Callable[[object, Any, Any], None]:
    def check(_: object, part: Any, value: Any) -> None:
        if type(value) is not int or not least <= value <= most:
            raise checks.refuse(part.name, f"a whole number from {least} to {most:,}", value)

    return check


@frozen(kw_only=True)
class Bounds:
    """How far the explorer goes.

    A disturbance is queued steering, each queued follow-up, retry switched off, a wind-down,
    use of a budget other than the iterations, a retry, a fallback, a compaction, a correction, a
    rung given or each answer sent back.
    A run may meet any number of them: `disturbances` bounds how many are in force at once.
    """

    turns: int = field(default=2, validator=_between(2, 1_000))
    retries: int = field(default=1, validator=_between(1, 100))
    calls: int = field(default=2, validator=_between(1, 4))
    disturbances: int = field(default=2, validator=_between(1, 12))


def plan(settings: Settings, tools: Sequence[Call], bounds: Bounds) -> list[Search]:
    """The searches for one configuration, those that find most faults soonest first."""
    # The core sees only verdicts, which are all tried. The other two have searches of their own.
    settings = evolve(settings, rulebooks=(), fallback=(), compaction=None)
    return [
        last_turn(settings, bounds),
        last_turn_in_a_phase(),
        ladder(settings, bounds),
        replies(settings, bounds),
        batches(settings, bounds),
        *longer_batches(settings),
        waiting_calls(settings),
        rules(settings, bounds),
        added_rules(settings),
        phases(settings),
        stays(),
        fallback(),
        fallback_in_phases(),
        summaries(),
        summaries_in_stays(),
        sub_agents(settings),
        turns(settings, bounds),
        long_run(settings),
        *policy_searches.sampled(settings),
        *policy_searches.alone(settings, tools, bounds.calls),
        *policy_searches.together(settings, tools),
    ]


def last_turn(settings: Settings, bounds: Bounds) -> Search:
    return _general("last turn", settings, 1, bounds.retries, samples.EVERY_REPLY, 0)


def last_turn_in_a_phase() -> Search:
    replies = (*samples.EVERY_REPLY.replies, *samples.RULED_REPLIES)
    choices = evolve(samples.EVERY_REPLY, replies=replies, moves=(1, FINISHED))
    search = _general("last turn in a phase", Settings(), 1, 1, choices, 0)
    return evolve(search, settings=evolve(search.settings, rulebooks=_PHASES))


def replies(settings: Settings, bounds: Bounds) -> Search:
    most = bounds.disturbances - 1 or 1
    return _general("replies", settings, 0, bounds.retries, samples.EVERY_REPLY, most)


def turns(settings: Settings, bounds: Bounds) -> Search:
    most = bounds.disturbances
    return _general("turns", settings, bounds.turns, bounds.retries, samples.USUAL, most)


def _general(
    name: str, settings: Settings, length: int, retries: int, choices: Choices, most: int
) -> Search:
    """A search with every budget set, of `length` turns and `most` disturbances at a time."""
    limits: dict[str, Any] = {each.field: SOME_LIMIT for each in BUDGETS if each.optional}
    depth = f"and {counted(most, 'disturbance')} at a time"
    return Search(
        name,
        f"{counted(length, 'turn') if length else 'any number of turns'} and "
        f"{counted(retries, 'retry')} with every budget set: {len(choices.replies)} kinds of "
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


def longer_batches(settings: Settings) -> Iterator[Search]:
    """With the user's settings, and with the other way to share results and to order calls."""
    plain, _, _, idempotent, sequential, *_ = samples.KINDS
    twin, ruled = evolve(idempotent, same_as=0), evolve(idempotent, ruled=True)
    later = evolve(ruled, after=(0,))
    replies = [
        *((idempotent, twin, twin), (idempotent, plain, twin)),
        (plain, idempotent, evolve(idempotent, same_as=1)),
        (plain, evolve(plain, same_as=0), evolve(plain, same_as=0)),
        *((plain, sequential, plain), (plain, plain, sequential), (sequential, plain, plain)),
        (ruled, later, evolve(later, same_as=1)),
        (plain, plain, Call("agent", spends=True)),
    ]
    other = "outcome" if settings.loop_detection.match == "arguments" else "arguments"
    opposite = Settings(
        loop_detection=LoopDetection(match=other),  # type: ignore[arg-type]
        parallel_tool_calls=not settings.parallel_tool_calls,
    )
    for name, each in (("longer batches", settings), ("other modes", opposite)):
        order = "in every order of results" if each.parallel_tool_calls else "one by one"
        yield Search(
            name,
            f"{len(replies)} batches of three calls, {order}, with repeats matched by "
            f"{each.loop_detection.match}",
            evolve(
                each, limits=Limits(tokens=0, iterations=1), policies=(), rulebooks=samples.RULES
            ),
            Choices(replies=[Received(calls=calls) for calls in replies], verdicts=("allow",)),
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
    more = (samples.RULED, alone), (alone, alone), (samples.RULED_AGENT,) * 2
    replies = samples.related(samples.batches(samples.RULED_KINDS, bounds.calls))
    return Search(
        "rules",
        f"every batch of up to {counted(bounds.calls, 'call')} of {len(samples.RULED_KINDS)} "
        "kinds, related or not, with every verdict in every order, approvals, changed arguments, "
        "duplicates, crashes and a cancel",
        evolve(settings, limits=Limits(iterations=1), policies=(), rulebooks=samples.RULES),
        Choices(
            replies=[*replies, *(Received(calls=each) for each in more)],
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
            inputs=(samples.RESUME_UNDER_RULES, samples.STRICTER_RESUMES[1]),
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
            rulebooks=_PHASES,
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
    return Search(
        "stays",
        "any number of turns in two phases with limits, of which one has a when_spent: answers, "
        "single calls and moves, and 1 disturbance at a time",
        Settings(
            limits=Limits(iterations=0, **whole),
            rulebooks=_staying(2),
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


def fallback() -> Search:
    return Search(
        "fallback",
        "2 turns with 2 fallback models, each with 1 retry: every failure, unusable replies, "
        "steering, crashes and a cancel",
        Settings(limits=Limits(iterations=2), retry=Retry(retries=1), fallback=_SPARES),
        Choices(
            replies=(Received(), samples.TURN, Received(unusable=True)),
            failures=FAILURES,
            inputs=(events.Steer(), events.Recovered(), events.Cancel()),
        ),
        1,
        frozenset({"fallback", "retries", "corrected"}),
    )


def fallback_in_phases() -> Search:
    phases = {"first": {"model": "own/model"}, "second": {}, "third": {}}
    return Search(
        "fallback in phases",
        "any number of turns with 2 fallback models, and moves that change the model or keep it",
        Settings(
            limits=Limits(iterations=0),
            fallback=_SPARES,
            rulebooks=Rulebook.read({"phases": phases}),
        ),
        Choices(
            replies=(Received(calls=(samples.RULED,)),),
            failures=(events.Failed(kind="fatal"),),
            verdicts=("allow",),
            moves=(0, 1, 2),
        ),
        free=frozenset({"fallback"}),
    )


def summaries() -> Search:
    choices = evolve(samples.USUAL, replies=(Received(), samples.TURN))
    search = _general("summaries", Settings(), 2, 1, choices, 1)
    return evolve(
        search,
        covers=f"requests that are pruned or summed up ahead of time, in {search.covers}",
        settings=evolve(search.settings, compaction=Compaction(summarize=True)),
    )


def summaries_in_stays() -> Search:
    search = stays()
    return Search(
        "summaries in stays",
        "requests that are pruned or summed up in two phases with limits: answers, and 1 "
        "disturbance at a time",
        evolve(search.settings, compaction=Compaction(summarize=True)),
        Choices(replies=(Received(),), usage=True),
        1,
    )


def sub_agents(settings: Settings) -> Search:
    plain, _, guarded, _, sequential, agent, *_ = samples.KINDS
    batches = [(agent, each) for each in (plain, guarded, sequential, agent)]
    batches += [(samples.RULED_AGENT, evolve(samples.RULED, after=at)) for at in ((), (0,))]
    batches += [(samples.RULED, samples.RULED_AGENT)]
    limits = Limits(iterations=1, dollars=SOME_LIMIT)
    return Search(
        "sub-agents",
        f"{len(batches)} batches of two calls with sub-agents that pause any number of times, "
        "rules of a parent that ask again, duplicates, crashes and a cancel",
        evolve(settings, limits=limits, policies=(), rulebooks=samples.RULES),
        Choices(
            replies=[Received(calls=each) for each in batches],
            inputs=(events.Recovered(), samples.STRICTER_RESUMES[0], events.Cancel()),
            rare_events=True,
            pauses=True,
        ),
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


def joined(join: Join) -> Search:
    """A search in which all the topics of some rows vary at once, and nothing else disturbs it."""
    topics, names = join
    free = {counter for each in topics for counter in _COUNTERS.get(each, (each,))}
    climbs, phased = "ladder" in topics, bool(topics & {"phases", "stays"})
    length = (4 if climbs else 2) if "iterations" in topics else 0
    settings = _general("", Settings(), length, 1, samples.USUAL, 0).settings
    settings = evolve(
        settings,
        loop_detection=_LOWEST,
        fallback=_SPARES[:1] if "fallback" in topics else (),
        compaction=Compaction(summarize=True) if "summaries" in topics else None,
    )
    replies, names = samples.EVERY_REPLY.replies, names.union(*(_RAISED.get(x, ()) for x in topics))
    if phased or "rules" in topics:
        settings = evolve(settings, rulebooks=_PHASES if phased else samples.RULES)
        replies = (*replies, *samples.RULED_REPLIES)
    if "stays" in topics:
        limits = evolve(stays().settings.limits, iterations=length)
        settings = evolve(settings, limits=limits, rulebooks=_staying(1))
    choices = Choices(
        replies=replies,
        failures=FAILURES,
        scores=(0, 9) if climbs else (0,),
        amendments=(None,) if "amended" in names else (),
        moves=(1, FINISHED) if phased else (),
        inputs=[each for each in INPUTS if each.name in names],
        rare_events=bool(names & {"check_failed", "unattended"}),
        waits="call_waits" in names,
        pauses="pauses" in topics,
    )
    covers = f"{len(replies)} kinds of reply and every failure, with all that one row reads: "
    return Search(
        "joined", covers + ", ".join(sorted(topics)), settings, choices, 0, frozenset(free)
    )


def _staying(turns: int) -> tuple[Rulebook, ...]:
    limits = {each.field: SOME_LIMIT if each.fact else turns for each in BUDGETS}
    last = limits | {"iterations": 1}
    first = {"limits": limits, "when_spent": "last", "may_finish": False}
    return Rulebook.read({"phases": {"first": first, "last": {"limits": last}}})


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
