"""Whether the policies leave some way to call each tool.

Calls are tried one at a time, and only those of tools that can help. With the kinds of policy that
this file knows, only a prerequisite's success can. With any other, each call of its tools might.
"""

from collections.abc import Collection, Iterator, Mapping, Sequence
from itertools import product

from fsm_agent.core import events
from fsm_agent.core.control import Call
from fsm_agent.core.policies import AtMost, NeverAfter, OtherCalls, Patterns, Policy, Requires
from fsm_agent.core.settings import Settings
from fsm_agent.verification.explorer import Finding

MAX_STATES = 20_000  # for each tool

_KNOWN = (Requires, NeverAfter, AtMost, Patterns)
_ALONE = OtherCalls((), ())
_MATCH_ALL = {".*", "^.*$", "^.*", ".*$", "(.*)", "(?s).*", ".*?", r"[\s\S]*"}
_SPECIAL = set(".^$*+?{}[]\\|()")

States = tuple[int, ...]


class Reachability:
    """`required` names, for each tool, the arguments that a call cannot leave out."""

    def __init__(self, settings: Settings, required: Mapping[str, Collection[str]]) -> None:
        self._settings, self._required = settings, required
        self._causes: dict[str, str | None] = {}
        self.undecided: list[str] = []

    def findings(self) -> Iterator[Finding]:
        policies = self._settings.policies
        # Prerequisites first, so that one impossible tool settles all that need it.
        tools = sorted(
            {policy.tool for policy in policies}, key=lambda t: (len(self._helpful_tools(t)), t)
        )
        for tool in tools:
            self._causes[tool] = cause = self._cause(tool)
            if cause:
                call = Call(tool, rejected_by=self._closed_pattern(tool))
                trace = (events.Next(), events.FirstChunk(), events.Received(calls=(call,)))
                yield Finding(
                    "impossible_tool",
                    f"{tool} can never be called: {cause}.",
                    self._settings,
                    (*trace, events.Replied()),
                    subject=tool,
                )

    def _cause(self, tool: str) -> str | None:
        if (place := self._closed_pattern(tool)) is not None:
            return f"no value passes the rule that {self._settings.policies[place]}"
        helpful = self._helpful_tools(tool)
        for other in self._helpful_tools(tool, certain=True)[1:]:
            if self._causes.get(other) or self._closed_pattern(other) is not None:
                return f"it needs {other}, which can never be called"
        policies = [policy for policy in self._settings.policies if policy.tool in helpful]
        if self._can_call(tool, helpful, policies):
            return None
        return f"no order of calls meets these rules: {'; '.join(map(str, policies))}"

    def _helpful_tools(self, tool: str, *, certain: bool = False) -> list[str]:
        """The tool, then those that it needs or, unless `certain`, may need, nearest first."""
        found = [tool]
        for each in found:  # the list grows as it is walked
            for policy in (policy for policy in self._settings.policies if policy.tool == each):
                maybe = () if certain or isinstance(policy, _KNOWN) else policy.tools
                names = [policy.requires] if isinstance(policy, Requires) else maybe
                found += [name for name in dict.fromkeys(names) if name not in found]
        return found

    def _can_call(self, tool: str, helpful: list[str], policies: list[Policy]) -> bool:
        """A depth-first search, in which a state that has merely used up more calls is dropped.

        A call that can only help is made at once, so as not to try prerequisites in every order.
        """
        harmless = set(helpful) - {name for policy in policies for name in _harmed_by(policy)}
        counted = [isinstance(policy, AtMost) for policy in policies]
        outcomes = [True] if all(isinstance(each, _KNOWN) for each in policies) else [True, False]
        seen: dict[States, list[States]] = {}
        stack = [(0,) * len(policies)]
        for _ in range(MAX_STATES):
            if not stack:
                return False
            states = stack.pop()
            paired = list(zip(policies, states, strict=True))
            barred = {policy.tool for policy, state in paired if policy.forbids(state, _ALONE)}
            if tool not in barred:
                return True
            moves = [
                (name, tuple(each.after(state, name, ok, _ALONE) for each, state in paired))
                for name, ok in product(helpful, outcomes)
                if name not in barred
            ]
            gains = [after for name, after in moves if name in harmless and after != states]
            onward = gains[:1] or [after for _, after in moves]
            stack += [each for each in onward if _is_new(each, counted, seen)]
        self.undecided.append(tool)
        return True

    def _closed_pattern(self, tool: str) -> int | None:
        """A rule that plainly rejects every value. Patterns in general are not compared."""
        rules = {
            place: policy
            for place, policy in enumerate(self._settings.policies)
            if isinstance(policy, Patterns) and policy.tool == tool
        }
        for place, rule in rules.items():
            peers = [each for each in rules.values() if each.argument == rule.argument]
            denied = {pattern for each in peers for pattern in each.deny}
            needed = rule.allow is not None or rule.argument in self._required.get(tool, ())
            if needed and denied & _MATCH_ALL:
                return place
            if rule.allow is not None and all(
                pattern in denied or _is_rejected_text(pattern, peers) for pattern in rule.allow
            ):
                return place
        return None


def _harmed_by(policy: Policy) -> Sequence[str]:
    """The tools whose calls can make this policy refuse a later one."""
    match policy:
        case Requires():
            return policy.reset_by
        case NeverAfter():
            return [policy.never_after]
        case Patterns():
            return []
    return policy.tools


def _is_rejected_text(pattern: str, rules: Sequence[Patterns]) -> bool:
    plain = not _SPECIAL.intersection(pattern)
    return plain and any(rule.rejects({rule.argument: pattern}) for rule in rules)


def _is_new(states: States, counted: list[bool], seen: dict[States, list[States]]) -> bool:
    flags = tuple(state for state, count in zip(states, counted, strict=True) if not count)
    known = seen.setdefault(flags, [])
    if any(all(old <= new for old, new in zip(each, states, strict=True)) for each in known):
        return False
    known.append(states)
    return True
