"""The searches of policies: samples of every kind, then the user's, each alone and all together."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from attrs import asdict, evolve

from fsm_agent.core import checks, events
from fsm_agent.core.budgets import Limits
from fsm_agent.core.control import Call
from fsm_agent.core.events import Received
from fsm_agent.core.policies import AtMost, NeverAfter, Policy, Requires
from fsm_agent.core.settings import Settings
from fsm_agent.support.text import counted
from fsm_agent.verification import samples
from fsm_agent.verification.explorer import Search
from fsm_agent.verification.host_model import Choices

MOST_STATES = 5_000  # of all policies together, whose states multiply

_SAMPLES = (Requires("ship", "test", ["edit"]), NeverAfter("plan", "ship"), AtMost("ship", 2))
_TWINS = (Requires("ship", "test", ["ship"]), NeverAfter("edit", "edit"), AtMost("test", 2))
_COUNT = AtMost("tool", 20)


def sampled(settings: Settings) -> Iterator[Search]:
    """These hold the code of policies to its meaning, whichever policies the user has."""
    ship, test, edit = Call("ship"), Call("test"), Call("edit", idempotent=True)
    pairs = [(ship, ship), (ship, edit), (edit, ship), (test, edit), (test, ship)]
    pairs += [(ship, evolve(edit, sequential=True)), (ship, evolve(edit, valid=False))]
    pairs += [(ship, evolve(edit, rejected_by=1)), (ship, evolve(edit, repeats_success=True))]
    pairs += [(ship, Call("plan")), (edit, test), (evolve(edit, sequential=True), test)]
    yield Search(
        "sample policies",
        f"{len(_SAMPLES)} policies of different kinds together: any number of batches of one or "
        "two calls, in every order of results, with failures, denials and crashes",
        evolve(settings, limits=Limits(iterations=0), policies=_SAMPLES),
        Choices(
            replies=[Received(calls=each) for each in (*zip((ship, test, edit)), *pairs)],
            outcomes=samples.OUTCOMES,
            inputs=(events.Recovered(),),
        ),
    )
    yield Search(
        "sample count",
        f"'{_COUNT}': any number of single calls",
        evolve(settings, limits=Limits(iterations=0), policies=(_COUNT,)),
        Choices(replies=(samples.TURN,), outcomes=("ok", "error"), rare_events=True),
    )
    batches = (test, test), (ship, ship), (edit, edit)
    yield Search(
        "sample twins",
        "policies that name one tool twice: two calls of a tool that may wait before they start, "
        "with resumes that judge the second again",
        evolve(settings, limits=Limits(iterations=2), policies=_TWINS),
        Choices(
            replies=[Received(calls=each) for each in batches],
            inputs=(events.Recovered(rejudged=(1,)),),
            waits=True,
        ),
    )


def together(settings: Settings, tools: Sequence[Call]) -> Iterator[Search]:
    facts = {call.tool: call for call in tools}
    names = dict.fromkeys(name for policy in settings.policies for name in policy.tools)
    if len(settings.policies) > 1:
        yield Search(
            "policies together",
            f"all {len(settings.policies)}, with their true numbers: single calls that succeed or "
            "fail, in every order",
            evolve(settings, limits=Limits(iterations=0)),
            Choices(
                replies=[Received(calls=(facts.get(name, Call(name)),)) for name in names],
                outcomes=("ok", "error"),
            ),
            most_states=MOST_STATES,
        )


def alone(settings: Settings, tools: Sequence[Call], most: int) -> Iterator[Search]:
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
            f"{counted(most, 'call')}, in every order of results, with failures, denials "
            "and crashes",
            evolve(settings, limits=Limits(iterations=0), policies=(scaled,)),
            Choices(
                replies=list(samples.batches(kinds, most)),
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
            changes[key] = min(value, samples.SMALL_COUNT)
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
