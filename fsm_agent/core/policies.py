"""A user's rules about tools. Each is a small automaton whose state is one number, from 0.

`forbids` judges a call before its batch starts, and `after` moves the state on once a call has run.
Field names are the keys of the configuration file.
"""

import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from attrs import field, frozen

from fsm_agent.core import checks
from fsm_agent.errors import ConfigError
from fsm_agent.support import patterns
from fsm_agent.support.text import suggestion


@frozen
class OtherCalls:
    """The tools of the other calls in a batch that may run before a call or at the same time."""

    earlier: Sequence[str]  # written before it
    beside: Sequence[str]  # written before or after it, with nothing to keep them apart


@frozen
class Requires:
    """`tool` runs only if `requires` has succeeded, and no tool of `reset_by` has run since."""

    tool: str = field(validator=checks.name)
    requires: str = field(validator=checks.name)
    reset_by: tuple[str, ...] = field(default=(), converter=checks.several, validator=checks.texts)

    @property
    def tools(self) -> tuple[str, ...]:
        return (self.tool, self.requires, *self.reset_by)

    def forbids(self, state: int, company: OtherCalls) -> bool:
        return not state or any(_meets(name, self.tool, company) for name in self.reset_by)

    def after(self, state: int, tool: str, ok: bool, company: OtherCalls) -> int:
        # A success that overlapped a reset may have come before it, so it does not count.
        if tool == self.requires and ok and not set(self.reset_by) & set(company.beside):
            return 1
        return 0 if tool in self.reset_by else state

    def __str__(self) -> str:
        since = f" since the last {' or '.join(self.reset_by)}" if self.reset_by else ""
        return f"{self.tool} requires a successful {self.requires}{since}"

    @property
    def advice(self) -> str:
        return f"Call {self.requires} first. Once it has succeeded, call {self.tool} on its own."


@frozen
class NeverAfter:
    """`tool` does not run once `never_after` has run, whether or not that succeeded."""

    tool: str = field(validator=checks.name)
    never_after: str = field(validator=checks.name)

    @property
    def tools(self) -> tuple[str, ...]:
        return (self.tool, self.never_after)

    def forbids(self, state: int, company: OtherCalls) -> bool:
        return bool(state) or _meets(self.never_after, self.tool, company)

    def after(self, state: int, tool: str, ok: bool, company: OtherCalls) -> int:
        return 1 if tool == self.never_after else state

    def __str__(self) -> str:
        return f"{self.tool} never runs after {self.never_after}"

    @property
    def advice(self) -> str:
        return f"Nor may it run at the same time. Go on without {self.tool}, or tell the user."


@frozen
class AtMost:
    """`tool` runs at most `at_most` times in a run, whether or not it succeeds."""

    tool: str = field(validator=checks.name)
    at_most: int = field(validator=checks.count)

    @property
    def tools(self) -> tuple[str, ...]:
        return (self.tool,)

    def forbids(self, state: int, company: OtherCalls) -> bool:
        return state + company.earlier.count(self.tool) >= self.at_most

    def after(self, state: int, tool: str, ok: bool, company: OtherCalls) -> int:
        return state + 1 if tool == self.tool else state

    def __str__(self) -> str:
        return (
            f"{self.tool} runs at most {'once' if self.at_most == 1 else f'{self.at_most} times'}"
        )

    @property
    def advice(self) -> str:
        return f"Do not call {self.tool} again."


def _patterns(value: str | Iterable[str] | None) -> tuple[str, ...] | None:
    return None if value is None else checks.several(value)


@frozen
class Patterns:
    """All of `argument` must match a pattern of `allow`, if that is given, and none of `deny`.

    In `deny` a dot also matches a line break; in `allow` it does not, so a second line cannot ride
    along. A value that is not text is matched as JSON.
    """

    tool: str = field(validator=checks.name)
    argument: str = field(validator=checks.name)
    allow: tuple[str, ...] | None = field(default=None, converter=_patterns, validator=checks.texts)
    deny: tuple[str, ...] = field(default=(), converter=checks.several, validator=checks.texts)

    def __attrs_post_init__(self) -> None:
        if self.allow is None and not self.deny:
            raise ConfigError(f"the policy on {self.argument!r} needs 'allow' or 'deny'.")
        for pattern in (*(self.allow or ()), *self.deny):
            patterns.check(pattern)

    @property
    def tools(self) -> tuple[str, ...]:
        return (self.tool,)

    def rejects(self, arguments: Mapping[str, Any], timer: patterns.Timer | None = None) -> bool:
        """Events carry no arguments, so a host asks this and reports the answer as a fact."""
        if self.argument not in arguments:
            return self.allow is not None
        value, timer = arguments[self.argument], timer or patterns.Timer()
        if timer.matches(self.deny, value, re.DOTALL):
            return True
        return self.allow is not None and not timer.matches(self.allow, value)

    def forbids(self, state: int, company: OtherCalls) -> bool:
        return False

    def after(self, state: int, tool: str, ok: bool, company: OtherCalls) -> int:
        return state

    def __str__(self) -> str:
        rules = [] if self.allow is None else [f"must match one of {list(self.allow)}"]
        rules += [f"must match none of {list(self.deny)}"] if self.deny else []
        return f"the {self.argument} of {self.tool} {' and '.join(rules)}"

    @property
    def advice(self) -> str:
        return f"Use another {self.argument}."


Policy = Requires | NeverAfter | AtMost | Patterns

POLICY_KEYS = (
    "tool",
    "requires",
    "reset_by",
    "never_after",
    "at_most",
    "argument",
    "allow",
    "deny",
)


def _meets(other: str, tool: str, others: OtherCalls) -> bool:
    """Whether `other` may run before this call. Of two calls of one tool, the first wins."""
    return other in others.earlier or (other != tool and other in others.beside)


def rejected_by(
    policies: Sequence[Policy],
    tool: str,
    arguments: Mapping[str, Any],
    timer: patterns.Timer | None = None,
) -> int | None:
    """The place of the first policy whose patterns reject these arguments."""
    for place, policy in enumerate(policies):
        if (
            policy.tool == tool
            and isinstance(policy, Patterns)
            and policy.rejects(arguments, timer)
        ):
            return place
    return None


def read_policies(entry: Policy | Mapping[str, Any]) -> list[Policy]:
    """The policies in one entry of a configuration, which may set several rules for its tool."""
    if isinstance(entry, Policy):
        return [entry]
    if not isinstance(entry, Mapping):
        raise checks.refuse("a policy", "a mapping such as {tool: deploy, at_most: 1}", entry)
    for key in entry:
        if key not in POLICY_KEYS:
            raise ConfigError(f"a policy has no key {key!r}.{suggestion(str(key), POLICY_KEYS)}")
    needs = {"reset_by": "requires", "allow": "argument", "deny": "argument"}
    for key in entry:
        if (needed := needs.get(key, "tool")) not in entry:
            raise ConfigError(f"a policy with {key!r} needs {needed!r} too.")
    tool, found = entry.get("tool", ""), list[Policy]()
    for other in checks.several(entry.get("requires", ())):
        found.append(Requires(tool, other, entry.get("reset_by") or ()))
    found += [NeverAfter(tool, other) for other in checks.several(entry.get("never_after", ()))]
    if "at_most" in entry:
        found.append(AtMost(tool, entry["at_most"]))
    if "argument" in entry:
        found.append(Patterns(tool, entry["argument"], entry.get("allow"), entry.get("deny") or ()))
    if not found:
        raise ConfigError("a policy needs one of requires, never_after, at_most or argument.")
    return found


def unknown_names(policies: Iterable[Policy], tools: Iterable[str]) -> list[str]:
    """A complaint for each tool that the policies name and that does not exist."""
    known = set(tools)
    return [
        f"the policy '{policy}' names the unknown tool {name!r}.{suggestion(name, known)}"
        for policy in policies
        for name in dict.fromkeys(policy.tools)
        if name not in known
    ]
